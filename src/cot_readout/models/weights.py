"""Loads a checkpoint's weights, with a peak memory use close to the size of the weights."""

import json
from contextlib import suppress
from pathlib import Path
from typing import Any

import torch
from safetensors import safe_open
from transformers import (
    MODEL_FOR_CAUSAL_LM_MAPPING,
    MODEL_FOR_IMAGE_TEXT_TO_TEXT_MAPPING,
    AutoModelForCausalLM,
    AutoModelForImageTextToText,
    PreTrainedModel,
)
from transformers.utils.hub import cached_file

from cot_readout.errors import ReadoutError
from cot_readout.models.adapters import merge_adapter
from cot_readout.models.checkpoints import Checkpoint
from cot_readout.models.devices import get_free_memory

# The largest fraction of one GPU's free memory that weights may fill. Larger models are split across GPUs, to leave
# memory for the KV cache.
_MAX_GPU_MEMORY_FRACTION = 0.8


def load_weights(
    checkpoint: Checkpoint, model_config: Any, devices: list[torch.device], dtype: torch.dtype
) -> PreTrainedModel:
    """Load `checkpoint` for inference. An adapter is merged into its base model.

    Args:
        checkpoint: The model or adapter to load.
        model_config: The `transformers` configuration of `checkpoint.full_model`.
        devices: The devices that the model may use. Only the first is used if the weights fit on it.
        dtype: The dtype of the loaded weights.

    Raises:
        ReadoutError: The model is unsupported, incomplete or too large, or its files changed while it was loading.
    """
    model = _load_full_model(checkpoint.full_model, model_config, devices, dtype)
    if checkpoint.full_model.commit is None and devices[0].type == "cpu" and dtype != torch.float32:
        # Copy the parameters, which may be memory-mapped from a file that a trainer is about to overwrite.
        for parameter in model.parameters():
            parameter.data = parameter.data.clone()
    if checkpoint.base:
        model = merge_adapter(model, checkpoint)
    checkpoint.require_unchanged()
    model.eval().requires_grad_(False)
    return model


def _load_full_model(
    checkpoint: Checkpoint, model_config: Any, devices: list[torch.device], dtype: torch.dtype
) -> PreTrainedModel:
    name = checkpoint.location
    if model_config.is_encoder_decoder:
        raise ReadoutError(f"{name} is an encoder-decoder model. Pass a causal language model.")
    is_quantized = hasattr(model_config, "quantization_config")
    auto_class = _select_auto_class(model_config)
    with torch.device("meta"):
        meta_model = auto_class.from_config(model_config, trust_remote_code=checkpoint.trust_remote_code)

    required_bytes = meta_model.num_parameters() * dtype.itemsize
    free_bytes = {device: get_free_memory(device) for device in devices}
    if not is_quantized:
        _require_free_memory(name, required_bytes, free_bytes, dtype)

    # By default, transformers downloads and runs kernels from the Hub, so results would depend on the download.
    options: dict[str, Any] = {"dtype": dtype, "output_loading_info": True, "use_kernels": False}
    if len(devices) > 1 and required_bytes > _MAX_GPU_MEMORY_FRACTION * free_bytes[devices[0]]:
        options["device_map"] = "auto"
        options["max_memory"] = {device.index: byte_count for device, byte_count in free_bytes.items()}
    elif is_quantized or devices[0].type == "cuda":
        options["device_map"] = devices[0]

    if dtype == torch.float32 and "device_map" not in options and (paths := _find_safetensors_files(checkpoint)):
        model, loading_info = type(meta_model).from_pretrained(
            None, config=meta_model.config, state_dict=_read_float32_state_dict(paths), **options
        )
    else:
        model, loading_info = auto_class.from_pretrained(name, **checkpoint.load_options, **options)
    if missing_keys := sorted(loading_info["missing_keys"]):
        raise ReadoutError(
            f"{name} lacks {len(missing_keys)} of the tensors of a {type(model).__name__}, such as {missing_keys[0]}. "
            "Their values would be random. Pass a complete causal language model."
        )
    loaded_model: PreTrainedModel = model if "device_map" in options else model.to(devices[0])
    return loaded_model


def _select_auto_class(model_config: Any) -> Any:
    """Return the `Auto` class that loads the model. A multimodal model is loaded whole, and runs on text only."""
    config_class = type(model_config)
    if config_class not in MODEL_FOR_CAUSAL_LM_MAPPING and config_class in MODEL_FOR_IMAGE_TEXT_TO_TEXT_MAPPING:
        return AutoModelForImageTextToText
    return AutoModelForCausalLM


def _require_free_memory(
    name: str, required_bytes: int, free_bytes: dict[torch.device, int], dtype: torch.dtype
) -> None:
    total_free_bytes = sum(free_bytes.values())
    if required_bytes > total_free_bytes:
        device_names = " and ".join(map(str, free_bytes))
        dtype_advice = "`--dtype bfloat16`, which halves the size, " if dtype == torch.float32 else ""
        raise ReadoutError(
            f"{name} needs {required_bytes / 1e9:.1f} GB for its weights, but {device_names} has "
            f"{total_free_bytes / 1e9:.1f} GB free. Try {dtype_advice}a smaller model or a larger machine."
        )


def _find_safetensors_files(checkpoint: Checkpoint) -> list[str]:
    """Return the local paths of the checkpoint's safetensors shards, or an empty list if it uses another format."""

    def fetch_file(file_name: str) -> str:
        return str(cached_file(checkpoint.location, file_name, revision=checkpoint.commit))

    with suppress(OSError):
        return [fetch_file("model.safetensors")]
    try:
        shard_index = json.loads(Path(fetch_file("model.safetensors.index.json")).read_text())
    except OSError:
        return []
    return [fetch_file(shard) for shard in sorted(set(shard_index["weight_map"].values()))]


def _read_float32_state_dict(paths: list[str]) -> dict[str, torch.Tensor]:
    """Read safetensors files, converting floating-point tensors to float32.

    The file is reopened for every tensor, so only one tensor is memory-mapped at a time. `from_pretrained` would keep
    whole files mapped in addition to their converted copy.
    """
    state_dict = {}
    for path in paths:
        with safe_open(path, "pt") as file:
            keys = file.keys()
        for key in keys:
            with safe_open(path, "pt") as file:
                tensor = file.get_tensor(key)
                state_dict[key] = tensor.to(torch.float32 if tensor.is_floating_point() else tensor.dtype, copy=True)
    return state_dict
