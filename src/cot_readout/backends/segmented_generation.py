"""Runs a long generation as a series of shorter requests (segments), and ends it early if it loops.

A backend reserves memory for a request's whole token limit. With segments, an unused limit costs nothing.
"""

from collections import deque
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from itertools import count
from typing import NamedTuple

from cot_readout.backends.base import Backend
from cot_readout.backends.loop_detection import is_looping
from cot_readout.generation import Completion, Decode, Request

_MAX_CHARACTER_BYTES = 4  # The length of the longest UTF-8 sequence, and so the most tokens that a character can take.


@dataclass(frozen=True, kw_only=True)
class SegmentedRequest(Request):
    """A request that `SegmentingBackend` runs in segments. `max_new_tokens` limits all the segments together.

    Attributes:
        segment_length: Segments end at multiples of this token count, so a resumed run checks for loops at the same
            tokens as an uninterrupted one.
        decode: Converts generated token ids to text.
        resumed_ids: The tokens that an interrupted run had generated. Every completion starts with them.
    """

    segment_length: int
    decode: Decode
    resumed_ids: tuple[int, ...] = ()


class _Segment(NamedTuple):
    request_index: int
    request: SegmentedRequest
    previous_ids: tuple[int, ...]  # The tokens that were generated before this segment.
    end: int  # The length of the whole continuation at which this segment stops.

    def build_request(self) -> Request:
        # A later segment is submitted apart from the other requests of its group, so it has no group.
        group = None if self.previous_ids else self.request.group
        return replace(self.request, max_new_tokens=self.end, group=group).resume_from(self.previous_ids)


@dataclass(frozen=True)
class SegmentingBackend:
    """Wraps `backend` to run each `SegmentedRequest` in segments. Other requests pass through unchanged."""

    backend: Backend

    @property
    def name(self) -> str:
        """The name of the wrapped backend."""
        return self.backend.name

    def complete(self, requests: Iterable[Request]) -> Iterator[tuple[int, Completion]]:
        """Yield each request's index and its completion, which contains the tokens of all its segments.

        A request with `stream_partial` also gets a partial completion between two segments.
        """
        new_requests = enumerate(requests)
        pending_segments: deque[_Segment] = deque()
        yield from self._run_segments(new_requests, pending_segments)
        while pending_segments:  # Segments queued after the backend exhausted its request iterator need another call.
            yield from self._run_segments(new_requests, pending_segments)

    def _run_segments(
        self, new_requests: Iterator[tuple[int, Request]], pending_segments: deque[_Segment]
    ) -> Iterator[tuple[int, Completion]]:
        in_flight: dict[int, _Segment | int] = {}  # By submission index, a segment or the index of a plain request.

        def submit_requests() -> Iterator[Request]:
            for submission_index in count():
                # Submit later segments before new requests, while their tokens are still in the backend's prefix cache.
                if pending_segments:
                    segment = pending_segments.popleft()
                elif (indexed_request := next(new_requests, None)) is None:
                    return
                else:
                    index, request = indexed_request
                    if not isinstance(request, SegmentedRequest):
                        in_flight[submission_index] = index
                        yield request
                        continue
                    segment = _plan_segment(index, request, request.resumed_ids, len(request.resumed_ids))
                in_flight[submission_index] = segment
                yield segment.build_request()

        for submission_index, completion in self.backend.complete(submit_requests()):
            segment = in_flight[submission_index] if completion.is_partial else in_flight.pop(submission_index)
            if isinstance(segment, int):
                yield segment, completion
                continue
            merged = _merge_completion(segment, completion)
            if next_segment := _plan_next_segment(segment, merged):
                pending_segments.append(next_segment)
                if segment.request.stream_partial:
                    yield segment.request_index, replace(merged, ids=next_segment.previous_ids, is_partial=True)
            else:
                yield segment.request_index, merged


def _plan_segment(index: int, request: SegmentedRequest, previous_ids: tuple[int, ...], start: int) -> _Segment:
    """Return the segment that ends at the first multiple of `segment_length` after `start` generated tokens."""
    end = (start // request.segment_length + 1) * request.segment_length
    return _Segment(index, request, previous_ids, min(end, request.max_new_tokens))


def _plan_next_segment(segment: _Segment, merged: Completion) -> _Segment | None:
    """Return the segment that continues `merged`, or None if it is partial, finished, at its limit or looping."""
    request = segment.request
    # A server returns text, and tokenizing that text may give more or fewer tokens than the server generated.
    start = max(segment.end, len(merged.ids))
    if merged.is_partial or merged.finished or start >= request.max_new_tokens:
        return None
    if is_looping(request.decode(merged.ids)):
        return None
    return _plan_segment(segment.request_index, request, _drop_incomplete_character(merged.ids, request.decode), start)


def _drop_incomplete_character(ids: tuple[int, ...], decode: Decode) -> tuple[int, ...]:
    """Remove the last tokens of `ids` if they are part of a multi-byte character, which a server returns as U+FFFD."""
    for length in range(len(ids), max(0, len(ids) - 3 * _MAX_CHARACTER_BYTES), -1):
        if not decode(ids[max(0, length - _MAX_CHARACTER_BYTES) : length]).endswith("\N{REPLACEMENT CHARACTER}"):
            return ids[:length]
    return ids


def _merge_completion(segment: _Segment, completion: Completion) -> Completion:
    """Prepend the earlier segments' tokens to `completion`, and apply a stop string that spans the boundary."""
    ids = segment.previous_ids + completion.ids
    stop = segment.request.stop
    if stop.text and segment.previous_ids and not completion.is_partial:
        boundary = len(segment.previous_ids)
        for length in range(boundary + 1, min(len(ids), boundary + len(stop.text)) + 1):
            if stop.is_reached(ids[:length], segment.request.decode):
                return Completion(ids[:length], finished=True)
    return replace(completion, ids=ids)
