"""Keeps the KV caches of ablated variants for the start of a prompt, since all prompts start with one instruction."""

from collections.abc import Sequence
from typing import NamedTuple

from torch import Tensor

from cot_readout.ablation.attention import LayerCaches
from cot_readout.generation import count_common_prefix
from cot_readout.models.attention import Heads

_MAX_TOKEN_COUNT = 96
_MAX_ENTRY_COUNT = 4


class _Entry(NamedTuple):
    replacement: Tensor | None
    ids: tuple[int, ...]
    caches: LayerCaches


class VariantPrefixCache:
    """Holds one prompt prefix for each recent batch of variants. The heads must be ablated from position 0."""

    def __init__(self) -> None:
        # An entry keeps its replacement tensor alive, so the tensor's `id` identifies it.
        self._entries: dict[tuple[tuple[Heads, ...], int], _Entry] = {}

    def find_prefix(self, ids: tuple[int, ...], head_sets: Sequence[Heads], replacement: Tensor | None) -> LayerCaches:
        """Return the stored keys and values of the longest prefix of `ids`, which may be empty."""
        entry = self._entries.get((tuple(head_sets), id(replacement)))
        length = count_common_prefix(ids, entry.ids) if entry else 0
        return _slice_caches(entry.caches, length) if entry and length else {}

    def store_prefix(
        self, ids: tuple[int, ...], head_sets: Sequence[Heads], replacement: Tensor | None, caches: LayerCaches
    ) -> None:
        """Store a copy of the start of `caches`, which are those of a sequence that starts with `ids`."""
        key = tuple(head_sets), id(replacement)
        if key in self._entries:
            return
        if len(self._entries) == _MAX_ENTRY_COUNT:
            del self._entries[next(iter(self._entries))]
        prefix_ids = ids[:_MAX_TOKEN_COUNT]
        prefix_caches = _slice_caches(caches, len(prefix_ids))
        copies = {layer: (keys.clone(), values.clone()) for layer, (keys, values) in prefix_caches.items()}
        self._entries[key] = _Entry(replacement, prefix_ids, copies)


def _slice_caches(caches: LayerCaches, length: int) -> LayerCaches:
    return {layer: (keys[:, :, :length], values[:, :, :length]) for layer, (keys, values) in caches.items()}
