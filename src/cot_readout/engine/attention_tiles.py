"""Splits a batch into attention tiles. A tile is one attention call, over only the keys that its query rows can see."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from cot_readout.engine.chunk import Chunk

_MAX_TILE_PAIRS = 1 << 20  # Caps the query-key pairs per attention call, and so the size of its mask.


@dataclass(frozen=True)
class AttentionTile:
    """The input of one attention call: consecutive query tokens of a batch, and every key that any of them can see.

    Attributes:
        rows: The query rows.
        slot_indices: [keys], the KV cache slots to gather.
        distances: [rows, keys], the query's position minus the key's. It is negative if the query cannot see the key.
    """

    rows: slice
    slot_indices: NDArray[np.int64]
    distances: NDArray[np.int32]


class _QuerySpan(NamedTuple):
    """Attention queries of one sequence: the last `row_count` of the tokens cached at `slot_indices`."""

    slot_indices: list[int]
    row_count: int


def plan_attention_tiles(chunks: list[Chunk], max_tile_rows: int, call_overhead: int) -> list[AttentionTile]:
    """Group the query tokens of a batch into tiles, each of which is computed by one attention call.

    Adjacent chunks share a tile if that adds at most `call_overhead` masked query-key pairs.
    """
    tiles: list[AttentionTile] = []
    spans: list[_QuerySpan] = []
    key_slots: set[int] = set()
    first_row = row_count = 0
    for span in _split_chunks(chunks, max_tile_rows):
        merged_row_count = row_count + span.row_count
        merged_pair_count = merged_row_count * (len(key_slots) + len(set(span.slot_indices) - key_slots))
        wasted_pair_count = merged_pair_count - row_count * len(key_slots) - span.row_count * len(span.slot_indices)
        is_too_large = merged_row_count > max_tile_rows or merged_pair_count > _MAX_TILE_PAIRS
        if spans and (wasted_pair_count > call_overhead or is_too_large):
            tiles.append(_build_tile(spans, key_slots, first_row))
            first_row += row_count
            row_count = 0
            spans = []
            key_slots = set()
        spans.append(span)
        key_slots.update(span.slot_indices)
        row_count += span.row_count
    if spans:
        tiles.append(_build_tile(spans, key_slots, first_row))
    return tiles


def _split_chunks(chunks: list[Chunk], max_tile_rows: int) -> Iterator[_QuerySpan]:
    for chunk in chunks:
        # Each attention call copies all keys that it reads. To amortize the copy for a long cached prefix, put up to 4x
        # as many query tokens in one call.
        span_length = max(max_tile_rows, min(4 * max_tile_rows, chunk.start_position // 8))
        for start in range(chunk.start_position, len(chunk.slot_indices), span_length):
            slot_indices = chunk.slot_indices[: start + span_length]
            yield _QuerySpan(slot_indices, len(slot_indices) - start)


def _build_tile(spans: list[_QuerySpan], key_slots: set[int], first_row: int) -> AttentionTile:
    sorted_slots = np.array(sorted(key_slots))
    distances = np.full((sum(span.row_count for span in spans), len(sorted_slots)), -1, dtype=np.int32)
    row = 0
    for slot_indices, row_count in spans:
        positions = np.arange(len(slot_indices))
        columns = sorted_slots.searchsorted(slot_indices)
        distances[row : row + row_count, columns] = positions[-row_count:, None] - positions
        row += row_count
    return AttentionTile(slice(first_row, first_row + row), sorted_slots, distances)
