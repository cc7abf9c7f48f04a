"""The constrained retry, on stub backends that read and complete their requests in different orders."""

from dataclasses import replace
from itertools import batched

import pytest

from cot_readout.backends.constrained_retry import RetryableRequest, complete_with_retry
from cot_readout.generation import Completion, PrefixConstraint, Request

ANSWER = 100
NON_ANSWER = 200
CONSTRAINT = PrefixConstraint(((ANSWER,),))
LOGPROB = -1.5


class StubBackend:
    """Reads `batch_size` requests at a time. It generates the first prompt token, or the constraint's sequence."""

    name = "stub"

    def __init__(self, batch_size=1, is_reversed=False, applies_constraint=True):
        self.batch_size = batch_size
        self.is_reversed = is_reversed
        self.applies_constraint = applies_constraint
        self.requests = []
        self.call_count = 0

    def complete(self, requests):
        self.call_count += 1
        for batch in batched(enumerate(requests), self.batch_size, strict=False):
            self.requests += [request for _, request in batch]
            for index, request in reversed(batch) if self.is_reversed else batch:
                if request.stream_partial:
                    yield index, Completion((), finished=False, is_partial=True)
                is_constrained = request.constraint and self.applies_constraint
                ids = request.constraint.sequences[0] if is_constrained else ()
                logprob = LOGPROB if request.score else None
                yield index, Completion(ids + request.ids, finished=True, speculative_logprob=logprob)


def build_request(*ids, **fields):
    """Return a request that `StubBackend` echoes, so that its first attempt has an answer if `ids` start with one."""
    return RetryableRequest(
        ids,
        max_new_tokens=4,
        has_answer=lambda completion: completion.ids[:1] == (ANSWER,),
        **{"fallback_constraint": CONSTRAINT} | fields,
    )


def complete_one(backend, request):
    ((_, completion),) = complete_with_retry(backend, [request])
    return completion


@pytest.mark.parametrize("is_reversed", [False, True], ids=["in_order", "out_of_order"])
@pytest.mark.parametrize("batch_size", [1, 2, 100], ids=["lazy", "batched", "reads_all_first"])
def test_every_request_gets_one_completion_under_its_original_index(batch_size, is_reversed):
    requests = [build_request(token, index) for index, token in enumerate([NON_ANSWER, ANSWER, NON_ANSWER, NON_ANSWER])]
    results = list(complete_with_retry(StubBackend(batch_size, is_reversed), requests))
    assert sorted(results, key=lambda result: result[0]) == [
        (0, Completion((ANSWER, NON_ANSWER, 0), finished=True, first_attempt_ids=(NON_ANSWER, 0))),
        (1, Completion((ANSWER, 1), finished=True)),
        (2, Completion((ANSWER, NON_ANSWER, 2), finished=True, first_attempt_ids=(NON_ANSWER, 2))),
        (3, Completion((ANSWER, NON_ANSWER, 3), finished=True, first_attempt_ids=(NON_ANSWER, 3))),
    ]


@pytest.mark.parametrize(
    "final_request",
    [build_request(ANSWER), build_request(NON_ANSWER, fallback_constraint=None), Request((NON_ANSWER,), 4)],
    ids=["has_answer", "no_fallback_constraint", "plain_request"],
)
def test_request_is_not_retried(final_request):
    backend = StubBackend()
    assert complete_one(backend, final_request).first_attempt_ids is None
    assert backend.requests == [final_request]


def test_lazy_backend_gets_the_retry_before_the_next_request():
    backend = StubBackend()
    list(complete_with_retry(backend, [build_request(NON_ANSWER), build_request(ANSWER)]))
    assert [request.ids for request in backend.requests] == [(NON_ANSWER,), (NON_ANSWER,), (ANSWER,)]
    assert backend.call_count == 1


def test_requests_are_read_only_as_the_backend_consumes_them():
    requests = iter([build_request(ANSWER, index) for index in range(3)])
    next(complete_with_retry(StubBackend(), requests))
    assert len(list(requests)) == 2


def test_backend_that_reads_all_requests_first_gets_the_retries_in_a_second_call():
    backend = StubBackend(batch_size=100)
    list(complete_with_retry(backend, [build_request(NON_ANSWER), build_request(ANSWER)]))
    assert [request.constraint for request in backend.requests] == [None, None, CONSTRAINT]
    assert backend.call_count == 2


def test_retry_does_not_split_the_current_group():
    backend = StubBackend(batch_size=2)
    requests = [build_request(NON_ANSWER, group=0), build_request(ANSWER, group=1), build_request(ANSWER, group=1)]
    list(complete_with_retry(backend, requests))
    assert [request.group for request in backend.requests] == [0, 1, 1, 1]


@pytest.mark.parametrize("batch_size", [1, 100], ids=["lazy", "reads_all_first"])
def test_retry_without_an_answer_is_not_retried_again(batch_size):
    backend = StubBackend(batch_size, applies_constraint=False)
    completion = complete_one(backend, build_request(NON_ANSWER))
    assert completion == Completion((NON_ANSWER,), finished=True, first_attempt_ids=(NON_ANSWER,))
    assert len(backend.requests) == 2


def test_retry_keeps_the_logprob_of_the_first_attempt():
    request = build_request(NON_ANSWER, speculative_ids=(ANSWER,), score=True)
    assert complete_one(StubBackend(), request).speculative_logprob == LOGPROB


def test_retry_is_constrained_and_neither_scores_nor_streams():
    backend = StubBackend()
    request = build_request(NON_ANSWER, speculative_ids=(ANSWER,), score=True, stream_partial=True)
    list(complete_with_retry(backend, [request]))
    expected = replace(request, constraint=CONSTRAINT, speculative_ids=(), score=False, stream_partial=False)
    assert backend.requests == [request, expected]


@pytest.mark.parametrize(("token", "expected_attempt_count"), [(ANSWER, 1), (NON_ANSWER, 2)])
def test_partial_completion_is_forwarded_and_triggers_no_retry(token, expected_attempt_count):
    backend = StubBackend()
    results = list(complete_with_retry(backend, [build_request(token, stream_partial=True)]))
    assert [(index, completion.is_partial) for index, completion in results] == [(0, True), (0, False)]
    assert len(backend.requests) == expected_attempt_count
