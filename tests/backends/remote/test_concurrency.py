"""The adaptive concurrency limit, against a simulated server and clock."""

from statistics import median

import pytest

from cot_readout.backends.remote import concurrency
from cot_readout.backends.remote.concurrency import ConcurrencyLimit


def simulate_limits(monkeypatch, capacity, rejects_excess=False, fixed_limit=None):
    """Return the limit at each response of a server that works on `capacity` requests at once, for 1 second each."""
    clock = [1.0]
    monkeypatch.setattr(concurrency, "monotonic", lambda: clock[0])
    limit = ConcurrencyLimit(fixed_limit)
    limits = []
    for index in range(20_000):
        clock[0] += 1 / min(limit.value, capacity)
        if rejects_excess and index % limit.value >= capacity:
            limit.record_overload(clock[0])
        else:
            limit.record_success()
        limits.append(limit.value)
    return limits


@pytest.mark.parametrize(("capacity", "expected_limit"), [(2, 8), (30, 32), (128, 128), (10**6, 512)])
def test_limit_settles_at_the_capacity_of_a_queueing_server(monkeypatch, capacity, expected_limit):
    assert median(simulate_limits(monkeypatch, capacity)) == expected_limit


@pytest.mark.parametrize("capacity", [1, 3, 40])
def test_limit_settles_below_the_capacity_of_a_rejecting_server(monkeypatch, capacity):
    assert capacity / 2 < median(simulate_limits(monkeypatch, capacity, rejects_excess=True)) <= capacity


def test_fixed_limit_is_never_exceeded(monkeypatch):
    assert set(simulate_limits(monkeypatch, 1000, fixed_limit=5)) == {5}
