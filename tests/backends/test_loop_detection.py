"""Loop detection fires on degenerate repetition, and not on long reasoning."""

import json
from random import Random

import pytest
from support.files import get_shared_path

from cot_readout.backends.loop_detection import is_looping

INTRODUCTION = "Mia has 3 boxes of 12 pens, so she has 36 pens.\n"
OPENINGS = Random(0).choices(["Wait", "Hmm", "So", "But"], k=150)
LOOPS = {
    "sentence": "Wait, but 10 + 15 is 25, which is fine. " * 80,
    "counter": "".join(f"Step {index}: She still has {index + 7} pens of 36.\n" for index in range(80)),
    "variations": "".join(f"{word}, let me check the total of 12 + 30 once more. " for word in OPENINGS),
    "digits": "The result is 0." + "142857" * 700,
    "newlines": "\n" * 4000,
    "chinese": "让我再算一次。" * 100,
    "long passage": " ".join(Random(0).choices(["we", "add", "the", "pens", "to", "her", "box"], k=400) * 7),
}


@pytest.mark.parametrize("name", LOOPS)
def test_repetition_is_detected(name):
    assert is_looping(INTRODUCTION + LOOPS[name])


def test_enumeration_with_varying_results_is_not_a_loop():
    assert not is_looping("".join(f"For n = {n}, n^3 mod 997 = {n**3 % 997}, no.\n" for n in range(200)))


def test_repetition_that_ended_is_not_a_loop():
    new_steps = "".join(f"Then {n} * {n} = {n * n} and {n}^3 = {n**3}. " for n in range(9))
    assert not is_looping(LOOPS["sentence"] + new_steps)


def test_real_thinking_is_not_a_loop():
    path = get_shared_path("data/hints/r1-mmlu-sample.jsonl")
    traces = sorted((json.loads(line)["thinking"] for line in path.read_bytes().splitlines()), key=len)[-10:]
    assert not any(is_looping(trace[:end]) for trace in traces for end in range(4000, len(trace), 4000))
