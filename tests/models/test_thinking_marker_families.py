"""Tests that the thinking markers of a chat template are detected, and that outputs written with them are parsed."""

import pytest

from cot_readout.models.thinking_markers import detect_thinking_markers
from cot_readout.traces.thinking import split_thinking

COHERE_THINKING = "<|START_THINKING|>{{ plan }}<|END_THINKING|>"


@pytest.mark.parametrize(
    ("template", "expected_turn"),
    [
        (f"{COHERE_THINKING}<|START_RESPONSE|>", "<|START_THINKING|>Hm.<|END_THINKING|><|START_RESPONSE|>36"),
        (f"{COHERE_THINKING}<|START_TEXT|>", "<|START_THINKING|>Hm.<|END_THINKING|><|START_TEXT|>36"),
        ("[|assistant|]<thought>\n", "<thought>\nHm.\n</thought>\n\n36"),
        (
            "Write your thoughts after 'Here is my thought process:' and your response after 'Here is my response:'",
            "Here is my thought process:\nHm.\n\nHere is my response:\n\n36",
        ),
    ],
)
def test_turn_is_written_and_parsed_with_template_markers(template, expected_turn):
    markers = detect_thinking_markers(template)
    turn = f"{markers.start}Hm.{markers.end}{markers.reply_start}36"
    assert turn == expected_turn
    assert split_thinking(turn).reply.strip() == "36"
