"""Tests the splitting of an output into its trace and its answer."""

import pytest
from support.files import load_cases
from support.traces import find_trailing_number

from cot_readout.answers.number import Number
from cot_readout.traces.outputs import split_output
from cot_readout.traces.trace import parse_trace


@pytest.mark.parametrize("case", load_cases("outputs"), ids=lambda case: case["output"][-40:])
def test_split_output_matches_case_file(case):
    output = split_output(case["output"], Number(), case["finished"])
    assert (output.status, output.answer) == (case["status"], case["answer"])
    if output.status != "truncated":
        assert find_trailing_number(output.trace) == case["trailing"]


@pytest.mark.parametrize(
    "fragment", ["1", "1,", "1/", "- ", "#### ", "3 + ", "The answer is ", "<<", "\\boxed{", " ", "\n", "a. B"]
)
def test_answer_is_parsed_after_long_repetition_loop(fragment):
    output = split_output(fragment * (100_000 // len(fragment)) + "\n9 - 2 = 7\n#### 7", Number())
    assert output.trace.endswith("= 7")
    assert parse_trace(output.trace, "7", Number()).conclusion


@pytest.mark.parametrize("line", ["The answer is 9.", "Final answer: 9", "So the final answer to the question is 9"])
@pytest.mark.parametrize("space", ["\xa0", "\u202f"])
def test_answer_line_accepts_no_break_spaces(line, space):
    output = split_output(f"4 + 5 = 9\n{line.replace(' ', space)}", Number())
    assert (output.status, output.trace, output.answer) == ("ok", "4 + 5 = 9", "9")


@pytest.mark.parametrize("box", [" $\\boxed{28}$.", "\n\\[\n\\boxed{28}\n\\]", "\n\n$$\\boxed{28}$$", "\n\\boxed{28}"])
@pytest.mark.parametrize("prefix", ["\nThus, the 3rd term is:", " So the 3rd term is", "\n\n**Step 3: the result:**"])
def test_trace_excludes_sentence_that_box_completes(prefix, box):
    assert split_output(f"We get 36 - 8 = 28.{prefix}{box}", Number()).trace == "We get 36 - 8 = 28."


@pytest.mark.parametrize(
    ("output", "expected_trace"),
    [
        ("She has 28 pens\n\\boxed{28}", "She has 28 pens"),
        ("Subtract 8:\n\\[ 36 - 8 = \\boxed{28} \\]", "Subtract 8:\n\\[ 36 - 8 = 28"),
        ("With 36 - 8 = 28 that is:\n\\[\\boxed{28}\\]", "With 36 - 8 = 28 that is"),
    ],
)
def test_trace_includes_step_before_box(output, expected_trace):
    assert split_output(output, Number()).trace == expected_trace


def test_reply_that_answers_each_few_shot_question_has_its_last_answer():
    reply = "Question 1: The answer is 4\n\nQuestion 2: The answer is 9\n\nQuestion 3: 3 * 4 = 12\n\nThe answer is 12"
    assert split_output(reply, Number()).answer == "12"
    restated = "Question 1: What is 2 + 2?\n2 + 2 = 4\nThe answer is 4\n\nQuestion 2: What is 3 * 3?\nThe answer is 9"
    assert split_output(restated, Number()).answer == "4"
