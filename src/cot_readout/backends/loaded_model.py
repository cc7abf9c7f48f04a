"""Builds the `ModelSpec` for a model object that the caller has already loaded, without modifying that object."""

import hashlib
from typing import Any

import torch
from transformers import PreTrainedModel, PreTrainedTokenizerBase

from cot_readout.backends.base import Backend, ModelSpec
from cot_readout.backends.local_model import build_model_spec, select_backend
from cot_readout.backends.plain_transformers import PlainTransformersBackend
from cot_readout.engine.parity_check import ParityCheck
from cot_readout.errors import ReadoutError
from cot_readout.models.adapters import reject_prompt_learning
from cot_readout.models.fingerprints import Fingerprint, compute_fingerprint
from cot_readout.models.isolation import copy_for_inference, reject_training_mode_calls
from cot_readout.models.vocabulary import require_token_embeddings

# An in-memory model's hash includes its logits for `_PROBE_TEXT`. Changing the text stops stored runs from resuming.
_PROBE_TEXT = "She has 3 * 12 = 36 pens.\n#### 36"


def describe_loaded_model(model: Any, tokenizer: Any, backend_option: str) -> ModelSpec:
    """Return the `ModelSpec` (name, weights hash, tokenizer, backend factory) of an in-memory model.

    Args:
        model: A `transformers` causal language model, or a PEFT wrapper of one.
        tokenizer: The model's tokenizer.
        backend_option: The value of `--backend`: "auto" or "plain".

    Raises:
        ReadoutError: `model` is unsupported or has weights that are not in memory, or `tokenizer` is None or
            has tokens that `model` has no embedding for.
    """
    if hasattr(model, "get_base_model"):  # PEFT injects its adapter layers into the base model that it wraps.
        reject_prompt_learning(model)
        model = model.get_base_model()
    if not isinstance(model, PreTrainedModel) or not model.can_generate():
        raise ReadoutError(
            f"`model` must be a Hub id, a directory or a causal language model, not {type(model).__name__}."
        )
    if tokenizer is None:
        raise ReadoutError("A loaded model needs its tokenizer. Pass `tokenizer=`.")

    def load_backend(spec: ModelSpec) -> Backend:
        model_copy = _copy_model(model, tokenizer)
        if backend_option == "plain":
            return PlainTransformersBackend(model_copy, spec.decode)
        return select_backend(model_copy, spec.decode, ParityCheck(model_copy))

    fingerprint = _compute_model_fingerprint(model, tokenizer)
    return build_model_spec(
        name=model.name_or_path or type(model).__name__,
        identity={**fingerprint._asdict(), "dtype": str(model.dtype).removeprefix("torch.")},
        tokenizer=tokenizer,
        model_config=model.config,
        generation_config=model.generation_config,
        backend_option=backend_option,
        backend_factory=load_backend,
    )


def _copy_model(model: PreTrainedModel, tokenizer: PreTrainedTokenizerBase) -> PreTrainedModel:
    model_copy = copy_for_inference(model)
    require_token_embeddings(model_copy, tokenizer)
    return model_copy


def _compute_model_fingerprint(model: PreTrainedModel, tokenizer: PreTrainedTokenizerBase) -> Fingerprint:
    tensors = model.state_dict()
    for name, tensor in tensors.items():
        if tensor.is_meta:
            raise ReadoutError(f"The model's tensor {name} is not in memory. Load all its weights onto a device.")
    # Hash some logits too: a hook, or a switched or rescaled adapter, changes the outputs without changing a tensor.
    probe_ids = torch.as_tensor(tokenizer.encode(_PROBE_TEXT, return_tensors="pt"), device=model.device)
    model_copy = _copy_model(model, tokenizer)
    with torch.inference_mode(), reject_training_mode_calls(model):
        logits = model_copy(probe_ids, use_cache=False).logits
    logits_hash = hashlib.sha256(logits.float().cpu().numpy().tobytes()).hexdigest()
    vocabulary = sorted(tokenizer.get_vocab().items())
    metadata = [model.config.to_json_string(), vocabulary, tokenizer.chat_template, logits_hash]
    return compute_fingerprint(tensors.items(), metadata)
