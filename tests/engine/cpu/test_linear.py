import platform

import pytest
import torch
from support.engine import build_prompts, complete_requests, load_backend
from support.tiny_models import create_tiny_model, decode_greedily, save_checkpoint
from transformers import AutoModelForCausalLM

from cot_readout.engine.cpu.linear import PackedLinear
from cot_readout.generation import Request

pytestmark = pytest.mark.skipif(platform.machine() not in ("x86_64", "AMD64"), reason="weights are packed only on x86")


@pytest.mark.parametrize("saved_dtype", [torch.bfloat16, torch.float32])
def test_long_decoding_packs_fp16_weights_only_if_exact(saved_dtype, tmp_path):
    engine = load_backend(save_checkpoint(tmp_path, create_tiny_model("qwen2").to(saved_dtype)))
    reference_model = AutoModelForCausalLM.from_pretrained(tmp_path, dtype=torch.float32)
    prompts = build_prompts()[:3]
    expected = [decode_greedily(reference_model, ids, 40) for ids in prompts]
    assert complete_requests(engine, [Request(ids, 40) for ids in prompts]) == expected
    layers = [module for module in engine.model.modules() if isinstance(module, PackedLinear)]
    assert {layer.fp16_weight is not None for layer in layers} == {saved_dtype == torch.bfloat16}


@pytest.mark.parametrize("capability", ["AVX2", "AVX512"])
def test_private_torch_linear_operators_match_nn_linear(capability, monkeypatch):
    """The engine silently skips a private operator that fails, so only this test detects that torch changed one."""
    monkeypatch.setattr(torch.backends.cpu, "get_cpu_capability", lambda: capability)
    linear = torch.nn.Linear(32, 16).bfloat16().float().requires_grad_(False)
    packed_linear = PackedLinear(linear, pack=True)
    assert (packed_linear.fp16_weight is not None) == (capability == "AVX2")
    assert (packed_linear.onednn_weight is not None) == (capability == "AVX512")
    inputs = torch.randn(1, 3, 32, requires_grad=True)
    torch.testing.assert_close(packed_linear(inputs), linear(inputs))
    expected_gradient = torch.autograd.grad(linear(inputs).sin().sum(), inputs)
    torch.testing.assert_close(torch.autograd.grad(packed_linear(inputs).sin().sum(), inputs), expected_gradient)
