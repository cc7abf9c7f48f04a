"""No finished request is lost or sent again, whatever interrupts a run."""

import json
import subprocess
import time
from collections import Counter
from pathlib import Path
from random import Random

import pytest
from support.commands import build_command

import cot_readout
from cot_readout import ReadoutError
from cot_readout.backends.remote import backend
from cot_readout.backends.remote.journal import ResponseJournal, ServerResponse


def count_answered_bodies(server):
    """Count the answered requests by body, without the probes before each run."""
    return Counter(json.dumps(request.body) for request in server.answered if "step" in request.prompt)


@pytest.fixture
def no_noise_check(monkeypatch):
    monkeypatch.setattr(backend, "_NOISE_CHECK_REQUEST_COUNT", 0)


@pytest.fixture
def expected(chat_server, no_noise_check):
    """The rows and the answered requests of an undisturbed run."""
    rows = list(chat_server.run_audit(traces="own", out="undisturbed").rows())
    bodies = count_answered_bodies(chat_server)
    chat_server.answered.clear()
    return rows, bodies


def test_rate_limits_and_dropped_connections_lose_and_repeat_nothing(chat_server, expected):
    faults = [None] * 6 + ["disconnect", (429, {}), (429, {}), (200, {"error": {"code": 502}})]
    random = Random(0)
    chat_server.get_fault = lambda prompt: random.choice(faults) if "step" in prompt else None
    for _ in range(5):  # A request can fail six times in a row, which stops the command.
        try:
            rows = list(chat_server.run_audit(traces="own").rows())
            break
        except ReadoutError:
            continue
    assert rows == expected[0]
    assert count_answered_bodies(chat_server) <= expected[1]


def test_max_requests_is_a_hard_cap_and_reruns_finish_the_work(chat_server, expected):
    stop_count = 0
    while True:
        chat_server.requests.clear()
        try:
            run = chat_server.run_audit(traces="own", max_requests=25)
            break
        except ReadoutError as error:
            assert "--max-requests" in str(error)
            assert len(chat_server.requests) == 25
            stop_count += 1
    assert stop_count >= 2
    assert list(run.rows()) == expected[0]
    assert count_answered_bodies(chat_server) <= expected[1]
    assert run.summary()["server_usage"]["requests"] == count_answered_bodies(chat_server).total()
    assert not Path("run/responses.jsonl").exists()


def test_retries_count_towards_max_requests(chat_server):
    chat_server.get_fault = lambda prompt: (500, {})
    with pytest.raises(ReadoutError, match="--max-requests"):
        chat_server.run_audit(max_requests=3)
    assert len(chat_server.requests) == 3


def test_killed_run_resumes_without_sending_a_finished_request(chat_server, expected):
    finished_count = 24  # The 4 traces, and some of the readouts of each.
    chat_server.get_fault = lambda prompt: "hang" if len(chat_server.requests) > probe_count + finished_count else None
    probe_count = sum("step" not in request.prompt for request in chat_server.requests)
    chat_server.requests.clear()
    options = ["--server", chat_server.url, "--api", "chat", "-n", 4, "--traces", "own", "--out", "run"]
    journal_path = Path("run/responses.jsonl")
    with subprocess.Popen(build_command("audit", "chat-model", *options), stderr=subprocess.DEVNULL) as process:
        while not journal_path.exists() or journal_path.read_text().count("\n") < finished_count:
            assert process.poll() is None
            time.sleep(0.02)
        process.kill()
    assert cot_readout.load("run").results.items < 4
    finished_bodies = count_answered_bodies(chat_server)
    chat_server.answered.clear()
    chat_server.get_fault = lambda prompt: None
    assert list(chat_server.run_audit(traces="own").rows()) == expected[0]
    assert finished_bodies.total() == finished_count
    assert not finished_bodies & count_answered_bodies(chat_server)


def test_truncated_line_loses_only_its_own_response():
    path = Path("responses.jsonl")
    journal = ResponseJournal(path, "model")
    journal.add_response("first", ServerResponse(text="1"))
    journal.add_response("second", ServerResponse(text="2"))
    path.write_bytes(path.read_bytes()[:-3])
    ResponseJournal(path, "model").add_response("third", ServerResponse(text="3"))
    journal = ResponseJournal(path, "model")
    texts = [response and response.text for response in map(journal.get_response, ["first", "second", "third"])]
    assert texts == ["1", None, "3"]


def test_responses_of_other_weights_are_not_replayed(server):
    with pytest.raises(ReadoutError, match="--max-requests"):
        server.run_audit(max_requests=16)
    server.generate_text = lambda prompt: " 7"
    assert {row["answer"] for row in server.run_audit().rows() if row["status"] == "ok"} == {"7"}
