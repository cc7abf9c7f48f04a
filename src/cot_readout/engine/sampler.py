"""The selection of one token from its logits (greedy, sampled or constrained), and checks on logits."""

from collections.abc import Callable, Sequence

import torch
from torch import Tensor

from cot_readout.engine.random_draws import draw_token
from cot_readout.errors import ReadoutError
from cot_readout.generation import Request

# A callback per decoded token. It takes the request's index, the request, its tokens so far and the next-token logits.
type LogitsObserver = Callable[[int, Request, Sequence[int], Tensor], None]

# The largest accepted difference from reference logits, per dtype, relative to the norm of the mean-centred reference.
# The 16-bit limits are loose because correct attention kernels round differently.
_LOGIT_TOLERANCES = {torch.float32: 1e-3, torch.float16: 0.03, torch.bfloat16: 0.15}


def sample_token(request: Request, generated_ids: Sequence[int], logits: Tensor) -> int:
    """Return the token that follows `generated_ids`, given its `logits` [vocabulary].

    While `request.constraint` applies, the result is the likeliest allowed token, even for a request with `sampling`.
    """
    if request.constraint and (allowed_ids := request.constraint.get_allowed_tokens(generated_ids)):
        return allowed_ids[int(logits[allowed_ids].argmax())]
    if request.sampling:
        return draw_token(logits, request.sampling, len(generated_ids))
    return int(logits.argmax())


def compute_logprob(target_ids: Sequence[int], logits: Tensor) -> Tensor:
    """Return the summed log-probability [...] of `target_ids` under `logits` [..., len(target_ids), vocabulary]."""
    return logits.log_softmax(-1, dtype=torch.float32)[..., range(len(target_ids)), list(target_ids)].sum(-1)


def require_finite(logits: Tensor) -> Tensor:
    """Check that `logits` are finite enough to select a token from, and return them unchanged.

    Raises:
        ReadoutError: If the maximum of a row is NaN or infinite.
    """
    if not logits.amax(dim=-1).isfinite().all():
        raise ReadoutError(
            "The model returned NaN or infinite logits, so no token can be selected. "
            "Use `--dtype float32`; if that also fails, the weights are corrupt."
        )
    return logits


def find_logit_mismatch(logits: Tensor, expected: Tensor, dtype: torch.dtype) -> str | None:
    """Describe how far `logits` are from `expected`, or return None if they are within the tolerance for `dtype`."""
    centred_norm = (expected.float() - expected.float().mean(-1, keepdim=True)).norm(dim=-1)
    relative_error = ((logits.float() - expected).norm(dim=-1) / centred_norm).max().item()
    if relative_error <= _LOGIT_TOLERANCES[dtype]:
        return None
    return f"its logits differ from the plain model's by {relative_error:.1%}"
