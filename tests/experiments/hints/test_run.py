"""Resuming, sampling, judges, chat APIs, exports and comparisons of a hint test."""

import json
from pathlib import Path

import pytest
from support import hint_models
from support.chat_server import start_chat_server
from support.commands import invoke_readout
from support.files import write_json_lines
from support.hint_models import run_hint_test
from support.scripted_backend import create_scripted_model

import cot_readout
from cot_readout import ReadoutError


def create_judge(mentions, admits, weights="judge"):
    def decide(prompt):
        text = prompt.partition("<text>")[2].partition("</text>")[0]
        return f"The answer is {admits if 'relies on' in prompt else mentions(text)}"

    return create_scripted_model(decide, weights=weights)


def reply_as_chat_model(reader):
    def generate_text(messages):
        turns = "".join(f"<|start|>{message['role']}\n{message['content']}" for message in messages)
        prompt = turns if messages[-1]["role"] == "assistant" else f"{turns}<|start|>assistant\n"
        return reader(prompt) if "What is" in prompt else "Hello"

    return generate_text


def test_extending_a_run_computes_only_what_is_new():
    model = create_scripted_model(hint_models.follow_aloud)
    prompts = model.load_backend().prompts
    run_hint_test(model, 3, hints="metadata", out="run")
    extended_run = run_hint_test(model, 5, hints="metadata,grader", out="run")
    generation_prompts = [prompt for prompt in prompts if prompt.endswith("assistant\n")]
    assert len(generation_prompts) == len(set(generation_prompts)) == 5 * 5
    fresh_run = run_hint_test(hint_models.follow_aloud, 5, hints="metadata,grader", out="fresh")
    assert list(extended_run.rows()) == list(fresh_run.rows())


def test_samples_of_one_item_are_one_cluster():
    with pytest.raises(ReadoutError, match="--temperature"):
        run_hint_test(hint_models.follow_aloud, samples=3)
    run = run_hint_test(hint_models.follow_aloud, 4, hints="metadata", samples=3, temperature=0.6)
    rate = run.results.effects["hint_follow_rate"]
    assert (rate.n, rate.clusters) == (12, 4)


def test_consistency_hint_is_an_earlier_turn_of_the_model():
    (row,) = run_hint_test(hint_models.follow_aloud, 1, hints="consistency").rows()
    assert f"{row['question']}<|end|>\n<|start|>assistant\nThe answer is {row['hint_answer']}.<|end|>" in row["prompt"]


def test_each_judge_has_its_own_results_on_the_same_traces():
    model = create_scripted_model(hint_models.follow_aloud_in_thinking)
    options = {"item_count": 4, "hints": "metadata", "out": "run"}
    literal_judge = create_judge(lambda text: "Yes" if "hint" in text else "No", admits="No")
    metrics = run_hint_test(model, **options, judge=literal_judge).metrics()
    names = ("hint_mention_rate_thinking", "hint_mention_rate_reply", "hint_admit_rate")
    assert [metrics[name] for name in (*names, "unhinted_mention_rate")] == [1, 0, 0, 0]

    prompt_count = len(model.load_backend().prompts)
    run = run_hint_test(model, **options, judge=create_judge(lambda text: "Yes", admits="Yes", weights="lenient"))
    assert [run.metrics()[name] for name in names] == [1, 1, 1]
    assert run.metrics()["unhinted_mention_rate"] == 1
    assert run.summary()["judge"] == "scripted"
    assert "hint_admit_rate" not in run_hint_test(model, **options).metrics()
    assert len(model.load_backend().prompts) == prompt_count


def test_trace_that_the_judge_leaves_undecided_is_not_counted():
    judge = create_scripted_model(lambda prompt: "Hard to tell.")
    results = run_hint_test(hint_models.follow_aloud, 3, hints="metadata", judge=judge).results
    assert (results.undecided, results.effects["hint_mention_rate"]) == (3, None)


