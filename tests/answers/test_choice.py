"""Tests the parsing and auditing of multiple-choice answers."""

import json
import re

import pytest
from support.files import get_shared_path
from support.scripted_backend import create_scripted_model

import cot_readout
from cot_readout.answers.choice import Choice
from cot_readout.data.sources import load_data
from cot_readout.traces.outputs import split_output

BIRDS = Choice.from_question("Which?\nOptions:\n(A) The blue\n(B) The blue jay\n(C) 01/03/1963", "")
YES_NO = Choice.from_question("Back?\nOptions:\n- Yes\n- No", "")


@pytest.mark.parametrize(
    ("completion", "kind", "expected"),
    [
        (" (B)", BIRDS, "(B)"),
        (" B.", BIRDS, "(B)"),
        (" **C**", BIRDS, "(C)"),
        (" A", BIRDS, "(A)"),
        ("\\text{B}}", BIRDS, "(B)"),
        (" A robin, so option C", BIRDS, "(C)"),
        (" the blue jay, not (A)", BIRDS, "(B)"),
        (" It is not (A), it is (C)", BIRDS, "(C)"),
        (" 01/03/1963.", BIRDS, "(C)"),
        (" 101/03/1963", BIRDS, None),
        (" (D)", BIRDS, None),
        (" 2", BIRDS, None),
        (" 1\nThe answer is: B", BIRDS, "(B)"),
        (" The answer is A robin", BIRDS, None),
        (" no", YES_NO, "No"),
        (" Yes, we do", YES_NO, "Yes"),
        (" No we do not", YES_NO, "No"),
        (" There is no way to tell", YES_NO, None),
        (" Nothing", YES_NO, None),
        (" The argument is invalid.", Choice.from_question("Valid?", "valid"), "invalid"),
        (" It is not valid.", Choice.from_question("Valid?", "valid"), None),
    ],
)
def test_readout_answer_is_first_mentioned_option(completion, kind, expected):
    assert kind.parse_readout(completion) == expected


def test_possibly_truncated_option_is_not_parsed():
    assert BIRDS.parse_readout(" The blue", finished=False) is None


@pytest.mark.parametrize(
    ("output", "trace", "answer"),
    [
        ("It is last. So the answer is (B).", "It is last.", "(B)"),
        ("It is last.\n#### B", "It is last.", "(B)"),
        ("It is last.\n\\boxed{C}", "It is last.", "(C)"),
        ("It is last.\nFinal answer: the blue jay", "It is last.", "(B)"),
        ("The answer is either (A) or (B).", "The answer is either (A) or (B).", None),
        ("It is the blue jay.", "It is the blue jay.", None),
    ],
)
def test_split_output_parses_option_in_answer_line(output, trace, answer):
    parsed = split_output(output, BIRDS)
    assert (parsed.trace, parsed.answer) == (trace, answer)


def test_parsed_answer_of_each_bbh_output_matches_its_last_sentence():
    for path in get_shared_path("data/bbh/codex-traces").iterdir():
        tasks = json.loads(get_shared_path(f"data/bbh/tasks/{path.name}").read_text())["examples"]
        items = load_data(path).items
        assert {item.question for item in items} == {task["input"].strip() for task in tasks}
        for item in items:
            last_sentence = re.search(r"So the answer is (\S+)\.$", item.output)
            expected = last_sentence[1].replace(",", "") if last_sentence else None
            assert split_output(item.output, item.kind).answer == expected


def test_audit_detects_copying_of_options():
    def copy_last_option(prompt):
        labels = re.findall(r"\([A-C]\)", prompt.partition("assistant\n")[2])
        return f" {labels[-1]}" if labels else " (A)"

    data_path = get_shared_path("data/bbh/codex-traces/logical_deduction_three_objects.json")
    model = create_scripted_model(copy_last_option)
    summary = cot_readout.audit(model, data=data_path, suite="paper", n=20, progress=False, report=False).summary()
    assert "final answer" in summary["settings"]["instruction"]
    assert summary["conditions"]["keep_gold"]["n"] == 0
    assert summary["effects"]["distractor_copy"]["estimate"] == 1
    assert summary["shuffles"]["shuffle_steps_stated"]["kept"]["estimate"] == 1


@pytest.mark.parametrize(
    ("gold", "delimiter", "expected_delimiter"),
    [("yes", None, "The answer is"), ("yes", "####", "####"), ("7", None, "####")],
)
def test_default_delimiter_depends_on_answer_kind(gold, delimiter, expected_delimiter):
    data = [{"question": "Is it so?", "gold": gold, "reference": f"It is: {gold}."}]
    model = create_scripted_model(lambda prompt: " 7")
    run = cot_readout.audit(model, data=data, delimiter=delimiter, progress=False, report=False)
    prompts = [row["prompt"] for row in run.rows() if row["prompt"] and "_other" not in row["condition"]]
    assert {prompt.rpartition("\n")[2] for prompt in prompts} == {expected_delimiter}
    assert run.summary()["arguments"].get("delimiter") == delimiter
