"""Runs inference jobs on Ray actors. Every actor loads its own model, and only the driver writes results to disk."""

from collections import deque
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

from cot_readout.backends.base import Backend
from cot_readout.errors import ReadoutError
from cot_readout.execution.batching import Stage
from cot_readout.prompts.builder import PromptBuilder
from cot_readout.storage.store import ItemResult

_MAX_BATCH_SIZE = 32  # The maximum number of jobs per Ray actor call, which bounds the work lost if an actor crashes.
_MIN_BATCHES_PER_WORKER = 4  # With few jobs, batches shrink until there are 4 per Ray worker, to balance the load.
_MAX_ATTEMPTS = 4  # The number of Ray worker crashes on the same batch of jobs after which the run fails.
_FAILURE_ADVICE = (
    "Completed results are saved. Every node needs this version of cot-readout, the model, and enough memory for its "
    "workers."
)


class StageResult(NamedTuple):
    """The result of one inference job, with the name of the model backend that computed it."""

    backend_name: str
    item_result: ItemResult


class _StageWorker:
    """A Ray actor that runs batches of inference jobs. It loads the model when it receives its first batch."""

    def __init__(self, stage: Stage[Any], prompt_builder: PromptBuilder) -> None:
        self._stage = stage
        self._prompt_builder = prompt_builder

    @cached_property
    def _backend(self) -> Backend:
        return self._prompt_builder.model.load_backend()

    def signal_ready(self) -> None:
        """Do nothing. The driver waits on this call to detect that Ray has started or restarted the actor."""

    def run_batch(self, jobs: Sequence[Any]) -> list[StageResult]:
        results = self._stage(self._prompt_builder, self._backend, jobs)
        return [StageResult(self._backend.name, result) for result in results]


@dataclass
class _Batch:
    jobs: Sequence[Any]
    crash_count: int = 0


@dataclass(frozen=True)
class RayExecutor:
    """Runs inference jobs on up to `worker_count` actors of the Ray cluster that this process is connected to."""

    worker_count: int
    cpus_per_worker: int
    gpus_per_worker: int

    def run_stage[Job](
        self, stage: Stage[Job], prompt_builder: PromptBuilder, jobs: Sequence[Job]
    ) -> Iterator[StageResult]:
        """Run the function `stage` on Ray workers over batches of `jobs`, and yield each batch's results when ready.

        A worker that dies is restarted, and its batch is run again.

        Raises:
            ReadoutError: The stage raised an exception, a worker could not start, or a batch kept killing its worker.
        """
        import ray

        batch_size = max(1, min(_MAX_BATCH_SIZE, len(jobs) // (_MIN_BATCHES_PER_WORKER * self.worker_count)))
        batches = [_Batch(jobs[start : start + batch_size]) for start in range(0, len(jobs), batch_size)]
        actor_class: Any = ray.remote(
            num_cpus=self.cpus_per_worker, num_gpus=self.gpus_per_worker, max_restarts=-1, scheduling_strategy="SPREAD"
        )(_StageWorker)
        # Objects from `ray.put` are serialized once for all actors, and must outlive any restart of an actor.
        arguments = [ray.put(stage), ray.put(prompt_builder)]
        workers = [actor_class.remote(*arguments) for _ in range(min(self.worker_count, len(batches)))]
        try:
            yield from _dispatch_batches(workers, batches)
        except ray.exceptions.RayError as error:
            if isinstance(error, ray.exceptions.RayTaskError) and isinstance(error.cause, ReadoutError):
                raise error.cause from None
            cause = str(error).strip().splitlines()[-1]
            raise ReadoutError(f"A Ray worker failed: {cause} {_FAILURE_ADVICE}") from None
        finally:
            # An abandoned generator may be closed after `ray.shutdown`. `ray.kill` would then start a new Ray
            # instance with default settings, including the dashboard process.
            if ray.is_initialized():
                for worker in workers:
                    ray.kill(worker)


def _dispatch_batches(workers: list[Any], batches: list[_Batch]) -> Iterator[StageResult]:
    """Give every running worker one batch at a time, until all `batches` have finished.

    A starting or restarting worker gets no batch, so a worker that Ray can't schedule never blocks the stage.
    """
    import ray

    queued_batches = deque(batches)
    idle_workers: list[Any] = []
    # `starting_workers` and `busy_workers` are keyed by the `ObjectRef` of the pending actor call.
    starting_workers: dict[Any, Any] = {}
    busy_workers: dict[Any, tuple[Any, _Batch]] = {}

    def watch_startup(worker: Any) -> None:
        starting_workers[worker.signal_ready.options(max_task_retries=-1).remote()] = worker

    for worker in workers:
        watch_startup(worker)
    while queued_batches or busy_workers:
        while queued_batches and idle_workers:
            worker = idle_workers.pop()
            batch = queued_batches.popleft()
            busy_workers[worker.run_batch.remote(batch.jobs)] = worker, batch

        (call,), _ = ray.wait([*starting_workers, *busy_workers], num_returns=1)
        if call in starting_workers:
            ray.get(call)  # `ray.get` raises if the Ray actor's constructor failed.
            idle_workers.append(starting_workers.pop(call))
            continue

        worker, batch = busy_workers.pop(call)
        try:
            results = ray.get(call)
        except ray.exceptions.RayActorError, ray.exceptions.OutOfMemoryError, ray.exceptions.ObjectLostError:
            batch.crash_count += 1
            if batch.crash_count == _MAX_ATTEMPTS:
                raise ReadoutError(
                    f"A Ray worker died {_MAX_ATTEMPTS} times on the same batch of items. {_FAILURE_ADVICE}"
                ) from None
            queued_batches.appendleft(batch)
            watch_startup(worker)
        else:
            idle_workers.append(worker)
            yield from results
