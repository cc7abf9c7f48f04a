"""A generation in segments equals one uninterrupted generation. In these tests a token is a byte."""

from dataclasses import replace
from random import Random

import pytest

from cot_readout.backends.segmented_generation import SegmentedRequest, SegmentingBackend
from cot_readout.generation import Completion, Request, Sampling, Stop


def decode_bytes(ids):
    return bytes(ids).decode(errors="replace")


class ByteBackend:
    """Generates `text`, or samples letters. It reads all requests before it yields, and records them."""

    name = "bytes"

    def __init__(self, text="", returns_text=False):
        self.text_ids = text.encode()
        self.returns_text = returns_text
        self.requests = []

    def complete(self, requests):
        for index, request in reversed(list(enumerate(requests))):
            self.requests.append(request)
            ids = [self.choose_token(request, 0)]
            while not (completion := request.build_completion_if_done(ids, decode_bytes)):
                ids.append(self.choose_token(request, len(ids)))
            yield index, replace(completion, ids=tuple(decode_bytes(ids).encode())) if self.returns_text else completion

    def choose_token(self, request, index):
        if sampling := request.sampling:
            return Random(sampling.seed + sampling.token_offset + index).randrange(97, 123)
        return self.text_ids[len(request.ids) + index]


def build_request(max_new_tokens=100, segment_length=8, **fields):
    return SegmentedRequest((), max_new_tokens, segment_length=segment_length, decode=decode_bytes, **fields)


def complete_request(backend, request):
    return [completion for _, completion in SegmentingBackend(backend).complete([request])]


@pytest.mark.parametrize("resumed_count", [0, 5, 16])
def test_sampled_segments_equal_one_generation(resumed_count):
    request = build_request(30, sampling=Sampling(1, 0.6))
    ((_, expected),) = ByteBackend().complete([request])
    assert complete_request(ByteBackend(), replace(request, resumed_ids=expected.ids[:resumed_count])) == [expected]


def test_backend_never_gets_the_whole_limit():
    backend = ByteBackend()
    complete_request(backend, build_request(30, sampling=Sampling(1, 0.6), resumed_ids=(97, 98, 99)))
    assert [request.max_new_tokens for request in backend.requests] == [5, 8, 8, 6]


def test_partial_completions_hold_all_earlier_segments():
    completions = complete_request(ByteBackend("a" * 20), build_request(20, stream_partial=True))
    assert [(len(part.ids), part.is_partial) for part in completions] == [(8, True), (16, True), (20, False)]


def test_stop_string_may_span_two_segments():
    request = build_request(stop=Stop(text="\nQuestion:"))
    completions = complete_request(ByteBackend("So 7.\nQuestion: how many are left?"), request)
    assert completions == [Completion(tuple(b"So 7.\nQuestion:"), finished=True)]


def test_character_that_spans_two_segments_survives_a_server():
    backend = ByteBackend("3 + 4 → seven.", returns_text=True)
    (completion,) = complete_request(backend, build_request(stop=Stop(text=".")))
    assert decode_bytes(completion.ids) == "3 + 4 → seven."


def test_loop_ends_the_generation():
    (completion,) = complete_request(ByteBackend("no, " * 2000), build_request(8000, segment_length=600))
    assert len(completion.ids) == 1200


def test_plain_requests_keep_their_indices():
    results = dict(SegmentingBackend(ByteBackend("a" * 40)).complete([build_request(20), Request((), 30)]))
    assert {index: len(completion.ids) for index, completion in results.items()} == {0: 20, 1: 30}
