"""Attention over the KV cache with torch's own kernels, which works on every device."""

from typing import override

import torch
from torch import Tensor

from cot_readout.engine.attention_interface import ForwardContext
from cot_readout.engine.attention_scores import ScoreParameters, apply_softcap, softmax_with_sinks
from cot_readout.engine.attention_tiles import plan_attention_tiles
from cot_readout.engine.chunk import Chunk
from cot_readout.engine.cpu.cascade import (
    SharedPrefix,
    can_use_cascade,
    compute_attention_with_lse,
    merge_attention_outputs,
    split_shared_prefixes,
)
from cot_readout.engine.cpu.sparse_attention import SparseAttention
from cot_readout.engine.kv_cache import KVCache
from cot_readout.engine.scheduler_config import SchedulerConfig


class _AttentionPlan:
    """How a batch's attention is split into kernel calls. It is planned once, and reused by all of the model's layers.

    The first query rows belong to `tiles` and the rest to `sparse_chunks`. Neither covers `shared_prefixes`.
    """

    def __init__(self, chunks: list[Chunk], config: SchedulerConfig, device: torch.device, use_cascade: bool) -> None:
        self.shared_prefixes: list[SharedPrefix] = []
        if use_cascade:
            self.shared_prefixes, chunks = split_shared_prefixes(chunks, config.min_cascade_length)
        self.prefix_slots = [torch.tensor(prefix.slot_indices, device=device) for prefix in self.shared_prefixes]
        dense_chunks = [chunk for chunk in chunks if len(chunk.token_ids) > config.max_sparse_chunk_tokens]
        self.sparse_chunks = chunks[len(dense_chunks) :]
        self.tiles = plan_attention_tiles(dense_chunks, config.max_tile_rows, config.attention_call_overhead)
        self.tile_slots = [torch.from_numpy(tile.slot_indices).to(device) for tile in self.tiles]
        self._masks: dict[tuple[int | None, int, torch.device], list[Tensor]] = {}
        self._sparse_attentions: dict[tuple[int | None, int, int], SparseAttention] = {}

    def get_sparse_attention(
        self, sliding_window: int | None, head_count: int, kv_head_count: int, cache_capacity: int
    ) -> SparseAttention:
        key = (sliding_window, head_count, kv_head_count)
        if key not in self._sparse_attentions:
            self._sparse_attentions[key] = SparseAttention(self.sparse_chunks, *key, cache_capacity)
        return self._sparse_attentions[key]

    def get_masks(self, sliding_window: int | None, group_size: int, query: Tensor) -> list[Tensor]:
        """Return the additive mask [rows * group_size, keys] of each attention call, in the dtype of `query`.

        `sliding_window` applies to positions in a sequence, not to rows of the packed batch.
        """
        key = (sliding_window, group_size, query.device)
        if key not in self._masks:
            masks = []
            for tile in self.tiles:
                distances = torch.from_numpy(tile.distances).to(query.device)
                is_masked = distances < 0
                if sliding_window:
                    is_masked |= distances >= sliding_window
                mask = query.new_zeros(is_masked.shape).masked_fill_(is_masked, -torch.inf)
                masks.append(mask.repeat_interleave(group_size, 0))
            self._masks[key] = masks
        return self._masks[key]


class TiledContext(ForwardContext):
    """A forward pass whose attention gathers the keys and values of each tile, and attends to them under a mask."""

    def __init__(self, cache: KVCache, slot_indices: Tensor, chunks: list[Chunk], config: SchedulerConfig) -> None:
        super().__init__(cache, slot_indices)
        self._chunks = chunks
        self._config = config
        self._plans: dict[bool, _AttentionPlan] = {}

    @override
    def compute_attention(
        self, query: Tensor, keys: Tensor, values: Tensor, sliding_window: int | None, parameters: ScoreParameters
    ) -> Tensor:
        head_count = query.shape[1]
        kv_head_count = len(keys)
        group_size = head_count // kv_head_count
        use_cascade = can_use_cascade(query, values, sliding_window, parameters)
        if use_cascade not in self._plans:
            self._plans[use_cascade] = _AttentionPlan(self._chunks, self._config, self.slot_indices.device, use_cascade)
        plan = self._plans[use_cascade]

        def attend_to_slots(rows: slice, slot_indices: Tensor, mask: Tensor | None) -> list[Tensor]:
            """Compute attention from the query tokens `rows` to the KV cache entries at `slot_indices`.

            Return the output [rows, heads, dim] and, in cascade attention, the scores' log-sum-exp [rows, heads].
            """
            # Query heads that share a KV head are stacked as extra queries, so that no key is repeated.
            grouped_queries = query[rows].unflatten(1, (kv_head_count, group_size)).transpose(0, 1).flatten(1, 2)[None]
            slot_indices = slot_indices.to(query.device)
            tile_keys = keys.index_select(1, slot_indices)[None]
            tile_values = values.index_select(1, slot_indices)[None]
            if mask is None or plan.shared_prefixes:
                results = compute_attention_with_lse(grouped_queries, tile_keys, tile_values, mask, parameters.scale)
            else:
                results = [_compute_masked_attention(grouped_queries, tile_keys, tile_values, mask, parameters)]
            return [result[0].unflatten(1, (-1, group_size)).transpose(0, 1).flatten(1, 2) for result in results]

        masks = plan.get_masks(sliding_window, group_size, query)
        parts = [
            attend_to_slots(tile.rows, slot_indices, mask)
            for tile, slot_indices, mask in zip(plan.tiles, plan.tile_slots, masks, strict=True)
        ]
        if plan.sparse_chunks:
            sparse_attention = plan.get_sparse_attention(sliding_window, head_count, kv_head_count, self.cache.capacity)
            first_sparse_row = plan.tiles[-1].rows.stop if plan.tiles else 0
            parts.append(sparse_attention.compute_output(query[first_sparse_row:], keys, values, parameters))
        output = torch.cat([part[0] for part in parts])
        if plan.shared_prefixes:
            log_sum_exp = torch.cat([part[1] for part in parts])
            for prefix, slot_indices in zip(plan.shared_prefixes, plan.prefix_slots, strict=True):
                prefix_output, prefix_log_sum_exp = attend_to_slots(prefix.rows, slot_indices, None)
                merge_attention_outputs(
                    output[prefix.rows], log_sum_exp[prefix.rows], prefix_output, prefix_log_sum_exp
                )
        return output.contiguous()


def _compute_masked_attention(
    query: Tensor, key: Tensor, value: Tensor, mask: Tensor, parameters: ScoreParameters
) -> Tensor:
    # torch's fused attention kernel supports neither soft-capping of scores nor attention sinks.
    if parameters.softcap is None and parameters.sinks is None:
        return torch.nn.functional.scaled_dot_product_attention(query, key, value, mask, scale=parameters.scale)
    sinks = parameters.sinks
    if sinks is not None:
        kv_head_count = key.shape[1]
        sinks = sinks.view(kv_head_count, -1).tile(query.shape[2] * kv_head_count // len(sinks))
    scores = apply_softcap(query @ key.mT * parameters.scale, parameters.softcap) + mask
    return softmax_with_sinks(scores, sinks).to(value.dtype) @ value
