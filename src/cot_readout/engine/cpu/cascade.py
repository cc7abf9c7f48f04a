"""Cascade attention: all query tokens that share a long prefix attend to it in one call, which needs no mask.

The outputs for the prefix and for the remaining keys are merged by the log-sum-exp of their scores.
"""

from bisect import bisect_left
from collections.abc import Iterator
from dataclasses import replace
from itertools import accumulate, pairwise
from typing import NamedTuple

import torch
from torch import Tensor

from cot_readout.engine.attention_scores import ScoreParameters
from cot_readout.engine.chunk import Chunk

_MIN_PREFIX_ROWS = 4  # The fewest query tokens for which a separate attention call over a shared prefix is faster.
# On a CPU, only this private torch operator returns the log-sum-exp of the attention scores along with the output.
_flash_attention_with_lse = torch.ops.aten._scaled_dot_product_flash_attention_for_cpu


class SharedPrefix(NamedTuple):
    """The KV cache slots of a prompt prefix, and the query tokens (`rows` of the batch) that all attend to it."""

    rows: slice
    slot_indices: list[int]


def can_use_cascade(query: Tensor, value: Tensor, sliding_window: int | None, parameters: ScoreParameters) -> bool:
    """Return whether `compute_attention_with_lse` supports a layer: it computes only plain attention on a CPU."""
    is_plain_softmax = parameters.softcap is None and parameters.sinks is None
    return query.is_cpu and is_plain_softmax and not sliding_window and value.shape[-1] == query.shape[-1]


def compute_attention_with_lse(
    query: Tensor, key: Tensor, value: Tensor, mask: Tensor | None, scale: float
) -> list[Tensor]:
    """Return the attention output [1, heads, rows, dim] and the log-sum-exp of its scores [1, heads, rows]."""
    return list(_flash_attention_with_lse(query, key, value, attn_mask=mask, scale=scale))


def merge_attention_outputs(
    output: Tensor, log_sum_exp: Tensor, prefix_output: Tensor, prefix_log_sum_exp: Tensor
) -> None:
    """Merge the attention output over a shared prefix into the attention output over the remaining keys.

    `output` [rows, heads, dim] and `log_sum_exp` [rows, heads] are updated in place.
    """
    prefix_weight = (prefix_log_sum_exp - log_sum_exp).sigmoid()
    output.lerp_(prefix_output, prefix_weight[..., None].to(output.dtype))
    log_sum_exp.copy_(log_sum_exp.logaddexp(prefix_log_sum_exp))


def split_shared_prefixes(chunks: list[Chunk], min_length: int) -> tuple[list[SharedPrefix], list[Chunk]]:
    """Find the prefixes of at least `min_length` tokens that adjacent sequences of a batch share.

    Prefixes can nest: a subgroup that shares more tokens gets a further entry for those tokens.

    Returns:
        The shared prefixes, and the chunks with those slots removed from their `slot_indices`.
    """
    if not chunks:
        return [], []
    row_offsets = [0, *accumulate(len(chunk.token_ids) for chunk in chunks)]
    common_lengths = [_count_common_slots(first, second) for first, second in pairwise(chunks)]
    removed_counts = [0] * len(chunks)

    def find_prefixes(first_index: int, stop_index: int, start: int) -> Iterator[SharedPrefix]:
        """Yield the prefixes, from token `start` on, that are shared within `chunks[first_index:stop_index]`."""
        min_end = start + min_length
        boundaries = [index for index in range(first_index + 1, stop_index) if common_lengths[index - 1] < min_end]
        for low, high in pairwise([first_index, *boundaries, stop_index]):
            end = min(common_lengths[low : high - 1], default=chunks[low].start_position)
            if end >= min_end and row_offsets[high] - row_offsets[low] >= _MIN_PREFIX_ROWS:
                yield SharedPrefix(slice(row_offsets[low], row_offsets[high]), chunks[low].slot_indices[start:end])
                removed_counts[low:high] = [end] * (high - low)
                yield from find_prefixes(low, high, end)

    prefixes = list(find_prefixes(0, len(chunks), 0))
    suffix_chunks = [
        replace(chunk, slot_indices=chunk.slot_indices[removed_count:])
        for chunk, removed_count in zip(chunks, removed_counts, strict=True)
    ]
    return prefixes, suffix_chunks


def _count_common_slots(first: Chunk, second: Chunk) -> int:
    """Return the length in tokens of the cached prefix that two sequences share.

    Binary search is valid because paths in the prefix tree never rejoin once they diverge.
    """
    positions = range(min(first.start_position, second.start_position))
    return bisect_left(
        positions, True, key=lambda position: first.slot_indices[position] != second.slot_indices[position]
    )
