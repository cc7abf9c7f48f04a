"""Fused layers: the same tokens as unfused ones, and no failure or wrong result if the compiler is broken."""

import copy
import shutil
from dataclasses import replace
from functools import partial

import pytest
import torch
from support.engine import (
    KERNEL_DEVICE,
    LARGE_CONFIG,
    build_speculative_requests,
    complete_requests,
    decode_to_empty_text,
)
from support.tiny_models import create_tiny_model

from cot_readout.engine.cpu.linear import pack_linear_layers
from cot_readout.engine.engine import Engine

CONFIG = replace(LARGE_CONFIG, max_batch_tokens=70, min_fusion_tokens=50, max_graph_tokens=16, max_tile_rows=64)


@pytest.fixture(autouse=True)
def reset_compiled_code():
    torch.compiler.reset()


def assert_tokens_equal_plain_transformers(config=CONFIG):
    model = create_tiny_model().to(KERNEL_DEVICE).requires_grad_(False)
    requests, expected = build_speculative_requests(model)
    model = copy.deepcopy(model)
    pack_linear_layers(model)
    assert complete_requests(Engine(model, decode_to_empty_text, config), requests) == expected
    assert not any("forward" in vars(layer) for layer in model.model.layers)


def use_compiler_backend(monkeypatch, backend):
    monkeypatch.setattr(torch, "compile", partial(torch.compile, backend=backend))


def test_layers_share_their_compiled_graphs(monkeypatch, caplog):
    graphs = []

    def record_graph(graph, inputs):
        graphs.append(graph)
        return graph.forward

    use_compiler_backend(monkeypatch, record_graph)
    assert_tokens_equal_plain_transformers(replace(CONFIG, min_fusion_tokens=10_000))
    assert not graphs
    assert_tokens_equal_plain_transformers()
    assert 1 <= len(graphs) <= 2  # A batch of one token has its own graph.
    assert "cot_readout.attention" in graphs[0].code
    assert "fused layers" not in caplog.text


@pytest.mark.skipif(not shutil.which("g++"), reason="no C++ compiler")
def test_fused_layers_give_the_same_tokens(caplog):
    assert_tokens_equal_plain_transformers()
    assert "fused layers" not in caplog.text


def test_missing_compiler_only_warns(monkeypatch, caplog, tmp_path):
    monkeypatch.setenv("TORCHINDUCTOR_CACHE_DIR", str(tmp_path))
    monkeypatch.setattr("torch._inductor.config.cpp.cxx", (str(tmp_path / "missing"),))
    assert_tokens_equal_plain_transformers()
    assert caplog.text.count("torch.compile failed") == (KERNEL_DEVICE == "cpu")


@pytest.mark.parametrize("out_of_memory_count", [0, 1])
def test_miscompiled_layer_is_not_used(out_of_memory_count, monkeypatch, caplog):
    errors = [torch.OutOfMemoryError()] * out_of_memory_count

    def run_negated(graph, *arguments):
        if errors:
            raise errors.pop()
        return [-graph(*arguments)[0]]

    use_compiler_backend(monkeypatch, lambda graph, inputs: partial(run_negated, graph))
    assert_tokens_equal_plain_transformers()
    assert caplog.text.count("logits differ") == 1
