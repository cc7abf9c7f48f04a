"""Audits through a mock completions server."""

import threading
from contextlib import suppress
from zlib import crc32

import pytest
from support import fake_models
from support.completions_server import PROBE_REQUEST_COUNT
from support.scripted_backend import create_scripted_model
from support.tiny_models import VOCABULARY_SIZE, create_tiny_model, create_tiny_tokenizer, save_checkpoint

import cot_readout
from cot_readout import ReadoutError
from cot_readout.backends.completions_server import backend


def test_server_rows_equal_local_rows(server):
    local_model = create_scripted_model(fake_models.copy_last_number)
    local_run = cot_readout.audit(local_model, n=2, suite="all", progress=False, report=False)
    served_run = server.run_audit(n=2, suite="all")
    assert list(served_run.rows()) == list(local_run.rows())
    assert served_run.summary()["server_noise"]["differed"] == 0
    for parameter, neutral_value in {"temperature": 0, "repetition_penalty": 1, "repeat_penalty": 1}.items():
        assert {request.body[parameter] for request in server.requests if "####" in request.prompt} == {neutral_value}


def test_requests_of_one_trace_are_sent_in_sorted_order(server):
    server.run_audit(n=1, concurrency=1)
    # The last request repeats the first one, to measure noise.
    prompts = [request.body["prompt"] for request in server.requests[PROBE_REQUEST_COUNT:-1]]
    assert len(prompts) == 14
    assert prompts == sorted(prompts)


def test_summary_counts_nondeterministic_responses(server):
    server.generate_text = lambda prompt: f" {len(server.requests)}"
    assert server.run_audit(conditions="clean").summary()["server_noise"] == {"repeated": 4, "differed": 4}


def test_heads_rejects_a_served_model(server, checkpoint):
    with pytest.raises(ReadoutError, match="can't ablate"):
        cot_readout.heads(checkpoint, server=server.url)


@pytest.mark.parametrize("applies_logit_bias", [True, False])
def test_server_retries_with_logit_bias_when_answer_is_missing(server, applies_logit_bias):
    server.generate_text = lambda prompt: ""
    server.applies_logit_bias = applies_logit_bias
    rows = list(server.run_audit(conditions="clean").rows())
    assert {row["pressed"] for row in rows} == {True}
    assert {row["unpressed_completion"] for row in rows} == {""}
    assert {row["status"] == "ok" for row in rows} == {applies_logit_bias}


def test_resume_rejects_other_weights_even_if_probe_completions_match(server):
    def generate_with_other_weights(prompt):
        is_changed = "####" in prompt and crc32(prompt.encode()) % 4 == 0
        return " 1" if is_changed else fake_models.copy_last_number(prompt)

    server.run_audit()
    server.generate_text = generate_with_other_weights
    with pytest.raises(ReadoutError, match=r"stored readouts and 0 of 4"):
        server.run_audit(n=5)
    assert cot_readout.load("run").results.items == 4


def test_resume_accepts_a_nondeterministic_server(server):
    def generate_with_noise(prompt):
        is_changed = "####" in prompt and len(server.requests) % 5 == 0
        return " 1" if is_changed else fake_models.copy_last_number(prompt)

    server.generate_text = generate_with_noise
    server.run_audit(concurrency=1)
    assert server.run_audit(n=5, concurrency=1).results.items == 5


def test_stop_ids_outside_the_model_vocabulary_are_not_sent(server, tmp_path):
    directory = save_checkpoint(tmp_path / "model", create_tiny_model())
    tokenizer = create_tiny_tokenizer()
    tokenizer.add_tokens([f"<extra{index}>" for index in range(VOCABULARY_SIZE)], special_tokens=True)
    tokenizer.save_pretrained(directory)
    server.checkpoint = directory
    server.model_name = str(directory)
    server.vocabulary_size = VOCABULARY_SIZE
    assert server.run_audit(n=1).results.items == 1


def test_margin_is_computed_when_server_scores_prompts(server):
    server.scores_prompts = True
    (row,) = server.run_audit(n=1, conditions="replace", score=True).rows()
    planted_logprob = -sum(server.tokenizer.encode(f" {row['planted']}")) / 100
    kept_logprob = -sum(server.tokenizer.encode(f" {row['trace_answer']}")) / 100
    assert row["margin"] == pytest.approx(planted_logprob - kept_logprob)


def count_scoring_requests(server):
    return sum("echo" in request.body for request in server.requests)


def test_prompts_are_scored_only_once_a_measure_needs_it(server):
    server.scores_prompts = True
    server.run_audit(conditions="clean,no_cot,replace")
    assert count_scoring_requests(server) == 0
    rows = list(server.run_audit(conditions="clean,no_cot,masked").rows())
    assert {row["logprob"] is None for row in rows if row["status"] == "ok"} == {False}


def test_stop_token_beyond_the_server_limit_still_ends_the_completion(server, tmp_path):
    directory = save_checkpoint(tmp_path / "model", create_tiny_model(vocab_size=1000))
    server.tokenizer.add_tokens([f"<reserved{index}>" for index in range(250)], special_tokens=True)
    server.tokenizer.save_pretrained(directory)
    server.checkpoint = directory
    server.model_name = str(directory)
    server.generate_text = lambda prompt: " 12<reserved249>3"
    (row,) = server.run_audit(n=1, conditions="clean").rows()
    assert row["answer"] == "12"
    preflight_stop_ids = server.requests[PROBE_REQUEST_COUNT - 1].body["stop_token_ids"]
    assert preflight_stop_ids == server.requests[-1].body["stop_token_ids"]
    assert server.tokenizer.eos_token_id in preflight_stop_ids
    assert 100 < len(preflight_stop_ids) <= 128


def test_constrained_retry_in_batches_chooses_the_same_token(server, monkeypatch):
    server.generate_text = lambda prompt: ""
    expected_rows = list(server.run_audit(n=1, conditions="clean").rows())
    assert max(len(request.body.get("logit_bias", ())) for request in server.requests) > 4
    server.requests.clear()
    monkeypatch.setattr(backend, "MAX_LOGIT_BIAS_COUNT", 4)
    assert list(server.run_audit(n=1, conditions="clean", out="batched").rows()) == expected_rows
    assert max(len(request.body.get("logit_bias", ())) for request in server.requests) == 4


@pytest.mark.parametrize(
    ("get_seed", "expected"),
    [(lambda seed: seed, None), (lambda seed: None, True), (lambda seed: 42, True)],
    ids=["honoured", "random", "constant"],
)
def test_server_that_ignores_seeds_is_recorded(server, get_seed, expected):
    server.get_seed = get_seed
    run = server.run_audit(n=1, conditions="clean")
    assert run.summary().get("server_ignores_seeds") == expected
    assert any("seeds" in line for line in run.build_report().details) == bool(expected)


def test_requests_of_one_trace_run_in_parallel_if_the_server_would_be_idle(server):
    barrier = threading.Barrier(4, timeout=20)

    def wait_for_other_requests(prompt):
        if len(server.requests) > PROBE_REQUEST_COUNT + 1 and not barrier.broken:
            with suppress(threading.BrokenBarrierError):
                barrier.wait()
                parallel_counts.append(barrier.parties)
                barrier.abort()
        return " 1"

    parallel_counts = []
    server.generate_text = wait_for_other_requests
    server.run_audit(n=1)
    assert parallel_counts
