"""Builds inference jobs (edits, prompts and token ids) on several cores, ahead of the backend that runs them."""

import io
import pickle
import tempfile
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import Future
from functools import cache
from itertools import batched
from pathlib import Path
from typing import Any

import cloudpickle

from cot_readout.errors import ReadoutError, log_warning
from cot_readout.execution.worker_pool import count_usable_cpus, create_spawning_executor
from cot_readout.prompts.builder import PromptBuilder

type JobFactory[Spec, Job] = Callable[[Spec, PromptBuilder], Job]

_MIN_SPEC_COUNT = 200  # Fewer jobs are built before the workers have started.
_BATCH_SIZE = 8
_RESERVED_CPU_COUNT = 2  # For the main process, and for the threads of the device's driver.
_MAX_WORKER_COUNT = 4  # Unpickling a job takes a quarter as long as building it, so more workers would only wait.
_BATCHES_PER_WORKER = 4


def build_jobs[Spec, Job](
    create_job: JobFactory[Spec, Job], specs: Iterable[Spec], prompt_builder: PromptBuilder
) -> Iterator[Job]:
    """Yield `create_job(spec, prompt_builder)` for each of `specs`, in order. `create_job` must be a pure function."""
    worker_count = min(_MAX_WORKER_COUNT, count_usable_cpus() - _RESERVED_CPU_COUNT)
    if worker_count < 2 or not isinstance(specs, Sequence) or len(specs) < _MIN_SPEC_COUNT:
        yield from (create_job(spec, prompt_builder) for spec in specs)
        return
    built_count = 0
    try:
        for job in _build_in_workers(create_job, specs, prompt_builder, worker_count):
            built_count += 1
            yield job
    except ReadoutError:
        raise
    except Exception as error:  # A tokenizer or a custom condition can fail to pickle in any way.
        log_warning(f"A worker process failed ({type(error).__name__}), so prompts are built on one core.")
    yield from (create_job(spec, prompt_builder) for spec in specs[built_count:])


def _build_in_workers[Spec, Job](
    create_job: JobFactory[Spec, Job], specs: Sequence[Spec], prompt_builder: PromptBuilder, worker_count: int
) -> Iterator[Job]:
    shared_objects = _get_shared_objects(prompt_builder)
    with tempfile.TemporaryDirectory() as directory, create_spawning_executor(worker_count) as executor:
        # The tokenizer takes megabytes, so each worker reads it once. The backend's factory would import torch there.
        path = Path(directory, "prompt_builder.pickle")
        path.write_bytes(_serialize_value(prompt_builder, [prompt_builder.model.backend_factory]))
        futures: deque[Future[bytes]] = deque()
        for batch in batched(specs, _BATCH_SIZE, strict=False):
            futures.append(executor.submit(_build_batch, create_job, batch, path))
            if len(futures) == _BATCHES_PER_WORKER * worker_count:
                yield from _deserialize_value(futures.popleft().result(), shared_objects)
        while futures:
            yield from _deserialize_value(futures.popleft().result(), shared_objects)


def _build_batch[Spec](create_job: JobFactory[Spec, object], specs: Sequence[Spec], path: Path) -> bytes:
    prompt_builder = _load_prompt_builder(path)
    return _serialize_value([create_job(spec, prompt_builder) for spec in specs], _get_shared_objects(prompt_builder))


@cache
def _load_prompt_builder(path: Path) -> PromptBuilder:
    prompt_builder: PromptBuilder = _deserialize_value(path.read_bytes(), [None])
    return prompt_builder


def _get_shared_objects(prompt_builder: PromptBuilder) -> list[object]:
    return [prompt_builder, prompt_builder.model, prompt_builder.templates]


def _serialize_value(value: object, shared_objects: list[object]) -> bytes:
    """Pickle `value`, with an index in place of each of `shared_objects`."""
    indices = {id(shared_object): index for index, shared_object in enumerate(shared_objects)}

    class Pickler(cloudpickle.Pickler):  # type: ignore[misc]
        def persistent_id(self, pickled_object: object) -> int | None:
            return indices.get(id(pickled_object))

    buffer = io.BytesIO()
    Pickler(buffer).dump(value)
    return buffer.getvalue()


def _deserialize_value(data: bytes, shared_objects: list[object]) -> Any:
    class Unpickler(pickle.Unpickler):
        def persistent_load(self, index: int) -> object:
            return shared_objects[index]

    return Unpickler(io.BytesIO(data)).load()
