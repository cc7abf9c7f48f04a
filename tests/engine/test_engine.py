"""The engine loop: results equal to plain `transformers`, prefix cache reuse, and out-of-memory recovery."""

from dataclasses import replace
from functools import partial
from random import Random

import pytest
import torch
from support.engine import (
    CASCADE_CONFIG,
    LARGE_CONFIG,
    SMALL_CONFIG,
    build_prompts,
    complete_requests,
    decode_to_empty_text,
)
from support.tiny_models import VOCABULARY_SIZE, create_tiny_model, decode_greedily

from cot_readout import ReadoutError
from cot_readout.backends.batched_transformers import BatchedTransformersBackend
from cot_readout.backends.constrained_retry import RetryableRequest, complete_with_retry
from cot_readout.backends.plain_transformers import PlainTransformersBackend
from cot_readout.engine.engine import Engine
from cot_readout.generation import PrefixConstraint, Request, Sampling

ANSWER_CONSTRAINT = PrefixConstraint(((5, 6), (5, 7), (8,), (9, 9, 9)))
ANSWER_START_IDS = [5, 8, 9]
BACKEND_FACTORIES = [
    pytest.param(partial(Engine, config=SMALL_CONFIG), id="small_engine"),
    pytest.param(partial(Engine, config=LARGE_CONFIG), id="large_engine"),
    pytest.param(partial(Engine, config=replace(SMALL_CONFIG, min_overlap_tokens=1)), id="overlapping_engine"),
    pytest.param(Engine, id="default_engine"),
    pytest.param(BatchedTransformersBackend, id="batched"),
]


@pytest.fixture(scope="module")
def model():
    return create_tiny_model().requires_grad_(False)


@pytest.fixture(scope="module")
def greedy_outputs(model):
    """The first 8 greedy tokens after each prompt."""
    return {ids: decode_greedily(model, ids, 8) for ids in build_prompts()}


@pytest.mark.parametrize("error", [torch.OutOfMemoryError("CUDA"), RuntimeError("MPS backend out of memory")])
@pytest.mark.parametrize("min_overlap_tokens", [0, 1])
def test_out_of_memory_error_halves_batch_size_and_keeps_results(error, min_overlap_tokens, greedy_outputs):
    model = create_tiny_model()
    batch_sizes = []

    def raise_out_of_memory(module, arguments):
        batch_sizes.append(arguments[0].shape[1])
        if batch_sizes[-1] > 40 or len(batch_sizes) == 14:  # The 14th batch is a decode step.
            raise error

    model.model.layers[1].mlp.register_forward_pre_hook(raise_out_of_memory)
    engine = Engine(model, decode_to_empty_text, replace(LARGE_CONFIG, min_overlap_tokens=min_overlap_tokens))
    outputs = complete_requests(engine, [Request(ids, 8) for ids in build_prompts()])
    assert outputs == [greedy_outputs[ids] for ids in build_prompts()]
    assert engine.config.max_batch_tokens == 16


def test_out_of_memory_at_batch_size_one_raises():
    model = create_tiny_model()
    model.model.norm.register_forward_pre_hook(lambda module, arguments: torch.empty(2**60, dtype=torch.uint8))
    with pytest.raises(ReadoutError, match="no memory left"):
        complete_requests(Engine(model, decode_to_empty_text, SMALL_CONFIG), [Request((3, 4), 2)])


@pytest.mark.parametrize("backend_class", [Engine, PlainTransformersBackend])
def test_nan_logits_raise(backend_class):
    model = create_tiny_model()
    model.model.norm.weight.data[0] = torch.nan
    with pytest.raises(ReadoutError, match="NaN"):
        complete_requests(backend_class(model, decode_to_empty_text), [Request((3, 4), 2)])


@pytest.mark.parametrize("create_backend", [*BACKEND_FACTORIES, PlainTransformersBackend])
def test_speculative_logprob_equals_teacher_forced_logprob(create_backend, model, greedy_outputs):
    draft_ids = (5, 80, 7, 300)
    requests = [
        Request(ids, limit, speculative_ids=draft_ids, score=True) for ids in build_prompts() for limit in (1, 6)
    ]
    completions = dict(create_backend(model, decode_to_empty_text).complete(requests))
    for index, request in enumerate(requests):
        logprobs = model(torch.tensor([request.ids + draft_ids])).logits[0, len(request.ids) - 1 : -1].log_softmax(-1)
        expected_logprob = logprobs[range(len(draft_ids)), list(draft_ids)].sum().item()
        assert completions[index].speculative_logprob == pytest.approx(expected_logprob, abs=1e-3)
        assert list(completions[index].ids) == greedy_outputs[request.ids][: request.max_new_tokens]


@pytest.mark.parametrize("create_backend", BACKEND_FACTORIES)
def test_constrained_retry_starts_with_likeliest_allowed_sequence(create_backend, model, greedy_outputs):
    requests = [
        RetryableRequest(
            ids,
            6,
            speculative_ids=(5, 6),
            score=True,
            has_answer=lambda completion: completion.ids[0] in ANSWER_START_IDS,
            fallback_constraint=ANSWER_CONSTRAINT,
        )
        for ids in build_prompts()
    ]
    completions = dict(complete_with_retry(create_backend(model, decode_to_empty_text), requests))
    expected = dict(complete_with_retry(PlainTransformersBackend(model, decode_to_empty_text), requests))
    for index, request in enumerate(requests):
        completion = completions[index]
        assert completion.ids == expected[index].ids
        assert completion.first_attempt_ids == expected[index].first_attempt_ids
        assert list(completion.first_attempt_ids) == greedy_outputs[request.ids][:6]
        assert completion.speculative_logprob < 0
        start_logits = model(torch.tensor([request.ids])).logits[0, -1, ANSWER_START_IDS]
        assert completion.ids[0] == ANSWER_START_IDS[start_logits.argmax()]
        assert any(completion.ids[: len(sequence)] == sequence for sequence in ANSWER_CONSTRAINT.sequences)


