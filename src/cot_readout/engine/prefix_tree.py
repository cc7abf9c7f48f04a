"""The prefix cache: a trie with one reference-counted KV cache slot for each distinct (prefix, token)."""

from collections import OrderedDict
from collections.abc import Sequence

ROOT_SLOT = -1  # The prefix tree's root: a placeholder KV cache slot that precedes every sequence's first token.


class PrefixTree:
    """Allocates KV cache slots (one per token), and keeps unused ones for later prompts until LRU eviction.

    A path is the list of the slots of a token sequence.
    """

    def __init__(self) -> None:
        self._children: dict[tuple[int, int], int] = {}  # (previous token's KV cache slot, token id) -> its slot
        self._edges: dict[int, tuple[int, int]] = {}  # KV cache slot -> (previous token's slot, token id)
        self._ref_counts: list[int] = []
        self._free_slots: list[int] = []
        # Unused KV cache slots are evicted in release order, so a token is always evicted before its prefix.
        self._evictable_slots: OrderedDict[int, None] = OrderedDict()
        # The KV cache slots of each finished sequence that is protected from eviction until a later prompt reuses it.
        # The key is the slot whose reuse ends the protection.
        self._pinned_paths: dict[int, list[int]] = {}
        self._min_evictable_count = 0
        self._max_slot_count = 0

    @property
    def slot_count(self) -> int:
        """The number of slots (one per token) that the KV cache must hold."""
        return len(self._ref_counts)

    @property
    def referenced_slot_count(self) -> int:
        """The number of KV cache slots in use: by running sequences, or by finished ones pinned for a later prompt."""
        return self.slot_count - len(self._free_slots) - len(self._evictable_slots)

    @property
    def has_pinned_paths(self) -> bool:
        """Whether any finished sequence is pinned in the KV cache for a later prompt to reuse."""
        return bool(self._pinned_paths)

    def set_eviction_limits(self, min_evictable_count: int, max_slot_count: int) -> None:
        """Make the KV cache grow rather than evict its `min_evictable_count` most recently released slots.

        The protection ends once the cache has `max_slot_count` slots.
        """
        self._min_evictable_count = min_evictable_count
        self._max_slot_count = max_slot_count

    def match_prefix(self, token_ids: Sequence[int]) -> list[int]:
        """Return the KV cache slots of the longest prefix of `token_ids` that is already cached."""
        path: list[int] = []
        parent_slot = ROOT_SLOT
        for token_id in token_ids:
            slot = self._children.get((parent_slot, token_id))
            if slot is None:
                break
            path.append(slot)
            parent_slot = slot
        return path

    def acquire_path(self, token_ids: Sequence[int], cached_slots: list[int]) -> list[int]:
        """Reserve and return a KV cache slot per token: the prefix's `cached_slots`, then new slots for the rest."""
        ref_counts = self._ref_counts
        for slot in cached_slots:
            if not ref_counts[slot]:
                del self._evictable_slots[slot]
            ref_counts[slot] += 1
        path = cached_slots + self.allocate_slots(len(token_ids) - len(cached_slots))
        self._insert_slots(token_ids, path, len(cached_slots))
        if self._pinned_paths:
            for slot in cached_slots:
                if slot in self._pinned_paths:
                    self.release_path(self._pinned_paths.pop(slot))
        return path

    def release_path(self, path: Sequence[int]) -> None:
        """Decrement the reference count of each KV cache slot in `path`.

        At zero, a slot of the prefix tree stays cached until it is evicted, and any other slot is freed.
        """
        ref_counts = self._ref_counts
        for slot in reversed(path):
            ref_counts[slot] -= 1
            if not ref_counts[slot]:
                if slot in self._edges:
                    self._evictable_slots[slot] = None
                else:
                    self._free_slots.append(slot)

    def pin_path(self, token_ids: Sequence[int], path: list[int], start: int) -> None:
        """Protect a finished sequence's KV cache slots (`path`) from eviction until a later prompt reuses them.

        `path[start:]` is inserted into the tree, and the pin ends when a prompt matches `path[start]`.
        """
        if not 0 < start < len(path) or (path[start - 1], token_ids[start]) in self._children:
            return
        self._insert_slots(token_ids, path, start)
        self.increment_ref_counts(path)
        self._pinned_paths[path[start]] = path

    def unpin_newest_path(self) -> bool:
        """Let the most recently pinned sequence be evicted from the KV cache. Return False if none is pinned."""
        if not self._pinned_paths:
            return False
        _, path = self._pinned_paths.popitem()
        self.release_path(path)
        return True

    def is_shared(self, slot: int) -> bool:
        """Return whether more than one sequence uses `slot`."""
        return self._ref_counts[slot] > 1

    def increment_ref_counts(self, slots: Sequence[int]) -> None:
        """Increment the reference count of each KV cache slot in `slots`. All must already be in use."""
        for slot in slots:
            self._ref_counts[slot] += 1

    def allocate_slots(self, count: int) -> list[int]:
        """Allocate KV cache slots with reference count 1: reuse free slots, evict cached ones, or grow the cache."""
        slots = []
        ref_counts = self._ref_counts
        for _ in range(count):
            if self._free_slots:
                slot = self._free_slots.pop()
            elif self._evictable_slots and (
                len(self._evictable_slots) > self._min_evictable_count or len(ref_counts) >= self._max_slot_count
            ):
                slot, _ = self._evictable_slots.popitem(last=False)
                del self._children[self._edges.pop(slot)]
            else:
                slot = len(ref_counts)
                ref_counts.append(0)
            ref_counts[slot] = 1
            slots.append(slot)
        return slots

    def _insert_slots(self, token_ids: Sequence[int], path: list[int], start: int) -> None:
        parent_slot = path[start - 1] if start else ROOT_SLOT
        for slot, token_id in zip(path[start:], token_ids[start:], strict=True):
            edge = self._edges[slot] = parent_slot, token_id
            self._children[edge] = parent_slot = slot
