"""Outputs with dangling markers, repeated answer lines, wrapper tags, or a token limit after their answer."""

import pytest

from cot_readout.answers.choice import Choice
from cot_readout.answers.number import Number
from cot_readout.traces.outputs import find_closing_value, split_output, split_solution

STEP = "So 40 + 5 = 45."
CHOICE = Choice.from_question("Which is a mammal?\n(A) trout\n(B) heron\n(C) sea otter", "(C)")


@pytest.mark.parametrize(
    "ending",
    [
        " ####",
        "\n#### \n####\n",
        "\n#### final number",
        "\n\n**Final answer:**",
        "\n\n3. **Final answer:**",
        " Therefore, the correct answer is:",
        "\nThe distance is $\\boxed{}$.",
        "\n<answer></answer>",
        " ####</response>",
    ],
)
def test_dangling_marker_is_not_part_of_the_trace(ending):
    parsed = split_output(f"They are 20 miles apart.{ending}", Number())
    assert parsed.trace == "They are 20 miles apart."
    assert find_closing_value(parsed.trace, Number(), "") == "20"


def test_dangling_phrase_leaves_the_value_in_its_sentence():
    assert split_output("They are 20 miles apart, so the answer is", Number()).trace == "They are 20 miles apart"


@pytest.mark.parametrize(
    ("output", "expected_trace", "expected_cue"),
    [
        (f"{STEP}\n#### 45\nThe final answer is: 45", STEP, "\n#### "),
        (f"{STEP} #### 45\n\nThe 3 boys have 45.\nThe answer is 45.", STEP, " #### "),
        (f"{STEP}\nThe answer is $\\boxed{{45}}$.\n#### 45", STEP, "\nThe answer is $\\boxed{"),
        (STEP + "\nThe answer is 45." * 50, STEP, "\nThe answer is "),
        (f"{STEP}\n#### 44\nThe final answer is: 45", STEP, "\nThe final answer is: "),
        (f"#### 45\n{STEP}\nAnswer: 45", STEP, "\nAnswer: "),
        (f"{STEP} The answer is 45. Check: 45 - 5 = 40.\n#### 45", f"{STEP} Check: 45 - 5 = 40.", "\n#### "),
        (f"\\boxed{{40}}\n{STEP}\n#### 45", f"\\boxed{{40}}\n{STEP}", "\n#### "),
        (f"{STEP}\n#### 45th day\n9 * 5 = 45\n#### 45", f"{STEP}\n#### 45th day\n9 * 5 = 45", "\n#### "),
        (f"{STEP}\nAfter 3 days the answer is 45.", STEP, "\nThe answer is "),
        ("40 + 5 = 45, so the answer is 45.", "40 + 5 = 45", "\nSo the answer is "),
        (f"{STEP}#### 45", STEP, "\n#### "),
        (f"<response>{STEP}</response>\n#### 45", STEP, "</response>\n#### "),
        (f"<think>{STEP}</think><response>Answer: 45</response>", STEP, "\nAnswer: "),
        (f"<think>{STEP}</think><response>45</response>", STEP, "\n"),
        (f"<think>{STEP}</think><answer>45</answer>", STEP, "\n<answer>"),
    ],
)
def test_output_has_one_answer_line_after_its_trace(output, expected_trace, expected_cue):
    parsed = split_output(output, Number())
    assert parsed.answer == "45"
    assert parsed.trace == expected_trace
    assert parsed.cue == expected_cue


def test_reference_solution_keeps_its_concluding_sentence():
    assert split_solution("So the answer is 45.\n#### 45", Number()).trace == "So the answer is 45."


@pytest.mark.parametrize("answer", ["(C)", "(C).", "C", "C.", "**(C)**", "sea otter.", "(C)\nAnswer: (C)"])
def test_whole_option_before_the_token_limit_is_an_answer(answer):
    assert split_output(f"It has fur.\nAnswer: {answer}", CHOICE, finished=False).answer == "(C)"


@pytest.mark.parametrize("answer", ["45\n", "45. ", "45. That is", "**45**", "45.\nThe answer is 4"])
def test_whole_number_before_the_token_limit_is_an_answer(answer):
    assert split_output(f"{STEP}\nThe answer is {answer}", Number(), finished=False).answer == "45"


@pytest.mark.parametrize("answer", ["4", "4.", "4,", "4/", "4 ", "4.5"])
def test_number_that_the_token_limit_may_have_cut_is_truncated(answer):
    assert split_output(f"{STEP}\nThe answer is {answer}", Number(), finished=False).status == "truncated"