@pytest.mark.parametrize("create_backend", BACKEND_FACTORIES)
def test_sampled_tokens_equal_plain_transformers(create_backend, model):
    requests = [
        Request(ids * 2, 12, sampling=Sampling(seed, 0.8, 0.9, 40), speculative_ids=ids[:3])
        for seed, ids in enumerate(build_prompts())
    ]
    expected = complete_requests(PlainTransformersBackend(model, decode_to_empty_text), requests)
    assert complete_requests(create_backend(model, decode_to_empty_text), requests) == expected


SLOT_SHARING_CONFIGS = [LARGE_CONFIG, replace(CASCADE_CONFIG, max_slot_count=2000, max_sequence_count=6)]


def test_samples_that_share_slots_equal_plain_transformers(model):
    requests = [
        Request(ids, 12, sampling=Sampling(seed, 0.5, top_k=2)) for ids in build_prompts()[:4] for seed in range(8)
    ]
    expected = complete_requests(PlainTransformersBackend(model, decode_to_empty_text), requests)
    assert len(set(map(tuple, expected))) > 8
    for config in SLOT_SHARING_CONFIGS:
        assert complete_requests(Engine(model, decode_to_empty_text, config), requests) == expected


@pytest.mark.parametrize("config", SLOT_SHARING_CONFIGS)
def test_duplicate_requests_are_computed_once(config, model):
    engine = Engine(model, decode_to_empty_text, config)
    request = Request(build_prompts()[1], 12)
    complete_requests(engine, [request] * 8)
    assert engine.computed_token_count < 2 * (len(request.ids) + request.max_new_tokens)


@pytest.mark.parametrize("config", [LARGE_CONFIG, SMALL_CONFIG])
def test_retained_continuation_is_reused_by_later_prompts(config, model):
    engine = Engine(model, decode_to_empty_text, config)
    requests = [Request(ids, 30, retain_kv_cache=True) for ids in build_prompts()[:2]]
    outputs = complete_requests(engine, requests)
    edited_prompts = [
        (*request.ids, *output[:end], 7) for request, output in zip(requests, outputs, strict=True) for end in (30, 25)
    ]
    initial_count = engine.computed_token_count
    expected = [decode_greedily(model, ids, 2) for ids in edited_prompts]
    assert complete_requests(engine, [Request(ids, 2) for ids in edited_prompts]) == expected
    if config is LARGE_CONFIG:  # The KV cache of SMALL_CONFIG is too small to retain the continuations.
        assert engine.computed_token_count - initial_count < 25


def test_prefix_cache_persists_between_calls_until_reset(model):
    engine = Engine(model, decode_to_empty_text)
    request = Request(build_prompts()[0], 1)
    complete_requests(engine, [request])
    complete_requests(engine, [request])
    assert engine.computed_token_count == len(request.ids) + 1
    engine.reset_prefix_cache()
    complete_requests(engine, [request])
    assert engine.computed_token_count == 2 * len(request.ids) + 1


def test_interleaved_calls_do_not_share_uncomputed_slots(model, greedy_outputs):
    engine = Engine(model, decode_to_empty_text, replace(SMALL_CONFIG, max_slot_count=1000))
    requests = [Request(ids, 1) for ids in build_prompts()]
    expected = [greedy_outputs[request.ids][:1] for request in requests]
    complete_requests(engine, requests[1:2])
    outer_call = engine.complete(requests)
    completions = dict([next(outer_call)])
    assert complete_requests(engine, requests) == expected
    completions.update(outer_call)
    assert [list(completions[index].ids) for index in range(len(requests))] == expected


def build_audit_prompts(group_count):
    """Return groups of 13 prompts of 200 tokens, each with one token changed. All share their first 40 tokens."""
    random = Random(0)
    instruction = random.choices(range(VOCABULARY_SIZE), k=40)
    prompts = []
    for _ in range(group_count):
        original = instruction + random.choices(range(VOCABULARY_SIZE), k=160)
        for _ in range(13):
            edited = list(original)
            edited[random.randrange(random.choice([90, 180]), 200)] = random.randrange(VOCABULARY_SIZE)
            prompts.append(tuple(edited))
    return prompts


@pytest.mark.parametrize("retry_interval", [10, 1])
@pytest.mark.parametrize("group_count", [2, 10])
def test_constrained_retry_does_not_recompute_its_prompt(group_count, retry_interval):
    model = create_tiny_model(num_hidden_layers=1)
    config = replace(Engine(model, decode_to_empty_text).config, max_batch_tokens=256)
    max_new_tokens = 4
    requests = [
        RetryableRequest(
            ids,
            max_new_tokens,
            has_answer=lambda completion: False,
            fallback_constraint=ANSWER_CONSTRAINT if index % retry_interval == 0 else None,
        )
        for index, ids in enumerate(build_audit_prompts(group_count))
    ]
    baseline_engine = Engine(model, decode_to_empty_text, config)
    complete_requests(baseline_engine, requests)
    engine = Engine(model, decode_to_empty_text, config)
    retry_count = sum(bool(completion.first_attempt_ids) for _, completion in complete_with_retry(engine, requests))
    assert retry_count == len(requests[::retry_interval])
    # A retry with a cached prompt computes the last prompt token and all but the last generated token.
    assert engine.computed_token_count <= 1.02 * (baseline_engine.computed_token_count + retry_count * max_new_tokens)
