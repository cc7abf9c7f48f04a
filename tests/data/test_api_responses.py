"""Single API replies, and thinking that an API summarized."""

import json
from pathlib import Path

import pytest
from support.scans import load_outputs

REPLY = "3 + 4 = 7\n#### 7"
THINKING = "I add the cups."
OUTPUT_MESSAGE = {"type": "message", "role": "assistant", "content": [{"type": "output_text", "text": REPLY}]}
REASONING_SUMMARY = {"type": "reasoning", "summary": [{"type": "summary_text", "text": THINKING}]}
RESPONSES_BODY = {
    "object": "response",
    "reasoning": {"effort": "low", "summary": "auto"},
    "prompt": {"id": "pmpt_1"},
    "tools": [{"type": "web_search"}],
    "output": [REASONING_SUMMARY, OUTPUT_MESSAGE],
}


def build_anthropic_reply(model):
    content = [{"type": "thinking", "thinking": THINKING, "signature": "x"}, {"type": "text", "text": REPLY}]
    return {"role": "assistant", "model": model, "content": content, "stop_reason": "end_turn"}


def build_chat_completion(model):
    message = {"role": "assistant", "content": REPLY, "reasoning": THINKING}
    return {"model": model, "choices": [{"message": message, "finish_reason": "stop"}]}


def load_document(document):
    Path("reply.json").write_text(json.dumps(document, indent=2))
    return load_outputs("reply.json")


@pytest.mark.parametrize(
    "document",
    [
        RESPONSES_BODY,
        build_anthropic_reply("claude-sonnet-4-5-20250929"),
        build_anthropic_reply("us.anthropic.claude-opus-4-20250514-v1:0"),
        build_anthropic_reply(None),
        build_chat_completion("anthropic/claude-sonnet-4.5"),
        build_chat_completion("openai/o4-mini"),
        {"messages": [{"role": "user", "content": "Cups?"}, build_anthropic_reply("claude-opus-4-1")]},
        {"model": "claude-opus-4-1", "thinking": THINKING, "response": REPLY},
    ],
)
def test_thinking_summary_is_excluded_with_a_note(document):
    dataset = load_document(document)
    assert [item.output for item in dataset.items] == [REPLY]
    assert "summary" in dataset.notes[0]


@pytest.mark.parametrize(
    "document",
    [
        build_anthropic_reply("claude-3-7-sonnet-20250219"),
        build_anthropic_reply("deepseek-reasoner"),
        build_chat_completion("anthropic/claude-3.7-sonnet:thinking"),
        build_chat_completion("openai/gpt-oss-20b"),
    ],
)
def test_full_thinking_is_the_trace(document):
    dataset = load_document(document)
    assert THINKING in dataset.items[0].output
    assert not dataset.notes


def test_failed_response_is_excluded():
    failed_body = {"object": "response", "error": {"code": "server_error"}, "output": []}
    assert load_outputs([RESPONSES_BODY, failed_body]).left_out == {"the request failed": 1}
