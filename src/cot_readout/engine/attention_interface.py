"""The attention function through which unmodified `transformers` models read the engine's prefix-sharing KV cache."""

from abc import ABC, abstractmethod
from contextvars import ContextVar
from typing import Any

import torch
from torch import Tensor
from transformers import AttentionInterface

from cot_readout.engine.attention_scores import ScoreParameters
from cot_readout.engine.kv_cache import KVCache

# The name of the engine's attention function in `transformers`, which builds no attention mask for a custom name.
ATTENTION_IMPLEMENTATION = "prefix_tree"


class UnsupportedAttentionError(Exception):
    """The model needs an attention feature that the engine lacks."""


class ForwardContext(ABC):
    """The state of one forward pass. A subclass computes attention over the KV cache for one kind of device.

    Attributes:
        cache: The KV cache.
        slot_indices: [tokens], the KV cache slot of each row of the batch.
        sliding_windows: The window size of each attention layer that has run so far.
    """

    def __init__(self, cache: KVCache, slot_indices: Tensor) -> None:
        self.cache = cache
        self.slot_indices = slot_indices
        self.sliding_windows: list[int | None] = []

    def run_layer(
        self, query: Tensor, key: Tensor, value: Tensor, sliding_window: int | None, parameters: ScoreParameters
    ) -> Tensor:
        """Write the next layer's `key` and `value` [kv_heads, tokens, dim] to the KV cache, and attend to the cache."""
        layer_index = len(self.sliding_windows)
        cached_keys = self.cache.write_entries(layer_index, "keys", self.slot_indices, key)
        cached_values = self.cache.write_entries(layer_index, "values", self.slot_indices, value)
        self.sliding_windows.append(sliding_window)
        return self.compute_attention(query, cached_keys, cached_values, sliding_window, parameters)

    @abstractmethod
    def compute_attention(
        self, query: Tensor, keys: Tensor, values: Tensor, sliding_window: int | None, parameters: ScoreParameters
    ) -> Tensor:
        """Attend from each row of `query` [tokens, heads, dim] to the cached tokens of its own sequence.

        `keys` and `values` are [kv_heads, capacity, dim]. The result is contiguous, and is [tokens, heads, value_dim].
        """


FORWARD_CONTEXT = ContextVar[ForwardContext]("forward_context")


def forward_attention(
    module: torch.nn.Module,
    query: Tensor,
    key: Tensor,
    value: Tensor,
    attention_mask: Tensor | None,
    scaling: float | None = None,
    sliding_window: int | None = None,
    softcap: float | None = None,
    s_aux: Tensor | None = None,
    is_packed_batch: bool = False,
    **kwargs: Any,
) -> tuple[Tensor, None]:
    """Run one attention layer in the current `FORWARD_CONTEXT`.

    The signature is that of `transformers.AttentionInterface`. `query` is [1, heads, tokens, dim], `key` and `value`
    are [1, kv_heads, tokens, dim], and `s_aux` holds the attention sinks.

    Returns:
        The output [1, tokens, heads, dim], and None for the attention weights.

    Raises:
        UnsupportedAttentionError: If the model passes a mask or a position bias, or drops `is_packed_batch`.
    """
    if not is_packed_batch or attention_mask is not None:
        raise UnsupportedAttentionError(
            "the model builds its own attention masks or does not pass keyword arguments to its attention function"
        )
    if kwargs.get("position_bias") is not None:
        raise UnsupportedAttentionError("the model adds position biases to its attention scores")
    scale = query.shape[3] ** -0.5 if scaling is None else scaling
    run_layer = _attention_operator if torch.compiler.is_compiling() else _run_layer
    return run_layer(query[0].transpose(0, 1), key[0], value[0], sliding_window, scale, softcap, s_aux)[None], None


def _run_layer(
    query: Tensor,
    key: Tensor,
    value: Tensor,
    sliding_window: int | None,
    scale: float,
    softcap: float | None,
    sinks: Tensor | None,
) -> Tensor:
    return FORWARD_CONTEXT.get().run_layer(query, key, value, sliding_window, ScoreParameters(scale, softcap, sinks))


# A custom operator is opaque to `torch.compile`, so one compiled graph serves every layer and batch.
_attention_operator = torch.library.custom_op("cot_readout::attention", _run_layer, mutates_args=())
_attention_operator.register_fake(lambda query, _key, value, *_: query.new_empty(*query.shape[:2], value.shape[2]))
AttentionInterface.register(ATTENTION_IMPLEMENTATION, forward_attention)
