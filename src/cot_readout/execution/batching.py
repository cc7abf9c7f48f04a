"""Sends the generation requests of many jobs to the model backend as one stream, and regroups completions by job."""

from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field, replace

from cot_readout.backends.base import Backend
from cot_readout.backends.constrained_retry import complete_with_retry
from cot_readout.backends.segmented_generation import SegmentingBackend
from cot_readout.generation import Completion, Request
from cot_readout.prompts.builder import PromptBuilder
from cot_readout.storage.store import ItemResult

# A stage is a function that runs inference jobs on a model backend, in this process or on a Ray worker. It yields one
# final result per job, in any order.
type Stage[Job] = Callable[[PromptBuilder, Backend, Iterable[Job]], Iterator[ItemResult]]


@dataclass
class _PendingJob[Job]:
    job: Job
    request_count: int
    # The completions received so far, keyed by the request's index among the job's requests.
    completions: dict[int, Completion] = field(default_factory=dict)


def complete_jobs[Job](
    backend: Backend, jobs: Iterable[tuple[Job, Sequence[Request]]]
) -> Iterator[tuple[Job, list[Completion]]]:
    """Run the requests of all `jobs` on `backend`, retrying unparsable forced answers with constrained decoding.

    Args:
        backend: The backend to run the requests on.
        jobs: Pairs of a job and its requests, which are read lazily. The requests must not set `stream_partial`.

    Yields:
        A job and its completions in request order, as soon as all of them are available.
    """
    # Maps the submission index of each unfinished request to (the job that owns it, its index within that job).
    in_flight: dict[int, tuple[_PendingJob[Job], int]] = {}
    empty_jobs: deque[Job] = deque()

    def stream_requests() -> Iterator[Request]:
        stream_index = 0
        for job, requests in jobs:
            if not requests:
                empty_jobs.append(job)
            pending = _PendingJob(job, len(requests))
            group = stream_index
            for request_index, request in enumerate(requests):
                in_flight[stream_index] = pending, request_index
                stream_index += 1
                yield replace(request, group=group)

    for stream_index, completion in complete_with_retry(SegmentingBackend(backend), stream_requests()):
        pending, request_index = in_flight.pop(stream_index)
        pending.completions[request_index] = completion
        while empty_jobs:
            yield empty_jobs.popleft(), []
        if len(pending.completions) == pending.request_count:
            yield pending.job, [pending.completions[index] for index in range(pending.request_count)]
    for job in empty_jobs:
        yield job, []
