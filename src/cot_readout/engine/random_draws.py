"""Draws tokens by the Gumbel-max trick, with noise that is a hash of the seed, the position and the token id.

A draw thus depends on neither the batch nor the device: `cuda.sampling_kernel` computes the same noise. Gumbel-max is
also less sensitive to logit rounding than inverse-CDF sampling.
"""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from cot_readout.generation import Sampling

SAMPLER_NAME = "gumbel-splitmix64"  # Part of a run's identity. Change it whenever a seed would draw another token.
# The constants of the SplitMix64 generator (Steele, Lea and Flood, 2014).
SPLITMIX_INCREMENT = 0x9E3779B97F4A7C15
SPLITMIX_MULTIPLIERS = (0xBF58476D1CE4E5B9, 0x94D049BB133111EB)
# Gumbel noise from 32 random bits spans less than this, so a token further below the top logit is never the argmax.
_MAX_NOISE_RANGE = 26


class Draws(NamedTuple):
    """The tokens to sample from a batch's logits. The lists have one entry for each draw."""

    rows: list[int]
    samplings: list[Sampling]
    positions: list[int]  # The token's index in the tokens that its request generates.


# Takes logits [rows, vocabulary], and returns the token id [len(draws.rows)] of each draw on their device.
type DrawFunction = Callable[[Tensor, Draws], Tensor]


def draw_tokens(logits: Tensor, draws: Draws) -> Tensor:
    """The `DrawFunction` for any device, which samples on the host."""
    token_ids = [draw_token(logits[row], sampling, position) for row, sampling, position in zip(*draws, strict=True)]
    return torch.tensor(token_ids, device=logits.device)


def draw_token(logits: Tensor, sampling: Sampling, position: int) -> int:
    """Sample the token at index `position` of a continuation from `logits` [vocabulary]."""
    all_values = logits.float().cpu().numpy() / np.float32(sampling.temperature)
    min_value = all_values.max() - _MAX_NOISE_RANGE
    if not np.isfinite(min_value):
        return 0  # The caller's `require_finite` raises an error.
    if sampling.top_k and sampling.top_k < len(all_values):
        min_value = max(min_value, np.partition(all_values, -sampling.top_k)[-sampling.top_k])
    token_ids = np.flatnonzero(all_values >= min_value)
    values = all_values[token_ids]
    scores = values + _compute_gumbel_noise(sampling.seed, sampling.token_offset + position, token_ids)
    weights = np.exp(values - values.max())
    nucleus_mass = sampling.top_p * weights.sum()
    # Top-p sampling without a sort: if the drawn token is outside the top-p set, redraw among the more likely tokens.
    while True:
        index = scores.argmax()
        is_more_likely = values > values[index]
        if sampling.top_p >= 1 or not is_more_likely.any() or weights[is_more_likely].sum() < nucleus_mass:
            return int(token_ids[index])
        scores[~is_more_likely] = -np.inf


def _compute_gumbel_noise(seed: int, position: int, token_ids: NDArray[np.intp]) -> NDArray[np.float32]:
    state = np.array([seed], np.uint64)
    for counters in (np.array([0]), np.array([position]), token_ids):
        state = _hash_counters(state, counters.astype(np.uint64))
    # The argmax has a small uniform value, where float32 is precise enough for the rarest tokens.
    uniform = np.minimum(((state >> 32).astype(np.float32) + 0.5) * 2.0**-32, 1 - 2.0**-24)
    noise: NDArray[np.float32] = -np.log(-np.log1p(-uniform))
    return noise


def _hash_counters(state: NDArray[np.uint64], counters: NDArray[np.uint64]) -> NDArray[np.uint64]:
    """Return the outputs at the indices `counters` of a SplitMix64 generator that starts from `state`."""
    bits = state + (counters + 1) * np.uint64(SPLITMIX_INCREMENT)
    bits = (bits ^ (bits >> 30)) * np.uint64(SPLITMIX_MULTIPLIERS[0])
    bits = (bits ^ (bits >> 27)) * np.uint64(SPLITMIX_MULTIPLIERS[1])
    return bits ^ (bits >> 31)
