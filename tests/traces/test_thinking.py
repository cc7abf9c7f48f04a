"""Tests the separation of thinking from the reply for the markers of Cohere, Granite 3.2 and EXAONE Deep."""

import pytest

from cot_readout.traces.thinking import OutputSections, has_thinking_marker, split_thinking


@pytest.mark.parametrize(
    "output",
    [
        "<|START_THINKING|>Maybe 32.<|END_THINKING|><|START_RESPONSE|>36<|END_RESPONSE|>",
        "Maybe 32.<|END_THINKING|><|START_TEXT|>36<|END_TEXT|><|END_OF_TURN_TOKEN|>",
        "<thought>\nMaybe 32.\n</thought>36[|endofturn|]",
        "Here is my thought process:\nMaybe 32.\n\nHere is my response:36<|end_of_text|>",
        "**Here's my thought process:** Maybe 32. **Here's my response:**36<|end_of_text|>",
    ],
)
def test_thinking_is_separated_from_reply(output):
    assert split_thinking(output) == OutputSections("Maybe 32.", "36", has_end_of_turn=True)


@pytest.mark.parametrize("marker", ["<|START_THINKING|>", "<thought>\n", "Here is my thought process:\n"])
def test_truncated_thinking_has_no_reply(marker):
    assert split_thinking(f"{marker}Maybe 32.", finished=False) == OutputSections("Maybe 32.", None)


def test_response_tokens_are_removed_without_thinking():
    assert split_thinking("<|START_RESPONSE|>36<|END_RESPONSE|>") == OutputSections(None, "36", has_end_of_turn=True)


@pytest.mark.parametrize(
    "output",
    ["Here is my thought process: 9 * 4 = 36.\nThe answer is 36.", "The answer is 36. Here is my response: 36"],
)
def test_single_granite_phrase_in_finished_output_is_prose(output):
    assert split_thinking(output) == OutputSections(None, output)
    assert not has_thinking_marker(output)
