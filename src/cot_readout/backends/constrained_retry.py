"""Retries a request whose completion has no parsable answer, with decoding constrained to start with an answer."""

from collections import deque
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, replace
from itertools import count
from typing import NamedTuple

from cot_readout.backends.base import Backend
from cot_readout.generation import Completion, PrefixConstraint, Request


@dataclass(frozen=True, kw_only=True)
class RetryableRequest(Request):
    """A generation request that `complete_with_retry` repeats with constrained decoding if it gets no answer.

    Attributes:
        has_answer: Returns whether a first attempt is acceptable.
        fallback_constraint: The constraint of the second attempt, or None to disable the retry.
    """

    has_answer: Callable[[Completion], bool]
    fallback_constraint: PrefixConstraint | None


class _Attempt(NamedTuple):
    request_index: int
    request: Request
    first_completion: Completion | None = None  # The first attempt's completion, if this attempt is a retry.


def complete_with_retry(backend: Backend, requests: Iterable[Request]) -> Iterator[tuple[int, Completion]]:
    """Complete `requests` on `backend`, and retry once each `RetryableRequest` whose completion has no answer.

    Yields:
        A request's index and its completion, in any order. The completion of a retry has `first_attempt_ids`, and
        the `speculative_logprob` of the first attempt.
    """
    first_attempts = (_Attempt(index, request) for index, request in enumerate(requests))
    pending_retries: deque[_Attempt] = deque()
    yield from _run_attempts(backend, first_attempts, pending_retries)
    if pending_retries:  # Retries queued after the backend exhausted its request iterator need a second call.
        yield from _run_attempts(backend, iter(()), pending_retries)


def _run_attempts(
    backend: Backend, first_attempts: Iterator[_Attempt], pending_retries: deque[_Attempt]
) -> Iterator[tuple[int, Completion]]:
    in_flight: dict[int, _Attempt] = {}

    def submit_attempts() -> Iterator[Request]:
        group = None
        for submission_index in count():
            # Submit retries before new requests, while their prompts are still in the backend's prefix cache.
            attempt = pending_retries.popleft() if pending_retries else next(first_attempts, None)
            if attempt is None:
                return
            in_flight[submission_index] = attempt
            if attempt.first_completion is None:
                group = attempt.request.group
                yield attempt.request
            else:  # Backends batch consecutive requests with equal `group`, so a retry copies the preceding request's.
                yield replace(attempt.request, group=group)

    for submission_index, completion in backend.complete(submit_attempts()):
        attempt = in_flight[submission_index] if completion.is_partial else in_flight.pop(submission_index)
        if first := attempt.first_completion:
            merged = replace(completion, speculative_logprob=first.speculative_logprob, first_attempt_ids=first.ids)
            yield attempt.request_index, merged
        elif retry := _build_constrained_retry(attempt.request, completion):
            pending_retries.append(_Attempt(attempt.request_index, retry, completion))
        else:
            yield attempt.request_index, completion


def _build_constrained_retry(request: Request, completion: Completion) -> Request | None:
    if not isinstance(request, RetryableRequest) or request.fallback_constraint is None:
        return None
    if completion.is_partial or completion.is_refused or request.has_answer(completion):
        return None
    return replace(
        request, constraint=request.fallback_constraint, speculative_ids=(), score=False, stream_partial=False
    )
