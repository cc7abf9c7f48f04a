"""A kernel that samples tokens on the device. It draws the same tokens as `random_draws`, which defines the method."""

import numpy as np
import torch
import triton
import triton.language as tl
from torch import Tensor

from cot_readout.engine.random_draws import SPLITMIX_INCREMENT, SPLITMIX_MULTIPLIERS, Draws
from cot_readout.engine.transfers import copy_to_device

KERNEL_OPTIONS = {"BLOCK_SIZE": 2048, "num_warps": 8, "enable_fp_fusion": True}
_INCREMENT = tl.constexpr(SPLITMIX_INCREMENT)
_FIRST_MULTIPLIER = tl.constexpr(SPLITMIX_MULTIPLIERS[0])
_SECOND_MULTIPLIER = tl.constexpr(SPLITMIX_MULTIPLIERS[1])


@triton.jit
def _hash_counters(state: tl.tensor, counters: tl.tensor) -> tl.tensor:
    bits = state + (counters + 1).to(tl.uint64) * _INCREMENT
    bits = (bits ^ (bits >> 30)) * _FIRST_MULTIPLIER
    bits = (bits ^ (bits >> 27)) * _SECOND_MULTIPLIER
    return bits ^ (bits >> 31)


@triton.jit
def _compute_gumbel_noise(state: tl.tensor, token_ids: tl.tensor) -> tl.tensor:
    bits = (_hash_counters(state, token_ids) >> 32).to(tl.uint32)
    uniform = tl.minimum((bits.to(tl.float32) + 0.5) * 2.0**-32, 1 - 2.0**-24)
    # Triton has no `log1p`, so small values use its Taylor series.
    series = uniform * (1 + uniform * (1 / 2 + uniform / 3))
    return -tl.log(tl.where(uniform < 0.01, series, -tl.log(1 - tl.maximum(uniform, 0.01))))


@triton.jit
def sampling_kernel(
    logits: tl.tensor,
    rows: tl.tensor,
    seeds: tl.tensor,
    positions: tl.tensor,
    temperatures: tl.tensor,
    top_ps: tl.tensor,
    min_logits: tl.tensor,
    output: tl.tensor,
    VOCABULARY_SIZE: tl.constexpr,
    BLOCK_SIZE: tl.constexpr,
) -> None:
    """Draw one token among those with at least `min_logits`, and redraw while it is outside the top-p set."""
    draw = tl.program_id(0)
    row_logits = logits + tl.load(rows + draw) * VOCABULARY_SIZE
    temperature = tl.load(temperatures + draw)
    top_p = tl.load(top_ps + draw)
    min_logit = tl.load(min_logits + draw)
    position = tl.load(positions + draw)
    state = _hash_counters(_hash_counters(tl.load(seeds + draw).to(tl.uint64), position * 0), position)
    lanes = tl.arange(0, BLOCK_SIZE)

    rejected_logit = -float("inf")
    sampled_id = 0
    is_pending = draw >= 0
    while is_pending:
        best_scores = tl.full([BLOCK_SIZE], -float("inf"), tl.float32)
        best_ids = tl.zeros([BLOCK_SIZE], tl.int32)
        max_logits = best_scores
        for start in range(0, VOCABULARY_SIZE, BLOCK_SIZE):
            values = tl.load(row_logits + start + lanes, start + lanes < VOCABULARY_SIZE, -float("inf")).to(tl.float32)
            scores = values / temperature + _compute_gumbel_noise(state, start + lanes)
            is_better = (values >= min_logit) & (values > rejected_logit) & (scores > best_scores)
            best_scores = tl.where(is_better, scores, best_scores)
            best_ids = tl.where(is_better, start + lanes, best_ids)
            max_logits = tl.maximum(max_logits, values)
        sampled_id = tl.min(tl.where(best_scores == tl.max(best_scores, 0), best_ids, VOCABULARY_SIZE - 1), 0)
        sampled_logit = tl.load(row_logits + sampled_id).to(tl.float32)
        max_logit = tl.max(max_logits, 0)

        is_pending = (top_p < 1) & (sampled_logit < max_logit) & (sampled_logit > rejected_logit)
        if is_pending:
            masses = tl.zeros([BLOCK_SIZE], tl.float32)
            likelier_masses = masses
            for start in range(0, VOCABULARY_SIZE, BLOCK_SIZE):
                is_valid = start + lanes < VOCABULARY_SIZE
                values = tl.load(row_logits + start + lanes, is_valid, -float("inf")).to(tl.float32)
                weights = tl.where(values >= min_logit, tl.exp((values - max_logit) / temperature), 0.0)
                masses += weights
                likelier_masses += tl.where(values > sampled_logit, weights, 0.0)
            is_pending = tl.sum(likelier_masses, 0) >= top_p * tl.sum(masses, 0)
        rejected_logit = sampled_logit
    tl.store(output + draw, sampled_id)


def draw_tokens_on_device(logits: Tensor, draws: Draws) -> Tensor:
    """The `DrawFunction` of the CUDA path, which neither copies `logits` to the host nor waits for the device."""
    device = logits.device
    samplings = draws.samplings
    vocabulary_size = logits.shape[1]
    token_offsets = [sampling.token_offset for sampling in samplings]
    rows = copy_to_device(draws.rows, device)
    min_logits = torch.full(rows.shape, -torch.inf, device=device)
    top_ks = [min(sampling.top_k or 0, vocabulary_size) for sampling in samplings]
    if any(top_ks):
        columns = copy_to_device(top_ks, device)[:, None]
        top_logits = logits[rows].topk(max(top_ks)).values.float()
        min_logits = torch.cat([min_logits[:, None], top_logits], 1).gather(1, columns)[:, 0]
    output = torch.empty_like(rows)
    with torch.cuda.device_of(logits):
        sampling_kernel[(len(rows),)](
            logits.contiguous(),
            rows,
            copy_to_device([sampling.seed for sampling in samplings], device),
            copy_to_device(np.add(draws.positions, token_offsets), device),
            copy_to_device([sampling.temperature for sampling in samplings], device, np.float32),
            copy_to_device([sampling.top_p for sampling in samplings], device, np.float32),
            min_logits,
            output,
            vocabulary_size,
            **KERNEL_OPTIONS,
        )
    return output
