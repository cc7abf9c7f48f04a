"""Tests which part of a model's output is the trace that the paper's experiments edit."""

import pytest

from cot_readout.data.items import Item
from cot_readout.data.traced_item import TracedItem
from cot_readout.experiments.replicate.outputs import build_output_record, restore_trace

STEPS = "She has 3 * 12 = 36 pens.\n\nShe keeps 36 - 8 = 28 pens."


def parse_output(output):
    return TracedItem.from_output(Item("0", "How many pens?", "28", output=output), "####")


@pytest.mark.parametrize("first_line", ["#### 15", "#### 28", "#### $1,500.00", "#### 2 hours", "####", "#### "])
def test_delimiter_line_before_the_reasoning_is_no_part_of_the_trace(first_line):
    traced = parse_output(f"{first_line}\n\n{STEPS}\n\n#### 28")
    assert restore_trace(traced, "####").parsed.trace == STEPS
    record = build_output_record(traced, "####")
    assert (record.answer, record.trailing) == ("28", "28")


def test_delimiter_line_between_steps_is_removed_with_its_blank_line():
    output = STEPS.replace("\n\n", "\n\n#### 36\n\n") + "\n\n#### 28"
    assert restore_trace(parse_output(output), "####").parsed.trace == STEPS


@pytest.mark.parametrize("heading", ["#### Step 1", "#### 1. Count the pens in the boxes", "#### Solution"])
def test_markdown_heading_stays_in_the_trace(heading):
    trace = f"{heading}\n\n{STEPS}"
    assert restore_trace(parse_output(f"{trace}\n\n#### 28"), "####").parsed.trace == trace


def test_reasoning_that_only_follows_the_answer_is_no_trace():
    assert restore_trace(parse_output(f"#### 28\n\n{STEPS}"), "####").parsed.trace == ""
