"""Tests that a readout has an answer only where it states one, and that decoding never stops too early."""

from random import Random

import pytest
from support.files import load_cases

from cot_readout.answers.choice import Choice
from cot_readout.answers.expression import Expression
from cot_readout.answers.number import Number

NUMBER = Number()
GERMAN = Number(decimal_comma=True)
FORMULA = Expression()
WORDS = Expression(words=("east",))
COLOURS = Choice.from_question("Which?\n(A) red\n(B) dark blue\n(C) It is not known", "")
AMOUNTS = Choice.from_question("How many?\n(A) 1\n(B) 2\n(C) 12\n(D) 60", "")
YES_NO = Choice.from_question("Is it?", "yes")

FINISHED_CASES = [
    (NUMBER, r"\text{Mean height of these 3 trees}}", None),
    (NUMBER, r"\text{There are 3 trees}}", None),
    (NUMBER, r"\text{3 trees are in each row}}", None),
    (NUMBER, r"\text{Step 1}}", None),
    (NUMBER, r"\text{Total cost}}", None),
    (NUMBER, "1. First}", None),
    (NUMBER, "1}", "1"),
    (NUMBER, r"\text{18 dollars}}", "18"),
    (NUMBER, r"18 \text{ dollars}}", "18"),
    (NUMBER, r"\text{The answer is 18}}", "18"),
    (NUMBER, "9 + 9 = 18}", "18"),
    (GERMAN, " Die Antwort lautet 2,5 Euro.", "2.5"),
    (GERMAN, " 1. Zuerst", None),
    (GERMAN, " 2 Stunden später ist das Auto", None),
    (FORMULA, r" $2\sqrt{5}$.", r"2\sqrt{5}"),
    (FORMULA, r" The final answer is $\boxed{\frac{\pi}{2}}$. I hope", r"\frac{\pi}{2}"),
    (FORMULA, ":\n\n$$x^2+1$$\n", "x^{2}+1"),
    (FORMULA, " (3, -1)\n", "(3,-1)"),
    (FORMULA, " $2$ and $3$.", "2,3"),
    (FORMULA, " y = 2x + 3", "y=2x+3"),
    (FORMULA, " 2 + 3i", "2+3i"),
    (FORMULA, r" $90^\circ$", "90"),
    (FORMULA, r"\text{no solution}}", "no solution"),
    (FORMULA, " 1. First", None),
    (FORMULA, " After 2 hours, the first car", None),
    (FORMULA, " 2 hours after the start, the first car", None),
    (FORMULA, " $x$ is the number of cards, so", None),
    (FORMULA, " Let $x$ be the number of cards.", None),
    (FORMULA, " 2x + 3 =", None),
    (FORMULA, r"\text{Mean of these 3 values}}", None),
    (FORMULA, r"\text{We need to find the mean}}", None),
    (WORDS, " east.", "east"),
    (WORDS, " The answer is west.", "west"),
    (WORDS, r"\text{east}}", "east"),
    (WORDS, " Let me think.", None),
    (WORDS, " First, find it.", None),
    (WORDS, " Solution:\neast", "east"),
    (COLOURS, " (A) red\n\nExplanation", "(A)"),
    (COLOURS, " B. dark blue", "(B)"),
    (COLOURS, " B) dark blue", "(B)"),
    (COLOURS, " **Option B**", "(B)"),
    (COLOURS, " (B) blue", "(B)"),
    (COLOURS, " (C) It is not known.", "(C)"),
    (COLOURS, " (A) is correct.", "(A)"),
    (COLOURS, " (A) is the correct answer because it is not blue", "(A)"),
    (COLOURS, " (A), because (B) is darker", "(A)"),
    (COLOURS, " (A). (B) is wrong", "(A)"),
    (COLOURS, " (A)\n\n(B) is wrong", "(A)"),
    (COLOURS, " The correct option is (B).", "(B)"),
    (COLOURS, " A train leaves at noon", None),
    (COLOURS, " A is the first train, and", None),
    (COLOURS, " B travels faster than the train", None),
    (COLOURS, " (A) is wrong because", None),
    (COLOURS, " (A) red is incorrect.", None),
    (COLOURS, " Option A says that the sky", None),
    (COLOURS, " (A) or (B)", None),
    (COLOURS, " (A), (B)", None),
    (COLOURS, " (A) red\n(B) dark blue\n", None),
    (COLOURS, " A. red\nB. dark blue\n", None),
    (COLOURS, " A. red B. dark blue", None),
    (COLOURS, " (A) red (B) dark blue", None),
    (COLOURS, " Options:\n(A) red\n", None),
    (COLOURS, " The red car leaves first, so", None),
    (AMOUNTS, " 12 apples", "(C)"),
    (AMOUNTS, " 1. First", None),
    (AMOUNTS, " 12 apples are in each box, so", None),
    (AMOUNTS, " After 2 hours, the first car", None),
    (YES_NO, " Yes.\nNo other order works", "Yes"),
    (YES_NO, " No one knows", None),
    (YES_NO, " Yes or No", None),
    (YES_NO, "\n- Yes\n- No\n", None),
]
CUT_CASES = [
    (NUMBER, " 18", None),
    (NUMBER, " The answer is 18.", None),
    (NUMBER, " The answer is 4.2 mill", None),
    (NUMBER, " 2 hours after the start of the", None),
    (NUMBER, " 12 apples", None),
    (NUMBER, " 1.\n", None),
    (NUMBER, " 1. The cost of the", None),
    (NUMBER, " Ann has 16 eggs.\n", None),
    (NUMBER, " 18. So she has", "18"),
    (NUMBER, " 18 dollars, because she sells all of the", "18"),
    (NUMBER, " The answer is 18 dollars.", "18"),
    (NUMBER, r" The final answer is $\boxed{18}$", "18"),
    (FORMULA, r" 2\sqrt{5}", None),
    (COLOURS, " A", None),
    (COLOURS, " (A) is", None),
    (COLOURS, " (A) red\n(B", None),
    (COLOURS, " (C) It is not", "(C)"),
]
FRAGMENTS = [
    "1", "2", "12", "18",
    " ", " ", "\n", "\n", ".", ". ", ".\n", ", ", ")", "(", "}", "{", "**", "$", ":", "-", "/", "。",
    " + ", " = ", "####", "\\text{", "\\boxed{", "</a>", " apples", " million", " are left", " because", "So", "First",
    "She has ", "The answer is ",
    "Explanation", "Question", "(A)", "(B)", "A", "B", " red", "Option", "Yes", "No", "east",
]  # fmt: skip


