"""The unit of a batch, which the scheduler passes to the model runner."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass

from cot_readout.generation import Request


@dataclass(slots=True)
class Chunk:
    """Consecutive tokens of one sequence that are scheduled in one batch.

    `slot_indices` and `generated_ids` may be the scheduler's own lists, because a copy would cost time in proportion
    to the sequence's length at every step. They are valid only until the scheduler's next call.

    Attributes:
        token_ids: The tokens to compute.
        slot_indices: The KV cache slots of the whole sequence so far, which end with the slots of `token_ids`.
        logit_count: How many of the last tokens need logits.
        scored_ids: The speculative tokens whose log-probability is computed from those logits, if any.
        request: The sequence's request.
        generated_ids: The tokens that the sequence has generated, without unverified draft tokens.
        request_index: The index of `request` in the scheduler's input.
        is_duplicate: Whether an earlier chunk of the batch ends with the same slots, and computes them for both.
        sequence_index: A small integer that identifies the sequence while it runs, and is reused afterwards.
        is_first_chunk: Whether this is the sequence's first chunk. Later chunks change only the slots of `token_ids`.
    """

    token_ids: list[int]
    slot_indices: list[int]
    logit_count: int
    scored_ids: tuple[int, ...] = ()
    request: Request | None = None
    generated_ids: Sequence[int] = ()
    request_index: int = 0
    is_duplicate: bool = False
    sequence_index: int = 0
    is_first_chunk: bool = True

    @property
    def start_position(self) -> int:
        """The position in the sequence of the first token that this batch computes."""
        return len(self.slot_indices) - len(self.token_ids)

    @property
    def position_ids(self) -> Sequence[int]:
        """The position ids of the tokens that this batch computes."""
        end = len(self.slot_indices)
        start = end - len(self.token_ids)
        return self.request.get_position_ids(start, end) if self.request else range(start, end)

    @property
    def new_slot_indices(self) -> list[int]:
        """The KV cache slots of the sequence's tokens that this batch computes."""
        return self.slot_indices[-len(self.token_ids) :]

    @property
    def draft_ids(self) -> list[int]:
        """The unverified tokens that end `token_ids`. Each is compared with the token that the previous row selects."""
        return self.token_ids[len(self.token_ids) - self.logit_count + 1 :]


def count_computed_tokens(chunks: Iterable[Chunk]) -> int:
    """Return the number of tokens that a batch's forward pass computes. Identical sequences count once."""
    return sum([len(chunk.token_ids) for chunk in chunks if not chunk.is_duplicate])
