"""Continuous batching with chunked prefill: decode steps share a batch with the prompts of later requests.

The scheduler handles only token ids and slot indices, so it imports no torch and serves every device.
"""

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from itertools import chain

from cot_readout.engine.chunk import Chunk
from cot_readout.engine.ngram_proposer import NgramProposer
from cot_readout.engine.prefix_tree import ROOT_SLOT, PrefixTree
from cot_readout.generation import Completion, Decode, Request

# A callback for a finished request: given its index and completion, it returns the final completion, or a follow-up
# request with the same prompt to run first.
type CompletionHook = Callable[[int, Completion], Request | Completion]

# Requests with the same prompt may exceed the limit on concurrent sequences by this factor, so that they start in the
# same batch. Only then can they share the KV cache entries of the generated tokens that they have in common.
_SAME_PROMPT_OVERCOMMIT = 1.5


@dataclass(slots=True)
class _Sequence:
    index: int
    request_index: int
    request: Request
    token_ids: list[int]  # The prompt, the generated tokens, then unverified speculative-decoding draft tokens.
    slot_indices: list[int]
    computed_count: int  # How many of `token_ids` are in the KV cache once the scheduled batches have run.
    generated_ids: list[int] = field(default_factory=list)
    speculative_logprob: float | None = None
    proposer: NgramProposer = field(default_factory=NgramProposer)
    has_chunks: bool = False
    is_awaiting_output: bool = False

    @property
    def pending_token_count(self) -> int:
        return len(self.token_ids) - self.computed_count

    @property
    def remaining_slot_count(self) -> int:
        return max(0, len(self.request.ids) + self.request.max_new_tokens - 1 - len(self.slot_indices))


