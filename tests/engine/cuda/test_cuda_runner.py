"""The CUDA path against plain `transformers`. Without a GPU, its kernels run on the CPU in Triton's interpreter."""

import weakref
from dataclasses import replace
from unittest.mock import Mock

import pytest
import torch
from support.engine import (
    KERNEL_DEVICE,
    SMALL_CONFIG,
    build_prompts,
    build_speculative_requests,
    complete_requests,
    decode_to_empty_text,
)
from support.tiny_models import FAMILIES, create_tiny_model, decode_greedily

from cot_readout import ReadoutError
from cot_readout.backends import local_model
from cot_readout.backends.plain_transformers import PlainTransformersBackend
from cot_readout.engine.engine import Engine
from cot_readout.engine.parity_check import ParityCheck
from cot_readout.generation import PrefixConstraint, Request, Sampling

pytest.importorskip("triton")
from cot_readout.engine.cuda import graphs, model_runner, slot_table
from cot_readout.engine.cuda.model_runner import CudaModelRunner

CONFIG = replace(SMALL_CONFIG, max_batch_tokens=40, max_tile_rows=64, max_graph_tokens=8, min_overlap_tokens=2)
# The interpreter is slow, so the models have as few layers and KV heads as cover the family's attention.
ONE_LAYER = {"num_hidden_layers": 1, "num_key_value_heads": 1, "num_attention_heads": 2}
TWO_LAYERS = {**ONE_LAYER, "num_hidden_layers": 2, "layer_types": ["sliding_attention", "full_attention"]}
FAMILY_OPTIONS = {
    **{family: TWO_LAYERS if "layer_types" in options else ONE_LAYER for family, options in FAMILIES.items()},
    "llama": {"num_hidden_layers": 1, "num_attention_heads": 6, "hidden_size": 72},  # Groups of 3 heads of size 12.
    "gpt_oss": {**TWO_LAYERS, "head_dim": 16, "sliding_window": 9, "num_local_experts": 2, "num_experts_per_tok": 1},
}


def create_model(family="llama", **options):
    return create_tiny_model(family, **(options or FAMILY_OPTIONS[family])).to(KERNEL_DEVICE).requires_grad_(False)


def create_engine(model, config=CONFIG):
    return Engine(model, decode_to_empty_text, config, runner_class=CudaModelRunner)


@pytest.mark.parametrize("family", FAMILY_OPTIONS)
def test_tokens_and_logits_equal_plain_transformers(family):
    model = create_model(family)
    assert ParityCheck(model).find_mismatch(CudaModelRunner) is None
    requests, expected = build_speculative_requests(model)
    requests = [replace(request, max_new_tokens=4) for request in requests]
    assert complete_requests(create_engine(model), requests) == [ids[:4] for ids in expected]


def test_mixed_batch_equals_plain_transformers():
    model = create_model(**ONE_LAYER)
    long_prompt, short_prompt = build_prompts()[:2]
    constraint = PrefixConstraint(((5, 6), (5, 7), (8, 9, 9)))
    requests = [
        Request(long_prompt, 3, speculative_ids=(5, 80, 7, 300), score=True),
        Request(long_prompt, 4, speculative_ids=(5, 7), constraint=constraint, sampling=Sampling(1, 1)),
        Request(short_prompt, 3, constraint=PrefixConstraint(((4,), (9,)))),
        *(Request(short_prompt, 4, sampling=Sampling(seed, 0.5, 0.9, 2, token_offset=3)) for seed in range(6)),
    ]
    expected = dict(PlainTransformersBackend(model, decode_to_empty_text).complete(requests))
    completions = dict(create_engine(model).complete(requests))
    assert completions[0].speculative_logprob == pytest.approx(expected[0].speculative_logprob, abs=1e-3)
    assert {index: completion.ids for index, completion in completions.items()} == {
        index: completion.ids for index, completion in expected.items()
    }


