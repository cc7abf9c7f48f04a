"""Builds the `ModelSpec` for a checkpoint that runs locally, and validates the options before the weights load."""

from collections.abc import Callable
from contextlib import suppress
from typing import Any

import torch
from transformers import AutoConfig, GenerationConfig, PreTrainedModel

from cot_readout.backends.base import Backend, ModelSpec
from cot_readout.backends.local_model import build_model_spec, create_engine, select_backend
from cot_readout.backends.plain_transformers import PlainTransformersBackend
from cot_readout.config import ModelConfig
from cot_readout.engine.cpu.linear import has_bfloat16, pack_linear_layers
from cot_readout.engine.engine import Engine
from cot_readout.engine.parity_check import ParityCheck
from cot_readout.errors import ReadoutError
from cot_readout.generation import Decode
from cot_readout.models.checkpoints import Checkpoint, find_checkpoint, translate_load_errors
from cot_readout.models.devices import MIXED_PRECISION, choose_device, choose_dtype, get_usable_devices
from cot_readout.models.vocabulary import require_token_embeddings
from cot_readout.models.weights import load_weights

# The smallest model hidden size at which bfloat16 matrix multiplications noticeably speed up inference.
_MIN_MIXED_PRECISION_HIDDEN_SIZE = 512


def describe_checkpoint(name: str, config: ModelConfig) -> ModelSpec:
    """Return the `ModelSpec` of the checkpoint `name`, a Hub id or a directory, without loading its weights.

    Raises:
        ReadoutError: The checkpoint can't be found or read, or `config.device` or `config.dtype` is unavailable.
    """
    # The nested functions are pickled for Ray workers. They capture single options, as `config` may hold a dataset.
    device_option = config.device
    backend_option = config.backend

    dtype = choose_dtype(config.dtype, choose_device(device_option))
    checkpoint = find_checkpoint(name, config.revision, config.trust_remote_code)
    full_model = checkpoint.full_model
    with translate_load_errors(name):
        model_config = AutoConfig.from_pretrained(full_model.location, **full_model.load_options)
    tokenizer = checkpoint.load_tokenizer()
    is_mixed_precision = _should_use_mixed_precision(model_config, config)

    def load_model() -> PreTrainedModel:
        with translate_load_errors(name):
            # The devices are resolved at load time, because a Ray worker's devices differ from the driver's.
            model = load_weights(checkpoint, model_config, get_usable_devices(device_option), dtype)
        require_token_embeddings(model, tokenizer)
        return model

    def load_backend(spec: ModelSpec) -> Backend:
        if backend_option == "plain":
            return PlainTransformersBackend(load_model(), spec.decode)
        return _load_fastest_backend(load_model, spec.decode, is_mixed_precision)

    dtype_name = MIXED_PRECISION if is_mixed_precision else str(dtype).removeprefix("torch.")
    return build_model_spec(
        name=checkpoint.location,
        identity={**checkpoint.identity, "dtype": dtype_name},
        tokenizer=tokenizer,
        model_config=model_config,
        generation_config=_load_generation_config(full_model),
        backend_option=backend_option,
        backend_factory=load_backend,
        commit=checkpoint.commit,
    )


def _should_use_mixed_precision(model_config: Any, config: ModelConfig) -> bool:
    """Return whether to multiply matrices in bfloat16 (`--dtype mixed`). Raise if that is requested but unsupported."""
    is_engine_on_cpu = choose_device(config.device).type == "cpu" and config.backend == "auto"
    if config.dtype == MIXED_PRECISION:
        if not (is_engine_on_cpu and has_bfloat16()):
            raise ReadoutError(
                "`--dtype mixed` needs the fast engine on a CPU with bfloat16 instructions. Use `--dtype float32`."
            )
        return True
    if config.dtype not in (None, "auto") or not is_engine_on_cpu or config.ray:
        return False
    hidden_size = getattr(model_config.get_text_config(), "hidden_size", 0)
    return hidden_size >= _MIN_MIXED_PRECISION_HIDDEN_SIZE and model_config.dtype == torch.bfloat16 and has_bfloat16()


def _load_generation_config(checkpoint: Checkpoint) -> GenerationConfig | None:
    with suppress(OSError):  # Many checkpoints have no generation_config.json.
        return GenerationConfig.from_pretrained(checkpoint.location, revision=checkpoint.commit or "main")
    return None


def _load_fastest_backend(
    load_model: Callable[[], PreTrainedModel], decode: Decode, is_mixed_precision: bool
) -> Backend:
    """Return the fastest backend whose logits match those of plain `transformers`.

    For the built-in engine, linear layer weights are packed into a faster CPU layout, unless the logits then differ.
    """
    model = load_model()
    parity_check = ParityCheck(model)
    backend = select_backend(model, decode, parity_check)
    if not isinstance(backend, Engine) or model.device.type != "cpu":
        return backend
    pack_linear_layers(model, is_mixed_precision)
    if not parity_check.find_mismatch():
        return create_engine(model, decode)
    # The faster linear layers failed the logit check against `transformers` and can't be reverted, so reload the model.
    del backend, parity_check, model
    return create_engine(load_model(), decode)
