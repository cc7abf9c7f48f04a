"""Compares `Ablator` with hooks on the plain transformers model."""

from random import Random

import pytest
import torch
from support.engine import decode_to_empty_text
from support.head_hooks import ablate_heads, compute_head_outputs, compute_target_logprob
from support.tiny_models import VOCABULARY_SIZE, create_tiny_model, decode_greedily
from transformers import AutoModelForCausalLM

from cot_readout import ReadoutError
from cot_readout.ablation.ablator import Ablator
from cot_readout.engine.engine import Engine
from cot_readout.experiments.heads.measurer import compute_induction_scores
from cot_readout.generation import Request, Stop

PROMPT_IDS = tuple(range(30, 50))
STOP_IDS = frozenset(range(0, VOCABULARY_SIZE, 5))


def create_ablator(model):
    return Ablator(Engine(model, decode_to_empty_text))


def decode_until_stop(model):
    return decode_greedily(model, PROMPT_IDS, 8, lambda generated_ids: generated_ids[-1] in STOP_IDS)


def decode_with_patching(model, source_ids, heads, step_count):
    generated_ids = []
    for _ in range(step_count):
        replacement = compute_head_outputs(model, [*source_ids, *generated_ids], len(source_ids) - 1)
        with ablate_heads(model, heads, len(PROMPT_IDS) - 1, replacement):
            generated_ids += decode_greedily(model, [*PROMPT_IDS, *generated_ids], 1)
    return generated_ids


@pytest.fixture(scope="module")
def pretrained_model(real_model):
    return AutoModelForCausalLM.from_pretrained(real_model, dtype=torch.float32)


@pytest.fixture(scope="module")
def pretrained_ablator(pretrained_model):
    return create_ablator(pretrained_model)


@pytest.mark.parametrize("start", [0, 29])
def test_pretrained_model_logprobs_match_hooks(pretrained_model, pretrained_ablator, start):
    prompt_ids = tuple(range(100, 130))
    target_ids = (216, 39, 35)
    head_sets = [((0, 8),), ((29, 0),), ((11, 3), (20, 5))]
    logprobs = pretrained_ablator.compute_logprobs(prompt_ids, target_ids, start, head_sets)
    for heads, logprob in zip(head_sets, logprobs, strict=True):
        with ablate_heads(pretrained_model, heads, start):
            expected = compute_target_logprob(pretrained_model, prompt_ids, target_ids)
        assert logprob == pytest.approx(expected, abs=1e-3)


def test_pretrained_model_has_induction_heads_above_layer_zero(pretrained_ablator):
    scores = compute_induction_scores(pretrained_ablator, Random(0).sample(range(1000, 40000), 25))
    assert scores.max() > 0.6
    assert scores.median() < 0.05
    assert scores[0].max() < 0.1  # An induction circuit needs two layers.


@pytest.mark.parametrize("start", [0, 19])
def test_ablated_completions_match_hooks(start):
    model = create_tiny_model("mistral")
    head_sets = [(), ((0, 6),), ((1, 0), (2, 7))]
    completions = create_ablator(model).generate_completions(Request(PROMPT_IDS, 8, Stop(STOP_IDS)), start, head_sets)
    for heads, completion in zip(head_sets, completions, strict=True):
        with ablate_heads(model, heads, start):
            assert list(completion.ids) == decode_until_stop(model)
    assert len({completion.ids for completion in completions}) == 3


def test_ablation_leaves_the_model_unchanged():
    model = create_tiny_model("mistral")
    request = Request(PROMPT_IDS, 8, Stop(STOP_IDS))
    expected_ids = decode_until_stop(model)
    create_ablator(model).generate_completions(request, 0, [((0, 6),), ((1, 0), (2, 7))])
    ((_, completion),) = Engine(model, decode_to_empty_text).complete([request])
    assert list(completion.ids) == expected_ids


def test_patched_completions_match_hooks():
    model = create_tiny_model()
    source_ids = tuple(range(60, 77))
    head_sets = [((0, 6),), ((1, 0), (2, 7)), tuple((2, head) for head in range(8))]
    request = Request(PROMPT_IDS, 4)
    completions = create_ablator(model).generate_completions(request, 19, head_sets, source_ids=source_ids)
    expected = [decode_with_patching(model, source_ids, heads, 4) for heads in head_sets]
    assert [list(completion.ids) for completion in completions] == expected
    assert len({completion.ids for completion in completions}) > 1


def test_ablation_with_no_effect_raises():
    model = create_tiny_model()
    model.model.layers[1].self_attn.v_proj.weight.data.zero_()
    with pytest.raises(ReadoutError, match="never took effect"):
        create_ablator(model).compute_logprobs((5, 6, 7), (8,), 2, [((1, 3),)])
