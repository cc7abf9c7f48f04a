from types import SimpleNamespace

import pytest

from cot_readout.engine.cpu import threads


@pytest.mark.parametrize("counter", ["user", "nice"])
def test_thread_count_follows_external_load_and_is_restored(monkeypatch, counter):
    clock = SimpleNamespace(now=0, user=0, system=0, nice=0)
    thread_counts = []
    fake_psutil = SimpleNamespace(Process=object, cpu_count=lambda: 4, cpu_times=lambda percpu: [clock])
    fake_torch = SimpleNamespace(get_num_threads=lambda: 4, set_num_threads=thread_counts.append)
    monkeypatch.setattr(threads, "psutil", fake_psutil)
    monkeypatch.setattr(threads, "torch", fake_torch)
    monkeypatch.setattr(threads, "monotonic", lambda: clock.now)
    monkeypatch.setattr(threads, "process_time", lambda: 2 * clock.now)
    with threads.adapt_thread_count() as update_thread_count:
        for external_cpu_seconds in (0.8, 3.9, 0.1, 2):
            clock.now += 1
            vars(clock)[counter] += 2 + external_cpu_seconds
            update_thread_count()
    assert thread_counts == [3, 1, 4, 2, 4]
