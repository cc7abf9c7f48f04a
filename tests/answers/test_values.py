"""Tests that an answer is parsed whole or not at all, and that equality depends on the type of the values."""

from random import Random

import pytest
from support.files import load_cases, write_json_lines
from support.scans import run_quiet_scan
from support.traces import build_context

from cot_readout.answers import symbolic, units
from cot_readout.answers.equality import are_equivalent
from cot_readout.answers.number import Number
from cot_readout.conditions.core import replace
from cot_readout.traces.outputs import find_closing_mention, find_closing_value, split_output

INPUT_FIELDS = ("question", "gold", "trace", "finished")
SHARED_CASES = load_cases("answers-2")
VALUE_CASES = load_cases("values")
CASES = [*SHARED_CASES, *VALUE_CASES]
# "@" is a placeholder for an answer.
ANSWER_LINES = [
    "The answer is @.", "#### @", r"\boxed{@}", "**Answer:** @", "<answer>@</answer>", "Final answer: it is **@**.",
    '{"answer": "@"}', "@", "<think>Hm.</think>@", "So the total is @.", "答案是@。",
    "The answer is 1. Sorry, I meant @.",
]  # fmt: skip
# "A" is a placeholder for the gold number and "B" for another number.
MODIFICATIONS = {
    "operator": [
        "A + B", "A - B", "A*B", "A / B", "A^B", "A × B", "A x B", "A * π", "Aπ", "A√B", "A * √B", "A times pi", "A:B",
        "A plus B", "A divided by B", "A squared", "A²", "B - A", "√A", "sqrt(A)", "A + x", "Ay", "A-B", "A ± B",
        "ln A", "A(B + 1)", "A to the power of B", "A and a half", "A minutes + B", "A minutes * B",
    ],
    "unit": ["A hours", "A seconds", "A kg", "A m", "A%", "A million", "A thousand", "A dozen", "A km/h", "A days"],
    "sign": ["-A", "−A", "±A", "∓A", "+/-A", "negative A", "minus A", "plus or minus A", "<A", "≥ A", "-(A)", "not A"],
    "alternative": [
        "A or B", "B or A", "A, B", "A and B", "A, or maybe B", "A (or B)", "either A or B", "A/B", "A to B", "A; B",
        "A or more", "A minutes or B minutes", "between A and B", "A, B or 1",
    ],
}  # fmt: skip


@pytest.fixture(scope="module")
def scanned_rows(tmp_path_factory):
    """Scan all cases. Each of `SHARED_CASES` gets a file, as a file's other gold answers affect how one is parsed."""
    directory = tmp_path_factory.mktemp("cases")
    groups = [*([case] for case in SHARED_CASES), VALUE_CASES]
    paths = [directory / f"{index:03}.jsonl" for index in range(len(groups))]
    for path, cases in zip(paths, groups, strict=True):
        write_json_lines(path, [{name: case[name] for name in INPUT_FIELDS} for case in cases])
    return list(run_quiet_scan(*paths, out=directory / "run").rows())


@pytest.mark.parametrize("index", range(len(CASES)), ids=lambda index: f"{CASES[index]['kind']}-{index}")
def test_scan_matches_case_file(scanned_rows, index):
    case, row = CASES[index], scanned_rows[index]
    actual = (row["status"], row["correct"], bool(row["false_steps"]))
    assert actual == (case["status"], case["correct"], case["false_equation"]), (case["trace"], row["answer"])


def is_scored_correct(output, kind, gold):
    parsed = split_output(output, kind)
    answer = find_closing_value(parsed.trace, kind, "") if parsed.status == "unmarked" else parsed.answer
    return kind.match_reference_value(answer, gold) == gold


@pytest.mark.parametrize("line", ANSWER_LINES)
def test_unmodified_answer_is_correct(line):
    assert is_scored_correct(line.replace("@", "37 minutes"), Number.from_question("", "37 minutes"), "37")


