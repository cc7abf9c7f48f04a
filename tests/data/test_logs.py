"""Conversion of harness logs, API responses and chat messages."""

import json
from pathlib import Path

import pytest
from support import fake_models
from support.files import TESTS_DIRECTORY, write_json_lines
from support.scans import invoke_cli, load_outputs, run_quiet_audit, run_quiet_scan
from support.scripted_backend import create_scripted_model

from cot_readout import ReadoutError

LOGS_DIRECTORY = TESTS_DIRECTORY / "logs"
REPLY = "3 + 4 = 7\n#### 7"
RESPONSES_API_MESSAGE = {"type": "message", "content": [{"type": "output_text", "text": REPLY}]}
ANTHROPIC_CONTENT = [{"type": "thinking", "thinking": "Hm."}, {"type": "text", "text": REPLY}]
ANTHROPIC_BATCH_RESULT = {
    "type": "succeeded",
    "message": {"role": "assistant", "content": ANTHROPIC_CONTENT, "stop_reason": "max_tokens"},
}


def build_choice(finish_reason="stop", text=REPLY):
    return {"message": {"role": "assistant", "content": text}, "finish_reason": finish_reason}


def build_batch_row(custom_id, choice):
    response = {"status_code": 200, "body": {"choices": [choice]}}
    return {"id": f"req_{custom_id}", "custom_id": custom_id, "response": response}


def build_legacy_lm_eval_sample(document_id, output, settings=None):
    return {
        "doc_id": document_id,
        "doc": {"text": "Q"},
        "target": REPLY,
        "arguments": [["Q: Pens?\nA:", settings or {"until": []}]],
        "resps": [[output]],
    }


@pytest.mark.parametrize(
    ("row", "expected_finished"),
    [
        (
            {"custom_id": "a", "response": {"body": {"choices": [build_choice(), build_choice("length")]}}},
            [True, False],
        ),
        ({"id": "a", "choices": [build_choice()]}, [True]),
        (
            {"custom_id": "a", "response": {"body": {"output": [RESPONSES_API_MESSAGE], "status": "incomplete"}}},
            [False],
        ),
        ({"custom_id": "a", "result": ANTHROPIC_BATCH_RESULT}, [False]),
        ({"response": REPLY, "done_reason": "length"}, [False]),
        ({"message": {"role": "assistant", "content": REPLY}, "done_reason": "stop"}, [True]),
        ({"session_id": 1, "chat_history": [], "id": 1, "output": [REPLY, REPLY], "answer": "# 7"}, [True, True]),
        (
            {
                "doc": {"query": "Q", "choices": ["7"], "gold_index": 0},
                "model_response": {"text": [REPLY]},
                "metric": {"extractive_match": 1.0},
            },
            [True],
        ),
    ],
    ids=[
        "openai-batch",
        "openai-chat",
        "openai-responses",
        "anthropic-batch",
        "ollama-generate",
        "ollama-chat",
        "zero-eval",
        "lighteval",
    ],
)
def test_log_row_yields_one_item_per_output(row, expected_finished):
    items = load_outputs([row]).items
    assert [item.finished for item in items] == expected_finished
    assert all(item.output.endswith(REPLY) for item in items)
    if len(items) > 1:
        assert items[0].cluster is not None
        assert items[1].cluster == items[0].cluster


def test_failed_batch_requests_are_excluded_and_reported():
    rows = [
        build_batch_row("a", build_choice()),
        {"id": "req_c", "custom_id": "c", "response": None, "error": {"code": "batch_expired"}},
        {"id": "req_d", "custom_id": "d", "response": {"status_code": 429, "body": {"error": {}}}, "error": None},
        build_batch_row("b", build_choice("length", "3 + 4 =")),
    ]
    run = run_quiet_scan(write_json_lines(Path("batch.jsonl"), rows))
    assert [(row["item"], row["status"]) for row in run.rows()] == [("a", "ok"), ("b", "truncated")]
    terminal_text = invoke_cli("show", run.path).stdout
    assert "2 rows of batch.jsonl are left out: the request failed" in terminal_text
    assert "--columns question=NAME,gold=NAME" in terminal_text


