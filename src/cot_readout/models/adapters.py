"""Merges a saved PEFT adapter into its base model, including any tokens that were added for training."""

from collections.abc import Mapping
from typing import Any

import torch
from torch import Tensor, nn
from transformers import PreTrainedModel

from cot_readout.errors import ReadoutError, build_missing_extra_error
from cot_readout.models.checkpoints import Checkpoint
from cot_readout.models.vocabulary import get_embedding_count

# The names under which PEFT saves tensors of an embedding or output layer, and each tensor's axis of token ids.
_TOKEN_AXES = {
    "weight": 0,
    "base_layer.weight": 0,
    "original_module.weight": 0,
    "token_adapter.base_layer.weight": 0,
    "lora_B.weight": 0,
    "lora_embedding_A": 1,
}


def reject_prompt_learning(peft_model: Any) -> None:
    """Raise `ReadoutError` if the active adapter of `peft_model` uses prompt tuning or prefix tuning."""
    if peft_model.active_peft_config.is_prompt_learning:
        raise ReadoutError(
            "A prompt-tuned or prefix-tuned model can't be audited: it adds virtual tokens to every prompt."
        )


def merge_adapter(model: PreTrainedModel, adapter: Checkpoint) -> PreTrainedModel:
    """Return `model` with `adapter` merged in, and with the vocabulary size that the adapter was trained with.

    Raises:
        ReadoutError: PEFT is not installed, or the adapter uses prompt learning or lacks its added tokens' weights.
    """
    try:
        from peft import PeftConfig, PeftModel, load_peft_weights
    except ImportError:
        raise build_missing_extra_error(f"{adapter.location} is an adapter, and loading it", "train") from None
    base_size = get_embedding_count(model)
    adapter_config = PeftConfig.from_pretrained(adapter.location, revision=adapter.commit)
    saved_size = _find_saved_vocabulary_size(
        model, load_peft_weights(adapter.location, device="cpu", revision=adapter.commit)
    )
    trained_size = saved_size or max(base_size, _find_last_trained_token(adapter_config) + 1)
    if trained_size != base_size:
        model.resize_token_embeddings(trained_size, mean_resizing=False)
        # New rows start as NaN, so that a row that the adapter does not overwrite is detected below.
        for layer in _get_vocabulary_layers(model):
            layer.weight.data[base_size:] = torch.nan

    peft_model = PeftModel.from_pretrained(model, adapter.location, revision=adapter.commit)
    reject_prompt_learning(peft_model)
    _untie_adapted_embeddings(model)
    has_added_tokens = trained_size > base_size
    merged_model: PreTrainedModel = peft_model.merge_and_unload(safe_merge=not has_added_tokens)
    if has_added_tokens and not all(parameter.isfinite().all() for parameter in merged_model.parameters()):
        raise ReadoutError(
            f"The adapter {adapter.location} was trained with {trained_size} tokens and its base model has "
            f"{base_size}, but weights of the added tokens are missing or not finite. Save the adapter with "
            "`save_embedding_layers=True`, or list the input and output embeddings in `modules_to_save`."
        )
    return merged_model


def _untie_adapted_embeddings(model: PreTrainedModel) -> None:
    """Give the output projection a separate weight if it shares the input embedding's and either has an adapter.

    Merging into the shared weight would apply one layer's update to both layers.
    """
    from peft.tuners.tuners_utils import BaseTunerLayer

    layers = _get_vocabulary_layers(model)
    base_layers = [layer.get_base_layer() if isinstance(layer, BaseTunerLayer) else layer for layer in layers]
    if len(layers) == 2 and base_layers != layers and base_layers[0].weight is base_layers[1].weight:
        shared_weight = base_layers[1].get_parameter("weight")
        base_layers[1].weight = nn.Parameter(shared_weight.detach().clone(), requires_grad=False)
        model.config.tie_word_embeddings = False


def _get_vocabulary_layers(model: PreTrainedModel) -> list[Any]:
    """Return the layers whose weight has one row per token: the input embedding and the output projection."""
    return [layer for layer in (model.get_input_embeddings(), model.get_output_embeddings()) if layer is not None]


def _find_saved_vocabulary_size(model: PreTrainedModel, adapter_tensors: Mapping[str, Tensor]) -> int | None:
    """Return the token count of the embedding or output weights in `adapter_tensors`, or None if there are none."""
    layers = _get_vocabulary_layers(model)
    layer_names = [name for name, module in model.named_modules() if module in layers]
    for key, tensor in adapter_tensors.items():
        for layer_name in layer_names:
            suffix = f".{key}".partition(f".{layer_name}.")[2]
            if suffix in _TOKEN_AXES:
                return tensor.shape[_TOKEN_AXES[suffix]]
    return None


def _find_last_trained_token(adapter_config: Any) -> int:
    """Return the largest token id whose embedding the adapter trains individually, or -1 if there is none."""
    indices = getattr(adapter_config, "trainable_token_indices", None) or getattr(adapter_config, "token_indices", [])
    index_lists = indices.values() if isinstance(indices, dict) else [indices]
    return max((int(index) for index_list in index_lists for index in index_list), default=-1)
