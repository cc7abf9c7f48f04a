"""Stages on a Ray instance that these tests start on loopback."""

import ipaddress
import os
import subprocess
import sys
import time
from contextlib import suppress
from pathlib import Path
from types import SimpleNamespace

import psutil
import pytest
from support.commands import build_command, count_finished_items

import cot_readout
from cot_readout import ReadoutError
from cot_readout.execution.ray_cluster import open_ray_executor

pytestmark = pytest.mark.skipif(
    sys.version_info >= (3, 15) or psutil.cpu_count() < 2, reason="needs two cores, and Python 3.14 for Ray"
)

LOCAL_OPTIONS = {"device": "cpu", "progress": False, "report": False}


def get_command_lines(driver):
    """Return the command line of `driver` and of every descendant, by process."""
    command_lines = {}
    for process in [driver, *driver.children(recursive=True)]:
        with suppress(psutil.Error):
            command_lines[process] = process.cmdline()
    return command_lines


def get_listening_addresses(processes):
    addresses = set()
    for process in processes:
        with suppress(psutil.Error):
            for connection in process.net_connections():
                if connection.status == psutil.CONN_LISTEN:
                    addresses.add(ipaddress.ip_address(connection.laddr.ip.removeprefix("::ffff:")))
    return addresses


def run_stage(executor, stage, jobs):
    """Run `stage` with a stub model, and yield its results. Define `stage` locally, so that it is pickled by value."""
    prompt_builder = SimpleNamespace(model=SimpleNamespace(load_backend=lambda: SimpleNamespace(name="stub")))
    for result in executor.run_stage(stage, prompt_builder, jobs):
        yield result.item_result


@pytest.fixture(scope="module")
def executor():
    with open_ray_executor(worker_count=1, address=None, use_gpus=False) as executor:
        yield executor


def test_audit_on_two_workers_matches_local_audit_when_one_worker_is_killed(checkpoint):
    item_count = 48
    options = ["-n", item_count, "--out", "distributed", "--workers", 2, "--device", "cpu", "--no-report"]
    with subprocess.Popen(build_command("audit", checkpoint, *options), stdout=subprocess.DEVNULL) as driver:
        while driver.poll() is None and not count_finished_items("distributed"):
            time.sleep(0.05)
        command_lines = get_command_lines(psutil.Process(driver.pid))
        workers = [process for process, words in command_lines.items() if "StageWorker" in " ".join(words)]
        workers[0].kill()
        finished_count_at_kill = count_finished_items("distributed")
        addresses = get_listening_addresses(command_lines)
    assert driver.returncode == 0
    assert len(workers) == 2
    assert finished_count_at_kill < item_count
    assert [word for words in command_lines.values() for word in words if word.endswith("dashboard.py")] == []
    assert {address.is_loopback for address in addresses} == {True}

    rounded_columns = ["margin", "logprob"]  # Their last digits depend on the batch composition.
    expected = cot_readout.audit(checkpoint, n=item_count, **LOCAL_OPTIONS).to_pandas()
    actual = cot_readout.load("distributed").to_pandas()
    assert actual.drop(columns=rounded_columns).equals(expected.drop(columns=rounded_columns))


def test_heads_on_a_running_ray_instance_match_local_heads(executor, checkpoint):
    import ray

    options = {"n": 2, "heads": "1.2", **LOCAL_OPTIONS}
    expected = cot_readout.heads(checkpoint, out="local", **options).to_pandas()
    # Ray is already initialized, so the run uses the fixture's instance and never resolves the address.
    actual = cot_readout.heads(checkpoint, out="distributed", ray="auto", **options).to_pandas()
    assert actual.completion.equals(expected.completion)
    assert list(actual.logprob) == pytest.approx(list(expected.logprob), nan_ok=True)
    assert ray.is_initialized()


def test_batch_is_rerun_after_its_worker_dies(executor, tmp_path):
    crash_marker = tmp_path / "crashed"

    def crash_once(prompt_builder, backend, jobs):
        for job in jobs:
            if job == 3 and not crash_marker.exists():
                crash_marker.touch()
                os._exit(1)
            yield job

    assert sorted(run_stage(executor, crash_once, range(8))) == list(range(8))
    assert crash_marker.exists()


def test_batch_that_always_kills_its_worker_fails_after_four_attempts(executor, tmp_path):
    attempts_directory = tmp_path / "attempts"
    attempts_directory.mkdir()

    def crash_always(prompt_builder, backend, jobs):
        Path(attempts_directory, str(os.getpid())).touch()
        os._exit(1)

    with pytest.raises(ReadoutError, match="died 4 times on the same batch"):
        list(run_stage(executor, crash_always, [1]))
    assert len(list(attempts_directory.iterdir())) == 4


@pytest.mark.parametrize(
    ("error_type", "expected_message"),
    [(ReadoutError, r"\Abad job\Z"), (KeyError, r"\AA Ray worker failed: KeyError: 'bad job'")],
)
def test_results_reach_the_driver_before_a_later_batch_fails(executor, error_type, expected_message):
    def fail_on_second_job(prompt_builder, backend, jobs):
        if list(jobs) == ["second"]:
            raise error_type("bad job")
        yield from jobs

    results = run_stage(executor, fail_on_second_job, ["first", "second"])
    assert next(results) == "first"
    with pytest.raises(ReadoutError, match=expected_message):
        next(results)


def test_worker_that_cannot_deserialize_its_stage_fails_the_run(executor):
    class UnloadableStage:
        def __reduce__(self):
            return int, ("not a number",)

    with pytest.raises(ReadoutError, match="A Ray worker failed"):
        list(run_stage(executor, UnloadableStage(), [1]))