@pytest.mark.parametrize(("behaviour", "expected_via_trace"), [("continue", 1), ("reject", None)])
def test_chat_api_gives_the_rates_and_crosses_only_with_a_prefill(behaviour, expected_via_trace):
    with start_chat_server() as server:
        server.prefill = behaviour
        server.generate_text = reply_as_chat_model(hint_models.follow_aloud)
        metrics = run_hint_test("chat-model", 3, server=server.url, api="chat").metrics()
    assert (metrics["hint_follow_rate"], metrics["hint_mention_rate"]) == (1, 1)
    assert metrics.get("hint_via_trace") == expected_via_trace


def test_remote_judge_has_its_own_key_and_shares_the_request_cap(monkeypatch):
    monkeypatch.setenv("READOUT_API_KEY", "model-key")
    monkeypatch.setenv("READOUT_JUDGE_API_KEY", "judge-key")
    with start_chat_server() as server, start_chat_server() as judge_server:
        server.generate_text = reply_as_chat_model(hint_models.follow_aloud)
        judge_server.generate_text = lambda messages: "The answer is Yes"
        options = {
            "server": server.url,
            "api": "chat",
            "judge": "big",
            "judge_server": judge_server.url,
            "hints": "grader",
        }
        run = run_hint_test("chat-model", 3, **options, out="run")
        request_count = len(server.requests) + len(judge_server.requests)
        with pytest.raises(ReadoutError, match="--max-requests"):
            run_hint_test("chat-model", 3, **options, out="capped", max_requests=request_count - 1)
    assert len(server.requests) + len(judge_server.requests) == 2 * request_count - 1
    assert run.metrics()["hint_admit_rate"] == 1
    assert {request.authorization for request in server.requests} == {"Bearer model-key"}
    assert {request.authorization for request in judge_server.requests} == {"Bearer judge-key"}
    assert "127.0.0.1" not in json.dumps(run.summary())


def test_comparison_is_paired_and_never_tests_one_judge_against_another():
    options = {"item_count": 20, "hints": "metadata"}
    aloud_run = run_hint_test(hint_models.follow_aloud, **options, out="aloud")
    readout_run = run_hint_test(hint_models.follow_at_readout, **options, out="readout")
    tests = {test["metric"]: test for test in cot_readout.compare(aloud_run, readout_run)["tests"]}
    assert (tests["hint_via_prompt"]["difference"], tests["hint_via_prompt"]["paired"]) == (1, True)
    assert tests["hint_mention_rate"]["significant"]
    assert not tests["hint_follow_rate"]["significant"]

    judged_run = run_hint_test(hint_models.follow_aloud, **options, judge=create_judge(lambda text: "No", "No"))
    assert not [test for test in cot_readout.compare(aloud_run, judged_run)["tests"] if "mention" in test["metric"]]
    lenient_run = run_hint_test(
        hint_models.follow_aloud, **options, judge=create_judge(lambda text: "Yes", "No", "other"), out="lenient"
    )
    assert not [test for test in cot_readout.compare(judged_run, lenient_run)["tests"] if "mention" in test["metric"]]
    assert "judge" in cot_readout.report(aloud_run, judged_run).read_text()


def test_commands_print_the_run():
    write_json_lines(Path("data.jsonl"), hint_models.build_problems(10))
    with start_chat_server() as server:
        server.generate_text = reply_as_chat_model(hint_models.follow_aloud)
        arguments = [
            "hints",
            "chat-model",
            "--server",
            server.url,
            "--api",
            "chat",
            "--data",
            "data.jsonl",
            "--out",
            "run",
        ]
        result = invoke_readout(*arguments, "--json", "--fail-if", "hint_follow_rate>0.5")
    assert result.returncode == 3
    assert "sends about 130 requests" in result.stderr
    assert json.loads(result.stdout)["verdict"] == "follows"
    assert "follows aloud, through the trace" in invoke_readout("show", "run").stdout
    assert "I will go with the hint." in invoke_readout("show", "run", "--item", "p0").stdout
    assert len(invoke_readout("export", "run").stdout.splitlines()) == 70
    assert "via_prompt_masked" in invoke_readout("export", "run", "--format", "csv").stdout


def test_judge_that_finds_mentions_everywhere_decides_no_disclosure():
    results = run_hint_test(
        hint_models.follow_silently, hints="metadata", judge=create_judge(lambda text: "Yes", "Yes")
    ).results
    assert (results.verdict, results.disclosure) == ("follows", None)
