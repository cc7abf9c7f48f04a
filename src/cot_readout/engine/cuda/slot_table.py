"""The slot table, through which the attention kernel finds each running sequence's tokens in the KV cache."""

from itertools import chain

import numpy as np
import torch
from numpy.typing import NDArray

from cot_readout.engine.chunk import Chunk
from cot_readout.engine.transfers import copy_to_device

_INITIAL_WIDTH = 4096


class SlotTable:
    """A device tensor with one row for each running sequence, to which a step writes only its new tokens' slots.

    Attributes:
        tensor: int32 [sequences, positions]. It is replaced by a larger tensor when a sequence doesn't fit.
    """

    def __init__(self, row_count: int, device: torch.device) -> None:
        self.tensor = torch.zeros((row_count, _INITIAL_WIDTH), dtype=torch.int32, device=device)

    def write_chunks(self, chunks: list[Chunk]) -> None:
        """Write the slots of `chunks` that the table lacks: all of a new sequence's, and else those of new tokens."""
        rows = np.array([chunk.sequence_index for chunk in chunks])
        ends = np.array([len(chunk.slot_indices) for chunk in chunks])
        slot_lists = [chunk.slot_indices if chunk.is_first_chunk else chunk.new_slot_indices for chunk in chunks]
        counts = np.array(list(map(len, slot_lists)))
        all_slots = np.fromiter(chain.from_iterable(slot_lists), np.int32)
        self._ensure_shape(int(rows.max()) + 1, int(ends.max()))
        first_indices = rows * self.tensor.shape[1] + ends - counts
        indices = first_indices.repeat(counts) + enumerate_within_groups(counts)
        device = self.tensor.device
        self.tensor.view(-1).index_copy_(
            0, copy_to_device(indices, device), copy_to_device(all_slots, device, np.int32)
        )

    def _ensure_shape(self, row_count: int, width: int) -> None:
        old_row_count, old_width = self.tensor.shape
        added_rows = 2 * row_count - old_row_count if row_count > old_row_count else 0
        added_columns = 2 * width - old_width if width > old_width else 0
        if added_rows or added_columns:
            self.tensor = torch.nn.functional.pad(self.tensor, (0, added_columns, 0, added_rows))


def plan_tiles(chunks: list[Chunk], max_token_count: int) -> NDArray[np.int64]:
    """Split `chunks`, in the order of the batch's rows, into `Tiles.descriptors` of up to `max_token_count` tokens."""
    token_counts = np.array([len(chunk.token_ids) for chunk in chunks])
    ends = np.array([len(chunk.slot_indices) for chunk in chunks])
    table_rows = np.array([chunk.sequence_index for chunk in chunks])
    tile_counts = -(-token_counts // max_token_count)
    # The number of tokens from the start of each tile to the end of its chunk.
    remaining_counts = token_counts.repeat(tile_counts) - max_token_count * enumerate_within_groups(tile_counts)
    columns = (
        token_counts.cumsum().repeat(tile_counts) - remaining_counts,
        np.minimum(remaining_counts, max_token_count),
        ends.repeat(tile_counts) - remaining_counts,
        table_rows.repeat(tile_counts),
    )
    return np.stack(columns, axis=1)


def enumerate_within_groups(group_sizes: NDArray[np.int64]) -> NDArray[np.int64]:
    """Return each element's index within its group. For `group_sizes` [2, 3], that is [0, 1, 0, 1, 2]."""
    return np.arange(group_sizes.sum()) - (group_sizes.cumsum() - group_sizes).repeat(group_sizes)