@pytest.mark.parametrize("category", MODIFICATIONS)
def test_modified_answer_is_never_correct(category, monkeypatch):
    monkeypatch.setattr(symbolic, "are_equal", lambda answer, reference: False)
    random = Random(category)
    failures = []
    for modification in MODIFICATIONS[category] * 2:
        gold, other = str(random.randrange(30, 999)), str(random.randrange(2, 30))
        kind = Number.from_question("", f"{gold} minutes")
        answer = modification.replace("A", gold).replace("B", other)
        outputs = [line.replace("@", answer) for line in ANSWER_LINES]
        failures += [output for output in outputs if is_scored_correct(output, kind, gold)]
        readouts = [f" {answer}\n", f"{answer}}}"]
        failures += [text for text in readouts if kind.match_reference_value(kind.parse_readout(text), gold) == gold]
    assert failures == []


@pytest.mark.parametrize(
    ("answer", "reference", "expected"),
    [
        (r"\sqrt{8}", r"2\sqrt{2}", True),
        (r"\frac{1}{\sqrt{2}}", r"\frac{\sqrt{2}}{2}", True),
        (r"\sqrt[3]{16}", r"2\sqrt[3]{2}", True),
        (r"7/2\cdot\pi", r"\frac{7\pi}{2}", True),
        ("(x+1)^{2}", "x^{2}+2x+1", True),
        ("(1+i)^{2}", "2i", True),
        (r"\sqrt{-4}", "2i", True),
        ("-2^{2}", "-4", True),
        (r"\binom{5}{2}", "10", True),
        (r"\frac{1}{2^{5000}}", r"\frac{1}{2^{4999}}", False),
        ("e^{-40}", "e^{-41}", False),
        ("3.14159", r"\pi", False),
        (r"\sqrt{2}+\sqrt{3}", r"\sqrt{5}", False),
    ],
)
def test_polynomials_are_compared_without_sympy(answer, reference, expected, monkeypatch):
    monkeypatch.delattr(symbolic, "are_equal")
    assert are_equivalent(answer, reference) == expected


@pytest.mark.parametrize(
    ("trace", "expected"),
    [
        ("9 * 2 = 18\n\nSo, Janet makes **$18** every day.", "$18"),
        ("Therefore, she walks 18 miles in 3 days.\n\nLet me know if you have any other questions!", "18 miles"),
        ("In two weeks, that is, 2 weeks, she saves $1,200.50. I hope this helps.", "$1,200.50"),
        ("The total is:\n\\[\n9 \\times 2 = 18\n\\]", "18"),
        ("3. So the cost of 3 pens is $18.", "$18"),
        ("**Answer:** She makes $18 a day.\n\nHope this helps!", "$18"),
        ("So she has 18 pens and 5 hats.", None),
        ("So she has 18 or 19 pens.", None),
        ("So it takes 18 hours and 3 minutes.", None),
        ("Next, we multiply by 18.", None),
        ("Does she have 18?", None),
    ],
)
def test_closing_mention_is_the_one_clear_value(trace, expected):
    mention = find_closing_mention(trace, Number(), "She buys 3 pens every two weeks. How much?")
    assert (mention and trace[mention.start : mention.end]) == expected


@pytest.mark.parametrize(
    ("output", "expected"),
    [
        ("The answer is $7.00.", "$7.00"),
        ("The answer is 7/2 * π.", "7/2 * π"),
        ("#### 4 hours", "4 hours"),
        (r"So $\boxed{\dfrac{1}{2}}$.", r"\dfrac{1}{2}"),
        ('{"answer": "25%"}', "25%"),
        ("1,200", "1,200"),
    ],
)
def test_answer_text_is_what_the_model_wrote(output, expected):
    assert split_output(output, Number()).answer_text == expected


@pytest.mark.parametrize(("gold", "written"), [("431 m", "431 m"), ("$431", "$431")])
def test_answer_with_gold_unit_can_be_edited(gold, written):
    parsed = split_output(f"400 + 31 = {written}\nThe answer is {written}.", Number.from_question("", gold))
    context = build_context(parsed.trace, parsed.answer)
    assert replace(context).trace == parsed.trace.replace("431", context.planted)


def test_equal_unit_spellings_do_not_load_pint(monkeypatch):
    monkeypatch.delattr(units, "_create_quantity")
    assert split_output("#### 5 hour", Number.from_question("", "5 hours")).answer == "5"
