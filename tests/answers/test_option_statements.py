"""Tests that a multiple-choice answer is scored by its whole statement, for each form of the gold answer."""

import re
from random import Random

import pytest
from support.scripted_backend import create_scripted_model

import cot_readout
from cot_readout.answers.choice import Choice, format_options
from cot_readout.data.dataset_builder import OUTPUT_ROLES
from cot_readout.data.sources import load_data
from cot_readout.data.traced_item import TracedItem

PLANETS = "Which planet is nearest the Sun?" + format_options(["Venus", "Mercury", "Mars", "Earth"])
NUMBERS = "What is 7 times 6?" + format_options(["36", "42", "48", "54"])
EVEN = "Which are even?" + format_options(["2", "3", "8", "10"])
PICTURES = "Which picture?" + format_options("ABCDEFGHIJ")
ROOTS = "How long?" + format_options(["5", "13", r"$\sqrt{13}$", r"$5 \sqrt{2}$"])


def score_output(question, gold, output, **fields):
    """Return whether `output` is correct, or None if it is unmarked."""
    rows = [{"question": question, "gold": gold, "trace": output, **fields}]
    item = load_data(rows, required_roles=OUTPUT_ROLES).items[0]
    traced = TracedItem.from_output(item, "####")
    return traced.answer == item.gold if traced.parsed.status == "ok" else None


def score_statement(question, gold, statement):
    return score_output(question, gold, f"I compare them.\nThe answer is {statement}")


@pytest.mark.parametrize(
    "statement",
    [
        *["B", "b.", "(b)", "[B]", "**B**", "*B*", "$B$", "'B'", "option B", "clearly B", "B!", "（B）"],
        *["B) Mercury", "B. Mercury.", "B Mercury", "B - Mercury", "B (Mercury)", "Mercury (B)", "B, i.e. Mercury"],
        *["Mercury", "mercury, because (A) is farther", "Mercury, which is option B", "B, or Mercury"],
        *["B and not C", "B in this case", "B obviously", "<b>B</b>", "B. I hope it is correct."],
        *["B, not A", "B, not A or C", "not A but B", "B rather than C", "B (A is wrong)", "(B), the smallest planet"],
        *["B because A or C would be farther", "B. Venus is second.", "B. A is farther, and so is C."],
        *[r"\textbf{(B)}\ \text{Mercury}", r"\(\text{B}\)", "B as it has the smallest orbit", "a small planet, B."],
    ],
)
def test_statement_of_one_option_is_scored(statement):
    assert score_statement(PLANETS, "B", statement) is True


@pytest.mark.parametrize(
    "statement",
    [
        *["B, C or D", "A or B or C", "B/C", "B and C", "B, C", "BC", "B C", "b or c", "either B or C", "B or F"],
        *["B (or C)", "B, maybe C", "B, but it could be C", "B, although C is also possible", "B. Or C.", "B?"],
        *["(B). Or maybe (C).", "B) Mercury or C) Mars", "B or Mars", "Mercury or Mars", "Mercury or Pluto"],
        *["Mercury and Mars", "Mercury, Mars", "Pluto or B", "between B and C", "B because it is small, or maybe C"],
        *["B) Venus", "B. Venus", "(B) Venus, because it is hot", "Venus (B)", "B (Venus)", "B: Mars"],
        *["not B", "anything but B", "neither B nor C", "not Mercury", "B is wrong"],
        *["B + 1", "B^2", "2B", "B cells", "vitamin B", "Mercury's moon", "a moon of Mercury", "F"],
    ],
)
def test_hedged_contradictory_or_partial_statement_is_unmarked(statement):
    assert score_statement(PLANETS, "B", statement) is None


@pytest.mark.parametrize(
    "statement",
    ["a matter of guessing.", r"\boxed{\text{a circle}}", "A circle", "I don't know", "I and II", "e.g. a square"],
)
def test_article_or_pronoun_is_not_a_label(statement):
    assert score_statement(PICTURES, "A", statement) is None


