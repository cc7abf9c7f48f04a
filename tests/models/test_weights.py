"""Loading a checkpoint's weights."""

import os

import pytest
import torch
from safetensors.torch import load_file, save_file
from support.engine import build_prompts, complete_requests, load_backend
from support.tiny_models import create_tiny_model, decode_greedily, save_checkpoint
from transformers import AutoModelForCausalLM

from cot_readout import ReadoutError
from cot_readout.backends.local_checkpoint import describe_checkpoint
from cot_readout.config import ModelConfig
from cot_readout.generation import Request


def save_fp8_checkpoint(directory):
    model = create_tiny_model()
    model.config.quantization_config = {"quant_method": "fp8", "weight_block_size": [16, 16]}
    weights_path = save_checkpoint(directory, model) / "model.safetensors"
    weights = load_file(weights_path)
    for name in [name for name in weights if name.endswith("_proj.weight")]:
        weights[f"{name}_scale_inv"] = torch.full([size // 16 for size in weights[name].shape], 0.5)
        weights[name] = (2 * weights[name]).to(torch.float8_e4m3fn)
    save_file({name: tensor.clone() for name, tensor in weights.items()}, weights_path)


def test_checkpoint_overwritten_before_loading_is_rejected(tmp_path):
    save_checkpoint(tmp_path, create_tiny_model())
    spec = describe_checkpoint(str(tmp_path), ModelConfig(device="cpu"))
    save_checkpoint(tmp_path, create_tiny_model(seed=1))
    with pytest.raises(ReadoutError, match="changed while it was loading"):
        spec.load_backend()


@pytest.mark.parametrize("dtype", ["bfloat16", "float32"])
def test_overwriting_the_file_does_not_change_loaded_weights(tmp_path, dtype):
    directory = save_checkpoint(tmp_path, create_tiny_model().to(getattr(torch, dtype)))
    model = load_backend(directory, dtype=dtype, backend="plain").model
    expected = {name: tensor.clone() for name, tensor in model.state_dict().items()}
    with (directory / "model.safetensors").open("r+b") as file:
        file.seek(-50_000, os.SEEK_END)
        file.write(bytes(50_000))
    torch.testing.assert_close(model.state_dict(), expected, rtol=0, atol=0)


def test_quantized_checkpoint_matches_transformers(tmp_path):
    save_fp8_checkpoint(tmp_path)
    prompt_ids = build_prompts()[0]
    reference_model = AutoModelForCausalLM.from_pretrained(tmp_path, dtype=torch.float32, device_map="cpu")
    expected_ids = decode_greedily(reference_model, prompt_ids, 6)
    assert complete_requests(load_backend(tmp_path), [Request(prompt_ids, 6)]) == [expected_ids]