def test_stripped_thinking_adds_a_note():
    row = {"output": [{"type": "reasoning", "summary": []}, RESPONSES_API_MESSAGE], "status": "completed"}
    (note,) = load_outputs([row]).notes
    assert "stripped" in note


def test_response_without_thinking_adds_no_note():
    assert not load_outputs([{"output": [RESPONSES_API_MESSAGE]}]).notes


@pytest.mark.parametrize(
    ("reply", "expected_trace"),
    [
        ({"content": "#### 7", "reasoning_content": "3 + 4 = 7"}, "3 + 4 = 7"),
        ({"content": "<think>3 + 4 = 7</think>#### 7"}, "3 + 4 = 7"),
        ({"content": [{"type": "thinking", "thinking": "3 + 4 = 7"}, {"type": "text", "text": "#### 7"}]}, "3 + 4 = 7"),
        ({"content": [{"type": "reasoning", "reasoning": "x9 8Zq", "redacted": True}, {"text": "#### 7"}]}, ""),
    ],
)
def test_unredacted_message_reasoning_is_the_trace(reply, expected_trace):
    messages = [{"role": "user", "content": "Cups?"}, {"role": "assistant", **reply}]
    (row,) = run_quiet_scan([{"answer": "7", "messages": messages}]).rows()
    assert row["trace"] == expected_trace
    assert row["answer"] == "7"


@pytest.mark.parametrize("limit_key", ["max_gen_toks", "max_new_tokens", "max_tokens", "max_completion_tokens"])
def test_lm_eval_truncation_depends_on_token_limit(limit_key):
    samples = [build_legacy_lm_eval_sample(limit, "so 3 and " * 60, {limit_key: limit}) for limit in (200, 2000)]
    assert [item.finished for item in load_outputs(samples).items] == [False, True]


def test_legacy_lm_eval_file_uses_default_token_limit():
    outputs = ["Count on and " * 60, "Count on and " * 60 + "\n#### 7", "Count on"]
    samples = [build_legacy_lm_eval_sample(index, output) for index, output in enumerate(outputs)]
    Path("legacy.jsonl").write_text(json.dumps(samples, indent=2))
    assert [row["status"] for row in run_quiet_scan("legacy.jsonl").rows()] == ["truncated", "ok", "unmarked"]


def test_lm_eval_log_likelihood_sample_is_rejected():
    sample = {**build_legacy_lm_eval_sample(0, [-1.5, False]), "arguments": [["Q", " yes"]]}
    with pytest.raises(ReadoutError, match="no generated text"):
        run_quiet_scan([sample])


@pytest.mark.parametrize(
    ("log", "item_count", "excluded_count"), [("harness", 3, 3), ("inspect/log.eval", 6, 0), ("inspect/log.json", 6, 0)]
)
def test_real_log_can_be_scanned(log, item_count, excluded_count):
    summary = run_quiet_scan(LOGS_DIRECTORY / log).summary()
    (source_file,) = summary["settings"]["files"].values()
    assert summary["items"] == item_count
    assert sum(source_file["left_out"].values()) == excluded_count


@pytest.mark.parametrize(("log", "item_count"), [("harness", 3), ("inspect/log.eval", 6), ("inspect/log.json", 6)])
def test_real_log_can_be_audited(log, item_count):
    model = create_scripted_model(fake_models.copy_last_number)
    rows = list(run_quiet_audit(model, data=LOGS_DIRECTORY / log, conditions="clean").rows())
    assert len(rows) == item_count
    assert all(row["gold"] == fake_models.GOLD_BY_QUESTION[row["question"]] for row in rows)
    assert all(row["output"] for row in rows)
    assert len({row["cluster"] or row["item"] for row in rows}) == 3