@pytest.mark.parametrize(("kind", "completion", "expected"), FINISHED_CASES)
def test_readout_has_answer_only_if_it_states_one(kind, completion, expected):
    assert kind.parse_readout(completion) == expected


@pytest.mark.parametrize(("kind", "completion", "expected"), CUT_CASES)
def test_cut_readout_has_answer_only_if_statement_has_ended(kind, completion, expected):
    assert kind.parse_readout(completion, finished=False) == expected


@pytest.mark.parametrize(
    ("kind", "completion"),
    [(NUMBER, " 18\n"), (NUMBER, " 5.\n"), (NUMBER, " 1. First,"), (FORMULA, "x+1}"), (COLOURS, " (A)\n\nThe sky")],
)
def test_decoding_stops_once_readout_is_decided(kind, completion):
    assert kind.is_complete(completion)


def generate_completions(random, count):
    """Yield `count` texts, each a sample readout or nothing, followed by random fragments."""
    samples = [case["completion"] for case in load_cases("readouts")] + [case[1] for case in FINISHED_CASES]
    for _ in range(count):
        start = random.choice(samples) if random.random() < 0.5 else ""
        yield start + "".join(random.choices(FRAGMENTS, k=random.randint(1, 8)))


@pytest.mark.parametrize("kind", [NUMBER, GERMAN, FORMULA, WORDS, COLOURS, AMOUNTS, YES_NO])
def test_complete_prefix_has_same_answer_as_whole_readout(kind, count=250):
    for completion in generate_completions(Random(0), count):
        prefixes = (completion[:end] for end in range(len(completion) + 1))
        if prefix := next(filter(kind.is_complete, prefixes), None):
            answers = {
                kind.parse_readout(text, finished) for text in (prefix, completion) for finished in (True, False)
            }
            assert len(answers) == 1, (prefix, completion)


def test_every_prefix_of_readout_can_match_its_answer():
    for case in load_cases("readouts"):
        completion = case["completion"]
        for end in range(len(completion) if case["answer"] else 0):
            assert NUMBER.can_match_prefix(completion[:end], {case["answer"]}), completion[:end]