def test_sequence_that_exceeds_the_slot_table_and_the_cache_keeps_its_tokens(monkeypatch):
    monkeypatch.setattr(slot_table, "_INITIAL_WIDTH", 7)
    model = create_model(**ONE_LAYER)
    prompt = build_prompts()[1]
    engine = create_engine(model, replace(CONFIG, max_slot_count=2, max_batch_tokens=6))
    assert complete_requests(engine, [Request(prompt, 10)]) == [decode_greedily(model, prompt, 10)]


def test_position_ids_equal_plain_transformers():
    model = create_model(**ONE_LAYER)
    prompt = build_prompts()[1]
    positions = tuple(range(0, 30, 5))
    tensors = torch.tensor([prompt, positions], device=KERNEL_DEVICE)
    logits = model(tensors[:1], position_ids=tensors[1:], attention_mask=torch.ones_like(tensors[:1])).logits
    request = Request(prompt, 1, speculative_ids=(5,), score=True, position_ids=positions)
    ((_, completion),) = create_engine(model).complete([request])
    assert completion.speculative_logprob == pytest.approx(logits[0, -1].log_softmax(-1)[5].item(), abs=1e-3)


@pytest.mark.filterwarnings("ignore::RuntimeWarning")
def test_nan_logits_raise():
    model = create_model(**ONE_LAYER)
    model.model.norm.weight.data[0] = torch.nan
    with pytest.raises(ReadoutError, match="NaN"):
        complete_requests(create_engine(model), [Request((3, 4), 2, sampling=Sampling(0, 1, 0.5))])


def test_model_that_cannot_be_captured_runs_without_graphs_and_frees_its_cache(monkeypatch):
    monkeypatch.setattr(graphs.GraphCapturer, "capture_function", lambda capturer, function: None)
    model = create_model(**ONE_LAYER)
    prompt = build_prompts()[1]
    engine = create_engine(model)
    assert complete_requests(engine, [Request(prompt, 3)]) == [decode_greedily(model, prompt, 3)]
    runner_reference = weakref.ref(engine._retained_cache.runner)
    engine.reset_prefix_cache()
    assert runner_reference() is None


def test_parity_check_detects_a_graph_that_ignores_its_inputs(monkeypatch):
    def capture_constant(capturer, function):
        output = function()
        return lambda: output

    monkeypatch.setattr(graphs.GraphCapturer, "capture_function", capture_constant)
    assert "logits differ" in ParityCheck(create_model(**ONE_LAYER)).find_mismatch(CudaModelRunner)


@pytest.mark.parametrize("broken_function", [None, "compute_paged_attention", "sampling_kernel"])
def test_general_runner_replaces_kernels_that_fail(broken_function, monkeypatch, caplog):
    monkeypatch.setattr(local_model, "get_runner_class", lambda model: CudaModelRunner)
    if broken_function == "compute_paged_attention":
        monkeypatch.setattr(model_runner, broken_function, Mock(side_effect=OSError("no C compiler")))
    elif broken_function:
        monkeypatch.setattr(CudaModelRunner, "draw_tokens", Mock(return_value=torch.zeros(4).long().to(KERNEL_DEVICE)))
    model = create_model(**ONE_LAYER)
    engine = local_model.select_backend(model, decode_to_empty_text, ParityCheck(model))
    assert engine.name.endswith("with Triton kernels") == (broken_function is None)
    assert ("GPU kernels can't run" in caplog.text) == (broken_function is not None)


@pytest.mark.skipif(KERNEL_DEVICE != "cuda", reason="no CUDA device")
def test_function_is_captured_unless_it_synchronizes():
    tensor = torch.ones(1, device="cuda")
    replay = graphs.GraphCapturer(tensor.device).capture_function(lambda: tensor * 2)
    first_output = replay()
    tensor += 1
    assert replay() is first_output
    assert first_output.item() == 4
    assert graphs.GraphCapturer(tensor.device).capture_function(tensor.item) is None
