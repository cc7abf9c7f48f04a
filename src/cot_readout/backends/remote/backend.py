"""The base class of the backends that send requests to a server."""

from abc import ABC, abstractmethod
from collections import deque
from collections.abc import Awaitable, Callable, Iterable, Iterator
from concurrent.futures import Future
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial
from itertools import groupby
from queue import SimpleQueue
from typing import NamedTuple

from cot_readout.backends.base import NoiseCounts
from cot_readout.backends.remote.client import RequestBody, ServerClient, submit_coroutine
from cot_readout.backends.remote.journal import ResponseJournal, ServerResponse
from cot_readout.generation import Completion, Request

type Sender = Callable[[RequestBody], Awaitable[ServerResponse]]

# The number of short requests that a backend sends twice, to measure the server's nondeterminism.
_NOISE_CHECK_REQUEST_COUNT = 8
_NOISE_CHECK_MAX_NEW_TOKENS = 32


class _Task(NamedTuple):
    request_index: int
    request: Request
    is_repeat: bool = False


@dataclass(eq=False)
class _Group:
    """The unsent requests that share a prompt prefix, sorted by prompt."""

    tasks: deque[_Task]
    in_flight_count: int = 0
    is_cached: bool = False  # Whether one has finished, so that the server has the prefix in its cache.


class _GroupScheduler:
    """Chooses the next request. A group's requests go in sequence, unless that would leave the server idle."""

    def __init__(self, groups: Iterator[_Group]) -> None:
        self.accepts_new_groups = True
        self._new_groups = groups
        self._open_groups: dict[_Group, None] = {}  # An ordered set of the started groups with unsent requests.
        self._idle_groups: list[_Group] = []

    def take_task(self) -> tuple[_Group, _Task] | None:
        """Remove and return the next task, with its group. Return None if no task can be sent now."""
        group = self._idle_groups.pop() if self._idle_groups else None
        if group is None and self.accepts_new_groups:
            group = next(self._new_groups, None)
        if group is None:
            group = next((candidate for candidate in self._open_groups if candidate.is_cached), None)
        if group is None:
            return None
        group.in_flight_count += 1
        task = group.tasks.popleft()
        if group.tasks:
            self._open_groups[group] = None
        else:
            self._open_groups.pop(group, None)
        return group, task

    def finish_task(self, group: _Group) -> None:
        """Record that a task of `group` has ended."""
        group.in_flight_count -= 1
        group.is_cached = True
        if group.tasks and not group.in_flight_count:
            self._idle_groups.append(group)

    def abandon_group(self, group: _Group) -> None:
        """Drop the unsent tasks of `group`."""
        group.tasks.clear()
        self._open_groups.pop(group, None)


class RemoteBackend(ABC):
    """Sends requests concurrently, up to the client's limit. A subclass implements one route.

    Attributes:
        name: The backend's description. Runs store it and are shared, so it omits the server's address.
    """

    name: str

    def __init__(self, client: ServerClient) -> None:
        self._journal: ResponseJournal | None = None
        self._client = client
        self._remaining_repeat_count = _NOISE_CHECK_REQUEST_COUNT
        self._noise_counts = NoiseCounts(repeated=0, differed=0)

    @abstractmethod
    async def send_body(self, body: RequestBody) -> ServerResponse:
        """Send one HTTP request, and parse its response."""

    @abstractmethod
    async def complete_request(self, request: Request, send: Sender) -> Completion:
        """Return the completion of `request`. All HTTP requests must go through `send`, which uses the journal."""

    def complete(self, requests: Iterable[Request]) -> Iterator[tuple[int, Completion]]:
        """Yield the index and completion of every request, as it finishes.

        After a failure no new group starts. The other groups in flight finish, so that their results are saved, and
        then the first error is raised.
        """
        unpaired: dict[int, Completion] = {}
        repeated_indices: set[int] = set()
        for task, completion in self._run_groups(self._group_requests(requests, repeated_indices)):
            if task.request_index in unpaired:
                has_differed = unpaired.pop(task.request_index).ids != completion.ids
                repeated_count, differed_count = self._noise_counts
                self._noise_counts = NoiseCounts(repeated_count + 1, differed_count + has_differed)
            elif task.request_index in repeated_indices:
                unpaired[task.request_index] = completion
            if not task.is_repeat:
                yield task.request_index, completion

    @contextmanager
    def use_journal(self, journal: ResponseJournal) -> Iterator[None]:
        """Within the context, take each response from `journal`, or else request it and add it there."""
        self._journal = journal
        try:
            yield
        finally:
            self._journal = None

    def get_noise_counts(self) -> NoiseCounts:
        """Return how many requests were sent twice, and how many of them got two different continuations."""
        return self._noise_counts

    def _run_groups(self, groups: Iterator[_Group]) -> Iterator[tuple[_Task, Completion]]:
        scheduler = _GroupScheduler(groups)
        in_flight: dict[Future[Completion], tuple[_Group, _Task]] = {}
        finished_futures: SimpleQueue[Future[Completion]] = SimpleQueue()
        first_error: BaseException | None = None
        self._client.concurrency.restart_measurement()
        try:
            while True:
                while len(in_flight) < self._client.concurrency.value and (entry := scheduler.take_task()):
                    task = entry[1]
                    future = submit_coroutine(self.complete_request(task.request, partial(self._send_once, task)))
                    in_flight[future] = entry
                    future.add_done_callback(finished_futures.put)
                if not in_flight:
                    break
                future = finished_futures.get()
                group, task = in_flight.pop(future)
                if error := future.exception():
                    first_error = first_error or error
                    scheduler.accepts_new_groups = False
                    scheduler.abandon_group(group)
                    continue
                scheduler.finish_task(group)
                yield task, future.result()
        finally:
            for future in in_flight:
                future.cancel()
            self._client.close_connections()
        if first_error:
            raise first_error

    async def _send_once(self, task: _Task, body: RequestBody) -> ServerResponse:
        """Return the journal's response to `body`. If it has none, send `body` and save the response."""
        journal = self._journal
        if journal is None:
            return await self.send_body(body)
        sampling = task.request.sampling  # If a service takes no seed, the samples of a prompt have equal bodies.
        key = journal.compute_key([body, sampling and sampling.seed, task.is_repeat])
        response = journal.get_response(key)
        if response is None:
            response = await self.send_body(body)
            journal.add_response(key, response)
        return response

    def _group_requests(self, requests: Iterable[Request], repeated_indices: set[int]) -> Iterator[_Group]:
        """Yield each run of requests with the same `group` id, and add the noise check's to `repeated_indices`."""

        def get_group_key(task: _Task) -> int:
            return task.request_index if task.request.group is None else task.request.group

        tasks = (_Task(index, request) for index, request in enumerate(requests))
        for _, group in groupby(tasks, key=get_group_key):
            sorted_tasks = deque(sorted(group, key=lambda task: task.request.ids))
            first_task = sorted_tasks[0]
            request = first_task.request
            is_short_and_greedy = request.max_new_tokens <= _NOISE_CHECK_MAX_NEW_TOKENS and not request.sampling
            if self._remaining_repeat_count and is_short_and_greedy:
                self._remaining_repeat_count -= 1
                repeated_indices.add(first_task.request_index)
                sorted_tasks.append(first_task._replace(is_repeat=True))
            yield _Group(sorted_tasks)
