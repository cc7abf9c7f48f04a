"""Selects all the next tokens of a batch on the device of its logits: greedy, sampled or constrained."""

from collections.abc import Callable
from itertools import islice
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from cot_readout.engine.chunk import Chunk
from cot_readout.engine.random_draws import DrawFunction, Draws
from cot_readout.engine.sampler import require_finite
from cot_readout.engine.transfers import copy_to_device, start_copy_to_host


class SamplerOutput(NamedTuple):
    """The selected tokens and requested log-probabilities of one batch, which are passed back to the scheduler."""

    token_ids: list[int]  # The selected next token for each position of the batch that has logits.
    logprobs: list[float]  # The summed log-probability of each continuation that a request asked to score.


type PendingOutput = Callable[[], SamplerOutput]  # Waits for the device, and returns the output of a batch.


class _SamplingPlan:
    """The rows of a batch's logits that need more than their likeliest token."""

    def __init__(self, chunks: list[Chunk]) -> None:
        self.draws = Draws([], [], [])
        self.allowed_ids_by_row: dict[int, list[int]] = {}
        self.scored_rows: list[int] = []
        self.scored_ids: list[int] = []
        self.scored_lengths: list[int] = []
        first_row = 0
        for chunk in chunks:
            request = chunk.request
            assert request
            if chunk.scored_ids:
                self.scored_rows += range(first_row, first_row + len(chunk.scored_ids))
                self.scored_ids += chunk.scored_ids
                self.scored_lengths.append(len(chunk.scored_ids))
            if request.constraint:
                # A row after a rejected draft token is discarded, so every row may assume that its drafts are accepted.
                for offset in range(chunk.logit_count):
                    previous_ids = [*chunk.generated_ids, *chunk.draft_ids[:offset]]
                    if allowed_ids := request.constraint.get_allowed_tokens(previous_ids):
                        self.allowed_ids_by_row[first_row + offset] = allowed_ids
            if request.sampling:
                for offset in range(chunk.logit_count):
                    self.draws.rows.append(first_row + offset)
                    self.draws.samplings.append(request.sampling)
                    self.draws.positions.append(len(chunk.generated_ids) + offset)
            first_row += chunk.logit_count


@torch.inference_mode()
def start_sampling(chunks: list[Chunk], logits: Tensor, draw_tokens: DrawFunction) -> PendingOutput:
    """Queue the selection of a batch's next tokens, and the scoring of the continuations that requests asked to score.

    Args:
        chunks: The batch.
        logits: [rows, vocabulary], with `logit_count` rows for each chunk.
        draw_tokens: The sampler for the device of `logits`.
    """
    plan = _SamplingPlan(chunks)
    device = logits.device
    max_logits, token_ids = logits.max(-1)
    if plan.draws.rows:
        token_ids.index_copy_(0, copy_to_device(plan.draws.rows, device), draw_tokens(logits, plan.draws))
    if plan.allowed_ids_by_row:
        rows = copy_to_device(list(plan.allowed_ids_by_row), device)
        candidates = copy_to_device(_pad_rows(list(plan.allowed_ids_by_row.values())), device)
        best_columns = logits[rows[:, None], candidates].argmax(-1, keepdim=True)
        token_ids.index_copy_(0, rows, candidates.gather(1, best_columns)[:, 0])
    token_logprobs = max_logits[:0]
    if plan.scored_rows:
        rows, scored_ids = copy_to_device([plan.scored_rows, plan.scored_ids], device)
        token_logprobs = logits[rows].log_softmax(-1, dtype=torch.float32).gather(1, scored_ids[:, None])[:, 0]
    wait_for_copies = start_copy_to_host(max_logits, token_ids, token_logprobs)

    def wait_for_output() -> SamplerOutput:
        max_logits, token_ids, token_logprobs = wait_for_copies()
        require_finite(max_logits[:, None])
        logprobs = iter(token_logprobs.tolist())
        return SamplerOutput(token_ids.tolist(), [sum(islice(logprobs, length)) for length in plan.scored_lengths])

    return wait_for_output


def _pad_rows(rows: list[list[int]]) -> np.ndarray:
    """Return `rows` as a matrix. A short row repeats its first entry, which leaves its best entry unchanged."""
    matrix = np.empty((len(rows), max(map(len, rows))), np.int64)
    for matrix_row, row in zip(matrix, rows, strict=True):
        matrix_row[: len(row)] = row
        matrix_row[len(row) :] = row[0]
    return matrix