class Scheduler:
    """Batches generation requests in order, assigns their KV cache slots, and verifies speculative draft tokens.

    Args:
        requests: The requests, which are read one ahead of admission.
        decode: Converts generated token ids to text, for stop conditions.
        max_slot_count: The KV cache size. A request that exceeds it runs alone.
        max_sequence_count: The limit on running sequences.
        tree: The prefix tree of an earlier scheduler, whose slots are still in the KV cache.
        completion_hook: Called with each completion. A request that it returns reuses the prompt's slots.
    """

    def __init__(
        self,
        requests: Iterable[Request],
        decode: Decode,
        max_slot_count: int,
        max_sequence_count: int = 1024,
        tree: PrefixTree | None = None,
        completion_hook: CompletionHook | None = None,
    ) -> None:
        self.tree = tree or PrefixTree()
        self._decode = decode
        self._max_slot_count = max_slot_count
        self._max_sequence_count = max_sequence_count
        self._completion_hook = completion_hook
        self._running: dict[int, _Sequence] = {}  # By sequence index, oldest first.
        self._free_indices: list[int] = []
        self._waiting: Iterator[tuple[int, Request]] = enumerate(requests)
        self._next_request = next(self._waiting, None)

    def restart(self, max_slot_count: int, max_sequence_count: int) -> None:
        """Discard the prefix cache and requeue the running requests under new limits, after an out-of-memory error.

        The tokens that they already generated become draft tokens for speculative decoding.
        """
        requeued: list[tuple[int, Request]] = []
        for sequence in self._running.values():
            request = sequence.request
            if not request.score:
                request = replace(request, speculative_ids=tuple(sequence.generated_ids))
            requeued.append((sequence.request_index, request))
        if self._next_request:
            requeued.append(self._next_request)
        self.tree = PrefixTree()
        self._max_slot_count = max_slot_count
        self._max_sequence_count = max_sequence_count
        self._running = {}
        self._free_indices = []
        self._waiting = chain(requeued, self._waiting)
        self._next_request = next(self._waiting, None)

    def schedule_batch(
        self, token_budget: int, forward_overhead_tokens: int = 0, min_overlap_tokens: int = 0
    ) -> list[Chunk]:
        """Return the next batch, which is empty if every unfinished sequence awaits the output of an earlier batch.

        The batch has one chunk for each of the oldest other sequences. If batches run in the order in which they were
        scheduled, a shared slot is therefore never read before it is computed.

        Args:
            token_budget: The limit on computed tokens. Only scored speculative tokens can exceed it.
            forward_overhead_tokens: The fixed cost of a forward pass. A higher cost justifies less likely draft tokens.
            min_overlap_tokens: If it is positive and half of the running sequences have this many tokens to decode,
                a batch takes only that half. The host can then plan one half while the device runs the other.
        """
        # Delay KV cache eviction by the batches in flight, so that an immediate retry finds its prompt cached.
        min_evictable_count = 3 * token_budget if min_overlap_tokens else token_budget
        self.tree.set_eviction_limits(min_evictable_count, self._max_slot_count)
        self._admit_requests(token_budget)
        sequences = [sequence for sequence in self._running.values() if not sequence.is_awaiting_output]
        if 0 < 2 * min_overlap_tokens <= len(self._running):
            del sequences[(len(self._running) + 1) // 2 :]
        _append_draft_tokens(sequences, forward_overhead_tokens)
        chunks: list[Chunk] = []
        batch_slots: dict[tuple[int, ...], list[int]] = {}
        for sequence in sequences:
            if token_budget <= 0:
                break
            chunk = self._build_chunk(sequence, token_budget, batch_slots)
            chunks.append(chunk)
            if not chunk.is_duplicate:
                token_budget -= len(chunk.token_ids)
        return chunks

    def process_outputs(
        self, chunks: list[Chunk], sampled_ids: list[int], logprobs: Iterable[float] = ()
    ) -> Iterator[tuple[int, Completion]]:
        """Append a batch's sampled tokens to its sequences, and yield (request index, completion) for each that ends.

        Args:
            chunks: The oldest result of `schedule_batch` that is not processed yet.
            sampled_ids: `logit_count` token ids for each chunk, concatenated.
            logprobs: One log-probability for each chunk that has `scored_ids`.
        """
        offset = 0
        logprobs = iter(logprobs)
        for chunk in chunks:
            if not chunk.logit_count:
                continue
            sequence = self._running[chunk.sequence_index]
            sequence.is_awaiting_output = False
            if chunk.scored_ids:
                sequence.speculative_logprob = next(logprobs)
            completion = self._accept_tokens(sequence, sampled_ids[offset : offset + chunk.logit_count])
            offset += chunk.logit_count
            if not completion:
                continue
            result = self._completion_hook(sequence.request_index, completion) if self._completion_hook else completion
            if isinstance(result, Request):
                _rewind_sequence(sequence, result)
            else:
                self._finish_sequence(sequence)
                yield sequence.request_index, result

    def get_partial_completions(self) -> list[tuple[int, Completion]]:
        """Return the index and the tokens generated so far of each unfinished request that asked for streaming."""
        return [
            (sequence.request_index, Completion(tuple(sequence.generated_ids), finished=False, is_partial=True))
            for sequence in self._running.values()
            if sequence.request.stream_partial and sequence.generated_ids
        ]

    def _admit_requests(self, token_budget: int) -> None:
        if not self._next_request or len(self._running) >= self._max_sequence_count:
            return
        pending_token_count = sum(sequence.pending_token_count for sequence in self._running.values())
        reserved_slot_count = sum(sequence.remaining_slot_count for sequence in self._running.values())
        previous_prompt: tuple[int, ...] = ()
        while self._next_request:
            request_index, request = self._next_request
            if pending_token_count >= token_budget or len(self._running) >= self._max_sequence_count:
                can_overcommit = len(self._running) < _SAME_PROMPT_OVERCOMMIT * self._max_sequence_count
                if request.ids != previous_prompt or not can_overcommit:
                    return
            previous_prompt = request.ids
            # The last prompt token is always computed, since its logits are needed.
            cacheable_ids = _build_cache_keys(request, request.ids[:-1], 0)
            cached_slots = self.tree.match_prefix(cacheable_ids)
            required_slot_count = len(request.ids) - len(cached_slots) + request.max_new_tokens
            if self.tree.referenced_slot_count + reserved_slot_count + required_slot_count > self._max_slot_count:
                if self.tree.unpin_newest_path():
                    continue
                if self._running:
                    return
            max_draft_length = max(request.max_new_tokens, len(request.speculative_ids) if request.score else 0) - 1
            sequence = _Sequence(
                self._free_indices.pop() if self._free_indices else len(self._running),
                request_index,
                request,
                token_ids=[*request.ids, *request.speculative_ids[:max_draft_length]],
                slot_indices=self.tree.acquire_path(cacheable_ids, cached_slots),
                computed_count=len(cached_slots),
            )
            self._running[sequence.index] = sequence
            pending_token_count += sequence.pending_token_count
            reserved_slot_count += sequence.remaining_slot_count
            self._next_request = next(self._waiting, None)

    def _build_chunk(
        self, sequence: _Sequence, token_budget: int, batch_slots: dict[tuple[int, ...], list[int]]
    ) -> Chunk:
        request = sequence.request
        start = sequence.computed_count
        end = min(len(sequence.token_ids), start + token_budget)
        first_logit_position = start
        scored_ids: tuple[int, ...] = ()
        if not sequence.generated_ids:
            first_logit_position = len(request.ids) - 1
            if request.score and end >= len(request.ids):
                scored_ids = request.speculative_ids
                end = len(sequence.token_ids)  # A scored continuation is never split across batches.
        logit_count = max(0, end - first_logit_position)
        is_duplicate = logit_count > 0 and self._reallocate_slots(sequence, first_logit_position, end, batch_slots)
        chunk = Chunk(
            sequence.token_ids[start:end],
            sequence.slot_indices if logit_count else sequence.slot_indices[:end],
            logit_count,
            scored_ids,
            request,
            sequence.generated_ids,
            sequence.request_index,
            is_duplicate,
            sequence.index,
            not sequence.has_chunks,
        )
        sequence.computed_count = end
        sequence.has_chunks = True
        sequence.is_awaiting_output = logit_count > 0
        return chunk

    def _reallocate_slots(
        self, sequence: _Sequence, start: int, end: int, batch_slots: dict[tuple[int, ...], list[int]]
    ) -> bool:
        """Give `sequence.token_ids[start:end]` new KV cache slots, since other sequences may read the old ones.

        Return True if another sequence in this batch has the same prefix and tokens, as samples of one prompt often do.
        That sequence's slots are then shared. `batch_slots` holds the batch's slots by (parent slot, *token ids).
        """
        slot_indices = sequence.slot_indices
        if len(slot_indices) > start:
            self.tree.release_path(slot_indices[start:])
            del slot_indices[start:]
        parent_slot = slot_indices[-1] if start else ROOT_SLOT
        if start and not self.tree.is_shared(parent_slot):
            slot_indices += self.tree.allocate_slots(end - start)
            return False
        key = (parent_slot, *_build_cache_keys(sequence.request, sequence.token_ids[start:end], start))
        is_duplicate = start == sequence.computed_count and key in batch_slots
        if is_duplicate:
            self.tree.increment_ref_counts(batch_slots[key])
        else:
            batch_slots[key] = self.tree.allocate_slots(end - start)
        slot_indices += batch_slots[key]
        return is_duplicate

    def _accept_tokens(self, sequence: _Sequence, sampled_ids: list[int]) -> Completion | None:
        """Append `sampled_ids` up to and including the first that differs from its speculative draft token.

        Return the completion if the request is finished, and None otherwise.
        """
        request = sequence.request
        for token_id in sampled_ids:
            sequence.generated_ids.append(token_id)
            if completion := request.build_completion_if_done(sequence.generated_ids, self._decode):
                return replace(completion, speculative_logprob=sequence.speculative_logprob)
            position = len(request.ids) + len(sequence.generated_ids) - 1
            if position == len(sequence.token_ids):
                sequence.token_ids.append(token_id)
            elif sequence.token_ids[position] != token_id:
                sequence.token_ids[position:] = [token_id]
                sequence.computed_count = position
                break
        return None

    def _finish_sequence(self, sequence: _Sequence) -> None:
        del self._running[sequence.index]
        self._free_indices.append(sequence.index)
        request = sequence.request
        if request.retain_kv_cache and self.tree.referenced_slot_count < self._max_slot_count // 2:
            end = len(request.ids) + len(sequence.generated_ids) - 1
            cache_keys = _build_cache_keys(request, sequence.token_ids[:end], 0)
            self.tree.pin_path(cache_keys, sequence.slot_indices[:end], len(request.ids) - 1)
        self.tree.release_path(sequence.slot_indices)


def _append_draft_tokens(sequences: list[_Sequence], forward_overhead_tokens: int) -> None:
    """Append speculative draft tokens, found by n-gram lookup, to each generating sequence that has none.

    A draft token costs one row of this batch. If accepted, it saves a later row and part of a pass's overhead.
    """
    row_count = sum([len(sequence.token_ids) - sequence.computed_count for sequence in sequences])
    min_probability = row_count / max(1, row_count + forward_overhead_tokens)
    for sequence in sequences:
        if (
            sequence.generated_ids
            and len(sequence.token_ids) == sequence.computed_count + 1
            and (draft_ids := sequence.proposer.propose_draft(sequence.token_ids, min_probability))
        ):
            sequence.token_ids += draft_ids[: sequence.request.max_new_tokens - len(sequence.generated_ids) - 1]


def _build_cache_keys(request: Request, token_ids: Sequence[int], start: int) -> Sequence[int]:
    """Return the prefix cache's key of each of `token_ids`, which begin at index `start` of the sequence of `request`.

    A token's key is its id. If its position id differs from its index, the upper bits of the key hold the difference.
    """
    if request.position_ids is None:
        return token_ids
    position_ids = request.get_position_ids(start, start + len(token_ids))
    pairs = enumerate(zip(token_ids, position_ids, strict=True), start)
    return [token_id + ((position_id - index) << 32) for index, (token_id, position_id) in pairs]


def _rewind_sequence(sequence: _Sequence, request: Request) -> None:
    """Reset `sequence` to the end of its prompt to run `request`, which must have the same prompt."""
    sequence.request = request
    sequence.token_ids = [*request.ids, *request.speculative_ids[: request.max_new_tokens - 1]]
    sequence.generated_ids = []
    sequence.proposer = NgramProposer()
    sequence.computed_count = len(request.ids) - 1
