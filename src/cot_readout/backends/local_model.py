"""Builds the `ModelSpec` and selects the backend for a `transformers` model that runs in this process."""

from collections.abc import Callable
from contextlib import suppress
from math import inf
from typing import Any

from transformers import GenerationConfig, PreTrainedModel, PreTrainedTokenizerBase

from cot_readout.backends.base import Backend, ModelSpec
from cot_readout.backends.batched_transformers import BatchedTransformersBackend
from cot_readout.backends.plain_transformers import PlainTransformersBackend
from cot_readout.engine.engine import Engine, get_runner_class
from cot_readout.engine.model_runner import ModelRunner
from cot_readout.engine.parity_check import INCOMPATIBILITY_ERRORS, ParityCheck
from cot_readout.engine.random_draws import SAMPLER_NAME
from cot_readout.engine.scheduler_config import get_max_sequence_length
from cot_readout.errors import get_first_line, log_warning
from cot_readout.generation import Decode


def build_model_spec(
    *,
    name: str,
    identity: dict[str, str],
    tokenizer: PreTrainedTokenizerBase,
    model_config: Any,
    generation_config: GenerationConfig | None,
    backend_option: str,
    backend_factory: Callable[[ModelSpec], Backend],
    commit: str | None = None,
) -> ModelSpec:
    """Return a `ModelSpec` with the context length, stop tokens and attention head counts from the model's configs.

    `backend_option` is the value of `--backend`. Attention heads can be ablated only if it is "auto".
    """
    text_config = model_config.get_text_config()
    head_shape = getattr(text_config, "num_hidden_layers", 0), getattr(text_config, "num_attention_heads", 0)
    return ModelSpec(
        name=name,
        identity={**identity, "sampler": SAMPLER_NAME},
        tokenizer=tokenizer,
        context_length=getattr(text_config, "max_position_embeddings", None),
        backend_factory=backend_factory,
        eos_ids=_get_eos_ids(generation_config, text_config),
        commit=commit,
        can_score=True,
        head_shape=head_shape if backend_option == "auto" and all(head_shape) else None,
        can_set_positions=backend_option == "auto" and bool(getattr(text_config, "rope_parameters", None)),
    )


def select_backend(model: PreTrainedModel, decode: Decode, parity_check: ParityCheck) -> Backend:
    """Return the built-in inference engine if its logits match those of `transformers` in `parity_check`.

    Otherwise log a warning, and return the fastest fallback backend that runs `model` correctly.
    """
    runner_class = get_runner_class(model)
    kernel_mismatch = None
    if runner_class.uses_custom_kernels:
        try:
            kernel_mismatch = parity_check.find_mismatch(runner_class)
        except Exception as error:  # Triton and the C compiler that it calls share no error class.
            kernel_mismatch = f"{type(error).__name__}: {get_first_line(error)}"
        if not kernel_mismatch:
            return create_engine(model, decode, runner_class)
        runner_class = ModelRunner
    mismatch = parity_check.find_mismatch(runner_class)
    if not mismatch:
        if kernel_mismatch:
            log_warning(f"The GPU kernels can't run this model: {kernel_mismatch}. Using torch's, which are slower.")
        return create_engine(model, decode, runner_class)
    backend: Backend = PlainTransformersBackend(model, decode)
    with suppress(*INCOMPATIBILITY_ERRORS):
        batched_backend = BatchedTransformersBackend(model, decode)
        if get_max_sequence_length(model) == inf:
            logits = batched_backend.compute_next_token_logits(parity_check.prompts)
            if not parity_check.compare_logits(logits):
                backend = batched_backend
    log_warning(f"The fast engine can't run this model: {mismatch}. Using {backend.name}, which is slower.")
    return backend


def create_engine(model: PreTrainedModel, decode: Decode, runner_class: type[ModelRunner] | None = None) -> Engine:
    """Return the built-in inference engine, which passes requests that it can't run to plain `transformers`."""
    return Engine(model, decode, fallback=PlainTransformersBackend(model, decode).complete, runner_class=runner_class)


def _get_eos_ids(generation_config: GenerationConfig | None, text_config: Any) -> frozenset[int]:
    for config in (generation_config, text_config):
        eos_token_id = getattr(config, "eos_token_id", None)
        if eos_token_id is not None:
            return frozenset([eos_token_id] if isinstance(eos_token_id, int) else eos_token_id)
    return frozenset()
