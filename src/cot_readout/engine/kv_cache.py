"""The KV cache: keys, values and the states of recurrent layers, stored in one slot per token."""

from collections import OrderedDict
from typing import Literal, NamedTuple

from torch import Tensor

type EntryKind = Literal["keys", "values", "recurrent_inputs"]


class RecurrentState(NamedTuple):
    """The state of one recurrent layer after one token."""

    conv_states: dict[int, Tensor]  # The latest inputs of each 1D convolution in the layer, by convolution index.
    recurrent_states: dict[int, Tensor]


class KVCache:
    """Each layer's attention keys and values, in tensors with one slot per cached token that grow on demand.

    Attributes:
        capacity: The number of slots. A layer's tensors are allocated or enlarged when they are next written.
        recurrent_states: The state of each recurrent layer after a slot, by slot and layer index, in LRU order.
    """

    def __init__(self, capacity: int = 0) -> None:
        self.capacity = capacity
        self.recurrent_states: OrderedDict[int, dict[int, RecurrentState]] = OrderedDict()
        self._tensors: dict[tuple[int, EntryKind], Tensor] = {}

    def ensure_capacity(self, slot_count: int) -> None:
        """If the KV cache holds fewer than `slot_count` tokens, raise its capacity to `slot_count` plus 25%."""
        if slot_count > self.capacity:
            self.capacity = slot_count + slot_count // 4

    def write_entries(self, layer_index: int, kind: EntryKind, slot_indices: Tensor, entries: Tensor) -> Tensor:
        """Write one layer's keys, values or recurrent inputs [kv_heads, tokens, dim] to the cache at `slot_indices`.

        Return the layer's whole cache tensor [kv_heads, capacity, dim].
        """
        tensor = self._tensors.get((layer_index, kind))
        if tensor is None or tensor.shape[1] < self.capacity:
            enlarged = entries.new_empty(len(entries), self.capacity, entries.shape[2])
            if tensor is not None:
                enlarged[:, : tensor.shape[1]] = tensor
            tensor = self._tensors[layer_index, kind] = enlarged
        return tensor.index_copy_(1, slot_indices.to(tensor.device), entries)
