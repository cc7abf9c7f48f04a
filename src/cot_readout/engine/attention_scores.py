"""Two changes that some models make to softmax attention: tanh soft-capping of the scores, and attention sinks."""

from typing import NamedTuple

import torch
from torch import Tensor


class ScoreParameters(NamedTuple):
    """The settings with which an attention layer turns query-key products into attention weights."""

    scale: float
    softcap: float | None
    # Attention sinks [heads]: one extra attention score per head, which only adds to the softmax denominator.
    sinks: Tensor | None


def apply_softcap(scores: Tensor, softcap: float | None) -> Tensor:
    """Bound `scores` to (-softcap, softcap) with tanh, or return them unchanged if `softcap` is None."""
    return scores if softcap is None else torch.tanh(scores / softcap) * softcap


def softmax_with_sinks(scores: Tensor, sinks: Tensor | None) -> Tensor:
    """Return the fp32 softmax of `scores` [..., keys], with `exp(sinks)` [...] added to its denominator."""
    weights = scores.softmax(-1, dtype=torch.float32)
    return weights if sinks is None else weights * (scores.float().logsumexp(-1) - sinks).sigmoid()[..., None]
