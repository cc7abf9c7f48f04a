"""Tests that a run does not store the server's address."""

import json


def test_server_address_is_not_stored(server):
    run = server.run_audit(n=1, conditions="clean")
    assert "127.0.0.1" not in json.dumps(run.summary())
    assert "127.0.0.1" not in repr(run.build_report())
    assert [path.name for path in run.path.iterdir() if b"127.0.0.1" in path.read_bytes()] == []
