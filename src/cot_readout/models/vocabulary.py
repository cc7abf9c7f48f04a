"""Checks that a model has an embedding for every token that its tokenizer can put in a prompt."""

from typing import Any

from torch import Tensor, nn
from transformers import PreTrainedModel, PreTrainedTokenizerBase

from cot_readout.errors import ReadoutError


def get_embedding_count(model: Any) -> int:
    """Return the number of token ids that the input embedding of `model` accepts."""
    return int(model.get_input_embeddings().weight.shape[0])


def require_token_embeddings(model: PreTrainedModel, tokenizer: PreTrainedTokenizerBase) -> None:
    """Raise `ReadoutError` if `tokenizer` has an ordinary token that `model` has no embedding for.

    Many working models lack the embedding of an unused special token, such as a padding or image token. For those,
    this adds a hook to `model` that raises the error only if a prompt contains the token.
    """
    embedding_count = get_embedding_count(model)
    missing_tokens = {index: token for token, index in tokenizer.get_vocab().items() if index >= embedding_count}
    if not missing_tokens:
        return

    def build_error(token_id: int) -> ReadoutError:
        return ReadoutError(
            f"The tokenizer's token {missing_tokens.get(token_id)!r} has id {token_id}, but the model has only "
            f"{embedding_count} embeddings. Use the tokenizer that the model was trained with. If tokens were added, "
            "call `resize_token_embeddings` before training, and save an adapter with `save_embedding_layers=True`."
        )

    def check_token_ids(module: nn.Module, inputs: tuple[Tensor, ...]) -> None:
        if inputs and (largest_id := int(inputs[0].max())) >= embedding_count:
            raise build_error(largest_id)

    special_ids = {index for index, token in tokenizer.added_tokens_decoder.items() if token.special}
    if ordinary_ids := missing_tokens.keys() - special_ids:
        raise build_error(min(ordinary_ids))
    model.get_input_embeddings().register_forward_pre_hook(check_token_ids)