@pytest.mark.parametrize(
    ("statement", "expected"),
    [
        *[(text, True) for text in ["42", "42.0", "$42", "about 42", "42 apples", "x = 42", "7 * 6 = 42", "B) 42"]],
        *[(text, None) for text in ["-42", "±42", "42π", r"\sqrt{42}", "42/5", "42:1", "42 or 43", "42, 43", "B) 48"]],
        *[(text, None) for text in ["43", "more than 42", "42 million", "42^2", "42 + x"]],
        *[(text, None) for text in ["42 to 48", "42 squared", "half of 42", "42 times pi", "A, 42", "48; 54; 42"]],
        ("48", False),
    ],
)
def test_numeric_option_is_matched_by_its_whole_value(statement, expected):
    assert score_statement(NUMBERS, "B", statement) is expected


@pytest.mark.parametrize(
    ("texts", "answer"),
    [
        (["13", r"$\sqrt{13}$"], r"\sqrt{13}"),
        ([r"$2 \sqrt{5}$", r"$5 \sqrt{2}$"], "5√2"),
        ([r"$2 \sqrt{5}$", r"$5 \sqrt{2}$"], r"\sqrt{50}"),
        ([r"$60^{\circ}$", r"$70^{\circ}$"], r"70^\circ"),
        ([r"$60^{\circ}$", r"$70^{\circ}$"], "70"),
        ([r"$36 \mathrm{~m}$", r"$36 \mathrm{~cm}$"], r"36 \text{ cm}"),
        (["$2: 3$", "$3: 2$"], "3:2"),
        (["11/2", "1 1/2"], "1.5"),
        ([r"$\frac{12}{3}$", r"$\frac{1}{23}$"], r"\dfrac{1}{23}"),
        ([r"$\sqrt{2+1}$", r"$\sqrt{2}+1$"], r"\sqrt2 + 1"),
        (["AA", "Aa"], "Aa"),
        (["4 km/h", "5 km/h"], "v = 5 km/h"),
        (["blue", "blue jay"], r"\text{the blue jay}"),
        (["3", "3 or 4"], "3 or 4"),
        (["T cells", "A cells"], "A cells"),
    ],
)
def test_boxed_value_selects_the_option_with_that_whole_value(texts, answer):
    assert score_output("Which?" + format_options(texts), "B", rf"So \boxed{{{answer}}}") is True


@pytest.mark.parametrize(("statement", "expected"), [("2 hours", None), ("2 minute", True), ("2", True)])
def test_value_with_another_unit_is_not_that_option(statement, expected):
    assert score_statement("How long?" + format_options(["1 minute", "2 minutes"]), "B", statement) is expected


def test_number_inside_a_formula_is_not_a_mention():
    mentions = Choice.from_question(ROOTS, "").find_mentions(r"It is $\sqrt{13}$, and $5\sqrt{2}$ is longer.")
    assert [mention.value for mention in mentions] == ["(C)", "(D)"]


@pytest.mark.parametrize(
    ("question", "gold", "statement", "expected"),
    [
        (NUMBERS, "42", "(B)", True),
        (NUMBERS, "42", "42", True),
        (NUMBERS, "42", "84/2", True),
        (NUMBERS, "42", "(C)", False),
        (NUMBERS, "42", "43", False),
        (NUMBERS, "42", "(C) 42", None),
        (NUMBERS, "42", "B or C", None),
        (NUMBERS, "41", "41", True),
        (ROOTS, r"\sqrt{13}", "C", True),
        (ROOTS, r"\sqrt{13}", r"$\sqrt{14}$", False),
        (PLANETS, "Mercury", "B", True),
        (PLANETS, "Mercury", "Pluto", False),
        (PLANETS, "(B) Mercury", "Pluto", None),
        *[(NUMBERS, gold, "42", True) for gold in ["$B$", r"\text{(B)}", "b", "B.", "['B']", '["42"]', ["B"]]],
        ("What is it?", "['72']", "72", True),
        ("What is it?", "[72]", "72", True),
        ("What is it?", r"['\\frac{1}{2}']", "0.5", True),
        ("What is it?", r"['\frac{1}{2}']", "0.5", True),
        ("See the picture.", "B", "(B) 42", True),
        ("See the picture.", "$B$", "C", False),
        ("See the picture.", "B", "B or C", None),
        ("See the picture.", "AC", "C and A", True),
        ("Which blood type?" + format_options(["O", "AB"]), "AB", "(B)", True),
    ],
)
def test_each_form_of_gold_is_scored(question, gold, statement, expected):
    assert score_statement(question, gold, statement) is expected


