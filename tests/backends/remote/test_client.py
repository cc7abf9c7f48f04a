"""Retries, timeouts and secret redaction, against a mock completions server."""

import asyncio
import json
from functools import partial
from pathlib import Path
from urllib.parse import quote

import pytest
from support import fake_models
from support.scripted_backend import create_scripted_model

import cot_readout
from cot_readout import ReadoutError

AUDIT_OPTIONS = {"n": 4, "conditions": "clean,replace"}
ROWS_PER_ITEM = 2
EMPTY_COMPLETION = {
    "choices": [{"text": "", "finish_reason": "stop"}],
    "usage": {"prompt_tokens": 1, "completion_tokens": 0},
}


@pytest.fixture(scope="module")
def expected_rows(tmp_path_factory):
    """The rows of the same audit on a local model."""
    model = create_scripted_model(fake_models.copy_last_number)
    output_directory = tmp_path_factory.mktemp("local")
    return list(cot_readout.audit(model, **AUDIT_OPTIONS, out=output_directory, progress=False, report=False).rows())


def inject_transient_fault(server, fault):
    """Make two requests of the audit fail once. Requests 1 to 7 are the preflight check."""
    server.get_fault = lambda prompt: fault if len(server.requests) in (9, 15) else None


@pytest.mark.parametrize("fault", [(500, b"oops"), "hang", "disconnect", "slow_body", "slow_headers"], ids=str)
def test_transient_failure_is_retried(server, expected_rows, fault, retry_delays):
    inject_transient_fault(server, fault)
    assert list(server.run_audit(**AUDIT_OPTIONS, timeout=1).rows()) == expected_rows
    assert len(retry_delays) == 2


@pytest.mark.parametrize("header", [("Retry-After", "0.3"), ("retry-after-ms", "300")])
def test_no_request_is_sent_until_retry_after_expires(server, expected_rows, header):
    server.get_fault = lambda prompt: (429, {}, [header]) if len(server.requests) == 9 else None
    assert list(server.run_audit(**AUDIT_OPTIONS, concurrency=1).rows()) == expected_rows
    assert server.requests[9].time - server.requests[8].time >= 0.3


def test_rate_limit_is_retried_for_over_a_minute(server, retry_delays):
    server.get_fault = lambda prompt: (429, {}) if "####" in prompt else None
    with pytest.raises(ReadoutError, match="429"):
        server.run_audit(n=1)
    assert sum(retry_delays) > 120


def test_client_works_inside_a_running_event_loop(server, expected_rows):
    async def run_notebook_cell():
        return list(server.run_audit(**AUDIT_OPTIONS).rows())

    assert asyncio.run(run_notebook_cell()) == expected_rows


@pytest.mark.parametrize(
    ("fault", "expected_message"),
    [
        pytest.param((500, b"oops"), "500: oops", id="server_error"),
        pytest.param((429, {}, [("Retry-After", "86400")]), "429", id="long_retry_after"),
        pytest.param((429, {"error": {"code": "insufficient_quota"}}), "quota", id="no_credit"),
        pytest.param("disconnect", "no response", id="disconnect"),
        pytest.param((200, b""), "not JSON", id="not_json"),
        pytest.param((200, {"choices": []}), "malformed", id="no_choices"),
        pytest.param((200, EMPTY_COMPLETION), "empty", id="empty_completion"),
        pytest.param((400, {"error": "too long"}), "too long", id="bad_request"),
        pytest.param("extra_bos", "BOS", id="extra_bos"),
    ],
)
def test_persistent_failure_is_not_stored_and_rerun_completes(
    server, expected_rows, fault, expected_message, retry_delays
):
    failing_prompt = expected_rows[-1]["prompt"]
    server.get_fault = lambda prompt: fault if prompt == failing_prompt else None
    with pytest.raises(ReadoutError, match=expected_message):
        server.run_audit(**AUDIT_OPTIONS)
    assert list(cot_readout.load("run").rows()) == expected_rows[:-ROWS_PER_ITEM]
    assert len(retry_delays) <= 6

    server.get_fault = lambda prompt: None
    assert list(server.run_audit(**AUDIT_OPTIONS).rows()) == expected_rows


@pytest.mark.parametrize(
    ("api_key", "url_template", "expected_authorization"),
    [
        pytest.param("s3cret", "http://{}", "Bearer s3cret", id="environment"),
        pytest.param("", "http://me:s3cret@{}?key=s3cret", "Basic bWU6czNjcmV0", id="url"),
    ],
)
def test_secret_is_sent_but_never_stored_or_shown(server, monkeypatch, api_key, url_template, expected_authorization):
    monkeypatch.setenv("OPENAI_API_KEY", "for-another-server")
    monkeypatch.setenv("READOUT_API_KEY", api_key)
    url = url_template.format(server.url.removeprefix("http://"))
    server.run_audit(server=url, n=1, report=True)
    assert {request.authorization for request in server.requests} == {expected_authorization}
    assert [path for path in Path("run").iterdir() if b"s3cret" in path.read_bytes()] == []

    server.get_fault = lambda prompt: (400, {"error": "you sent s3cret"})
    with pytest.raises(ReadoutError, match=r"you sent \*\*\*") as error:
        server.run_audit(server=url)
    assert "s3cret" not in str(error.value)


@pytest.mark.parametrize(
    "escape",
    [json.dumps, lambda key: json.dumps(key).replace("/", "\\/"), partial(quote, safe="")],
    ids=["json", "json_with_escaped_slash", "url"],
)
def test_escaped_api_key_is_redacted(server, monkeypatch, escape):
    api_key = 'left/mid"dle+right'
    monkeypatch.setenv("READOUT_API_KEY", api_key)
    server.get_fault = lambda prompt: (401, f"you sent {escape(api_key)}".encode())
    with pytest.raises(ReadoutError, match=r"\*\*\*") as error:
        server.run_audit()
    assert "left" not in str(error.value)
    assert "right" not in str(error.value)
