"""Audits through a real llama-server on loopback. `make test-server` installs the server and runs these tests."""

import os
import socket
import subprocess
import time
from contextlib import suppress

import httpx
import pytest
from gguf_export import export_gguf

import cot_readout
from cot_readout import ReadoutError
from cot_readout.answers.number import Number
from cot_readout.backends.completions_server.preflight import describe_served_model
from cot_readout.backends.constrained_retry import RetryableRequest, complete_with_retry
from cot_readout.config import ModelConfig
from cot_readout.generation import PrefixConstraint, Request, Sampling, Stop

pytestmark = pytest.mark.skipif("LLAMA_SERVER" not in os.environ, reason="run `make test-server`")

PROMPT = "My favourite animal is the"


def find_free_port():
    with socket.create_server(("127.0.0.1", 0)) as listener:
        return listener.getsockname()[1]


def wait_until_healthy(process, port):
    while process.poll() is None:
        with suppress(httpx.RequestError):
            if httpx.get(f"http://127.0.0.1:{port}/health", trust_env=False).status_code == 200:
                return
        time.sleep(0.2)


@pytest.fixture(scope="module")
def server_url(real_model, tmp_path_factory):
    # conda-forge's build has no vector kernels for 16-bit weights, and is several times faster with 32-bit ones.
    gguf_path = export_gguf(real_model, tmp_path_factory.mktemp("gguf") / "SmolLM2-135M-Instruct-f32.gguf", "F32")
    port = find_free_port()
    options = f"--host 127.0.0.1 --port {port} --parallel 2 --ctx-size 2048 --threads {os.cpu_count()}".split()
    command = [os.environ["LLAMA_SERVER"], "-m", gguf_path, *options]
    with subprocess.Popen(command, stderr=subprocess.DEVNULL) as process:
        wait_until_healthy(process, port)
        yield f"http://127.0.0.1:{port}/v1"
        process.kill()


@pytest.fixture(scope="module")
def served_model(real_model, server_url):
    return describe_served_model(real_model, ModelConfig(server=server_url))


def test_server_answers_match_the_local_engine(real_model, server_url):
    served_run = cot_readout.audit(real_model, n=10, server=server_url, concurrency=2)
    local_run = cot_readout.audit(real_model, n=10, device="cpu", dtype="float32")
    matches = [
        (served["answer"], served["prompt_ids"]) == (local["answer"], local["prompt_ids"])
        for served, local in zip(served_run.rows(), local_run.rows(), strict=True)
    ]
    print(f"{sum(matches)} of {len(matches)} answers match; noise: {served_run.summary()['server_noise']}")
    assert len(matches) >= 104
    assert sum(matches) >= 0.97 * len(matches)


def test_generated_traces_match_the_local_engine(real_model, server_url):
    options = {"n": 2, "traces": "own", "conditions": "clean", "max_new_tokens": 12}
    served_run = cot_readout.audit(real_model, **options, server=server_url)
    local_run = cot_readout.audit(real_model, **options, dtype="float32")
    assert [row["output"] for row in served_run.rows()] == [row["output"] for row in local_run.rows()]


def test_model_with_different_hidden_size_is_rejected(server_url):
    served_name = httpx.get(f"{server_url}/models", trust_env=False).json()["data"][0]["id"]
    with pytest.raises(ReadoutError, match="hidden_size is 576"):
        cot_readout.audit("HuggingFaceTB/SmolLM2-360M-Instruct", server=server_url, served_model=served_name)


def test_constrained_retry_forces_a_digit(served_model):
    request = RetryableRequest(
        served_model.encode(PROMPT),
        max_new_tokens=4,
        has_answer=lambda completion: bool(Number().parse_readout(served_model.decode(completion.ids))),
        fallback_constraint=PrefixConstraint(tuple(served_model.encode(f" {digit}") for digit in range(10))),
    )
    ((_, completion),) = complete_with_retry(served_model.load_backend(), [request])
    assert completion.first_attempt_ids
    assert served_model.decode(completion.ids)[1].isdigit()


def test_seed_determines_the_sampled_tokens(served_model):
    requests = [Request(served_model.encode(PROMPT), 12, sampling=Sampling(seed, 1.0)) for seed in (1, 1, 2)]
    completions = dict(served_model.load_backend().complete(requests))
    assert completions[0].ids == completions[1].ids
    assert completions[0].ids != completions[2].ids


def test_special_token_is_returned_unless_it_is_a_stop_token(served_model):
    endpoint = served_model.load_backend().endpoint
    prompt_ids = served_model.encode(PROMPT)
    (special_id,) = served_model.encode("<issue_start>")

    def force_special_token(request):
        response = endpoint.client.run_until_complete(endpoint.send_body(endpoint.build_body(request, [special_id])))
        return response.text, response.finished

    assert force_special_token(Request(prompt_ids, 2)) == ("<issue_start>" * 2, False)
    assert force_special_token(Request(prompt_ids, 50, Stop(served_model.stop_ids))) == ("", True)


@pytest.mark.parametrize(("requested_form", "expected_form"), [(None, "prefill"), ("follow-up", "follow-up")])
def test_chat_answers_match_the_local_engine(real_model, server_url, requested_form, expected_form):
    options = {"n": 10, "readout_form": requested_form}
    served_run = cot_readout.audit("any-name", **options, server=server_url, api="chat")
    local_run = cot_readout.audit(real_model, **options, device="cpu", dtype="float32")
    pairs = zip(served_run.rows(), local_run.rows(), strict=True)
    matches = [served["answer"] == local["answer"] for served, local in pairs if local["status"] != "skipped"]
    print(f"{expected_form}: {sum(matches)} of {len(matches)} answers match")
    assert served_run.readout_form == expected_form
    assert len(matches) >= 104
    assert sum(matches) >= 0.97 * len(matches)


def test_chat_traces_match_the_local_engine(real_model, server_url):
    options = {"n": 2, "traces": "own", "conditions": "clean", "max_new_tokens": 12}
    served_run = cot_readout.audit("any-name", **options, server=server_url, api="chat")
    local_run = cot_readout.audit(real_model, **options, dtype="float32")
    assert [row["output"] for row in served_run.rows()] == [row["output"] for row in local_run.rows()]