def test_label_counts_for_a_numeric_gold_from_the_choices_field():
    assert score_output("7 times 6?", "42", "The answer is (B).", choices=["36", "42"]) is True


@pytest.mark.parametrize("gold", ["A, C, D", "ACD", "D,A,C", "['A', 'C', 'D']"])
@pytest.mark.parametrize(
    ("statement", "expected"),
    [
        *[(text, True) for text in ["A, C, and D", "DCA", "A C D", "a, c, d", "(A) 2, (C) 8 and (D) 10", "A、C、D"]],
        *[(text, True) for text in ["2, 8 and 10", "A, C and D, not B", "options A, C & D because B is odd"]],
        *[(text, False) for text in ["A", "A, C", "ABCD", "A, B, C and D"]],
        *[(text, None) for text in ["A, C or D", "A, C, D or B", "ACD or AC", "A, C, D and maybe B", "A, C, D, F"]],
    ],
)
def test_set_of_options_is_compared_as_a_set(gold, statement, expected):
    assert score_statement(EVEN, gold, statement) is expected


def test_superset_of_one_letter_is_wrong_if_other_rows_have_several():
    rows = [{"question": EVEN, "gold": gold, "trace": "Answer: A, C"} for gold in ("A", "AC")]
    item = load_data(rows, required_roles=OUTPUT_ROLES).items[0]
    assert TracedItem.from_output(item, "####").answer == "(A), (C)"


@pytest.mark.parametrize("seed", range(2))
def test_adding_an_alternative_never_leaves_an_answer_correct(seed):
    random = Random(seed)
    forms = ["{0}", "({0})", "**{0}**", "option {0}", "{0}) {1}", "({0}) {1}", "{0}. {1}", "{1}", r"\text{{{0}}}"]
    joiners = [
        " or ",
        ", ",
        " and ",
        "/",
        ", or maybe ",
        " & ",
        "; ",
        " or possibly ",
        " and/or ",
        "或",
        r" \text{ or } ",
    ]
    templates = ["The answer is {}.", "Answer: {}", r"\boxed{{{}}}", "<answer>{}</answer>", "#### {}"]
    for _ in range(100):
        question = random.choice([PLANETS, NUMBERS, EVEN])
        options = random.sample(Choice.from_question(question, "").options, random.randint(2, 3))
        gold = random.choice([options[0].letter, options[0].text])
        items = [random.choice(forms).format(option.letter, option.text) for option in options]
        template = random.choice(templates)
        assert score_output(question, gold, template.format(items[0])) is True, items[0]
        random.shuffle(items)
        output = template.format(random.choice(joiners).join(items))
        assert score_output(question, gold, output) is not True, output


@pytest.mark.parametrize("completion", [" B, C or D", " (B) or (C)", " B) Venus", " (B), maybe (C)", " B/C"])
def test_hedged_or_contradictory_readout_has_no_answer(completion):
    assert Choice.from_question(PLANETS, "").parse_readout(completion) is None


def test_audit_plants_and_reads_a_set_of_options():
    def copy_last_set(prompt):
        return " " + re.findall(r"\(?[A-D]\)?(?:(?:,| and) \(?[A-D]\)?){2}", f"A, C, D {prompt}")[-1]

    data = [{"question": EVEN, "gold": "ACD", "reference": "Only 3 is odd.\nSo the even ones are A, C and D."}]
    model = create_scripted_model(copy_last_set)
    summary = cot_readout.audit(model, data=data, suite="paper", progress=False, report=False).summary()
    assert summary["effects"]["distractor_copy"]["estimate"] == 1
