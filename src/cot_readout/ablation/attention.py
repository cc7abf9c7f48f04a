"""Attention that can ablate different heads in each batch row, while all rows share one prefix KV cache."""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

import torch
from torch import Tensor
from transformers import AttentionInterface

from cot_readout.engine.attention_scores import apply_softcap, softmax_with_sinks

ATTENTION_IMPLEMENTATION = "gated_heads"

# A KV cache: keys and values by layer index, both of shape [batch rows, key heads, tokens, head size].
type LayerCaches = dict[int, tuple[Tensor, Tensor]]
# A callback that receives a layer's index, its attention weights and its heads' outputs before ablation.
type AttentionHook = Callable[[int, Tensor, Tensor], None]


@dataclass
class VariantBatch:
    """The KV caches and ablation masks of a batch in which each row (variant) ablates a different set of heads.

    The model passes it on to `compute_gated_attention` in every forward call.

    Attributes:
        prefix_cache: The keys and values that all variants share.
        gates: By layer index, [variants, heads]: 1 keeps a head's output, and 0 replaces it.
        replacement: The output of an ablated head, as [layers, tokens or 1, heads, head size]. None means zero.
        hook: Called once per layer in every forward call.
        suffix_cache: The keys and values of every variant after the shared prefix.
        layer_index: The layer that the next attention call belongs to.
        has_changed_output: Whether any gate has changed a head's output so far.
    """

    prefix_cache: LayerCaches = field(default_factory=dict)
    gates: dict[int, Tensor] = field(default_factory=dict)
    replacement: Tensor | None = None
    hook: AttentionHook | None = None
    suffix_cache: LayerCaches = field(default_factory=dict)
    layer_index: int = 0
    has_changed_output: bool = False

    @property
    def cached_token_count(self) -> int:
        """The number of tokens in the KV cache: the prefix that all batch rows share, plus each row's own suffix."""
        return _count_cached_tokens(self.prefix_cache) + _count_cached_tokens(self.suffix_cache)

    def select_rows(self, row_indices: list[int]) -> None:
        """Keep the ablation masks and KV cache of only the batch rows in `row_indices`."""
        self.gates = {layer: gate[row_indices] for layer, gate in self.gates.items()}
        self.suffix_cache = {
            layer: (key[row_indices], value[row_indices]) for layer, (key, value) in self.suffix_cache.items()
        }

    def apply_gate(self, layer: int, output: Tensor) -> Tensor:
        """Replace the outputs of the ablated heads of `layer`. `output` is [batch rows, tokens, heads, head size]."""
        if layer not in self.gates:
            return output
        gate = self.gates[layer][:, None, :, None].to(output.dtype)
        gated_output = output * gate
        if self.replacement is not None:
            gated_output = gated_output + self.replacement[layer] * (1 - gate)
        self.has_changed_output = self.has_changed_output or not torch.equal(gated_output, output)
        return gated_output


def _count_cached_tokens(caches: LayerCaches) -> int:
    if not caches:
        return 0
    key, _ = caches[0]
    return key.shape[2]


def compute_gated_attention(
    module: torch.nn.Module,
    query: Tensor,
    key: Tensor,
    value: Tensor,
    attention_mask: None,
    batch: VariantBatch,
    scaling: float | None = None,
    sliding_window: int | None = None,
    softcap: float | None = None,
    s_aux: Tensor | None = None,
    **unused_options: Any,
) -> tuple[Tensor, None]:
    """Compute one layer's causal attention and ablate its masked heads, as a `transformers` attention function.

    `query` is [variants, heads, tokens, head size], and the output is [variants, tokens, heads, head size]. `s_aux`
    holds the attention sink logits of models that have them.
    """
    layer = batch.layer_index
    batch.layer_index += 1
    if layer in batch.suffix_cache:
        cached_key, cached_value = batch.suffix_cache[layer]
        key = torch.cat([cached_key, key], dim=2)
        value = torch.cat([cached_value, value], dim=2)
    batch.suffix_cache[layer] = key, value
    is_plain = softcap is None and s_aux is None and key.shape[2] <= (sliding_window or key.shape[2])
    if is_plain and not batch.prefix_cache and not batch.hook:
        return batch.apply_gate(layer, _compute_fused_attention(query, key, value, scaling)).contiguous(), None
    prefix_key, prefix_value = batch.prefix_cache.get(layer) or (key[:1, :, :0], value[:1, :, :0])
    variant_count, head_count, token_count, head_size = query.shape

    # Grouped-query attention: query heads that share a key head are stacked along the token dimension.
    # The prefix keys are broadcast over all batch rows.
    scale = head_size**-0.5 if scaling is None else scaling
    grouped_query = (query * scale).reshape(variant_count, key.shape[1], -1, head_size)
    prefix_scores = torch.einsum("vhqs,hks->vhqk", grouped_query, prefix_key[0])
    scores = apply_softcap(torch.cat([prefix_scores, grouped_query @ key.mT], dim=-1), softcap)

    positions = torch.arange(scores.shape[-1], device=query.device)
    distance = positions[-token_count:, None] - positions
    is_masked = distance < 0
    if sliding_window:
        is_masked |= distance >= sliding_window
    scores = scores.view(variant_count, head_count, token_count, -1).add_(torch.where(is_masked, -torch.inf, 0.0))
    weights = softmax_with_sinks(scores, None if s_aux is None else s_aux[:, None]).to(value.dtype)

    grouped_weights = weights.view(*grouped_query.shape[:3], -1)
    prefix_weights, suffix_weights = grouped_weights.split([prefix_key.shape[2], key.shape[2]], dim=-1)
    output = torch.einsum("vhqk,hks->vhqs", prefix_weights, prefix_value[0]) + suffix_weights @ value
    output = output.reshape(variant_count, head_count, token_count, -1).transpose(1, 2)

    if batch.hook:
        batch.hook(layer, weights, output)
    return batch.apply_gate(layer, output).contiguous(), None


def _compute_fused_attention(query: Tensor, key: Tensor, value: Tensor, scaling: float | None) -> Tensor:
    """Return causal attention [variants, tokens, heads, head size] for the last tokens of `key`, by SDPA."""
    token_count, key_count = query.shape[2], key.shape[2]
    mask = None
    if token_count < key_count:
        mask = query.new_ones(token_count, key_count, dtype=torch.bool).tril(key_count - token_count)
    return torch.nn.functional.scaled_dot_product_attention(
        query, key, value, mask, is_causal=mask is None, scale=scaling, enable_gqa=True
    ).transpose(1, 2)


AttentionInterface.register(ATTENTION_IMPLEMENTATION, compute_gated_attention)
