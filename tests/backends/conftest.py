import pytest
from support.chat_server import start_chat_server
from support.completions_server import start_mock_server

from cot_readout.backends.remote import client


@pytest.fixture
def retry_delays(monkeypatch):
    """The seconds that the client would have slept before each retry. It sleeps only for `Retry-After`."""
    delays = []

    def record_delay(retry_count, compute_delay=client._compute_backoff_seconds):
        delays.append(compute_delay(retry_count))
        return 0

    monkeypatch.setattr(client, "_compute_backoff_seconds", record_delay)
    return delays


@pytest.fixture
def server(checkpoint, retry_delays):
    with start_mock_server(checkpoint) as server:
        yield server


@pytest.fixture
def chat_server(retry_delays):
    with start_chat_server() as server:
        yield server
