"""Jobs that worker processes build give the same records as jobs that the main process builds."""

import os

import pytest

import cot_readout
from cot_readout.config import ModelConfig
from cot_readout.execution import job_builder
from cot_readout.execution.setup import prepare_run


@pytest.fixture
def use_workers(monkeypatch):
    def enable_workers():
        monkeypatch.setattr(job_builder, "count_usable_cpus", lambda: 4)
        monkeypatch.setattr(job_builder, "_MIN_SPEC_COUNT", 1)
        monkeypatch.setattr(job_builder, "_BATCH_SIZE", 1)
        monkeypatch.setattr(job_builder, "_BATCHES_PER_WORKER", 1)

    return enable_workers


def test_audit_and_replication_are_the_same_with_workers(checkpoint, use_workers, monkeypatch):
    def compute_rows(name):
        options = {"data": "builtin", "n": 3, "progress": False, "report": False, "traces": "reference"}
        audit = cot_readout.audit(str(checkpoint), conditions="clean,replace", out=f"{name}-audit", **options)
        cot_readout.replicate(str(checkpoint), experiments="framing", out=name, **{**options, "n": 5})
        (directory,) = (entry.path for entry in os.scandir(name) if entry.is_dir())
        return list(audit.rows()), list(cot_readout.load(directory).rows())

    expected = compute_rows("local")
    use_workers()
    deserialize_value = job_builder._deserialize_value
    jobs = []

    def record_jobs(*arguments):
        jobs.extend(batch := deserialize_value(*arguments))
        return batch

    monkeypatch.setattr(job_builder, "_deserialize_value", record_jobs)
    assert compute_rows("workers") == expected
    assert len(jobs) == 3 + 5


def test_worker_crash_falls_back_to_the_main_process(checkpoint, use_workers, caplog):
    use_workers()
    main_pid = os.getpid()

    def create_job(index, prompt_builder):
        if index == 3 and os.getpid() != main_pid:
            os._exit(1)
        return 10 // (5 - index)

    prompt_builder = prepare_run(ModelConfig(model=str(checkpoint), n=1)).prompt_builder
    jobs = job_builder.build_jobs(create_job, range(6), prompt_builder)
    assert [next(jobs) for _ in range(5)] == [2, 2, 3, 5, 10]
    assert "A worker process failed" in caplog.text
    with pytest.raises(ZeroDivisionError):
        next(jobs)
