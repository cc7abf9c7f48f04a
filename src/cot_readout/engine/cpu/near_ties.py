"""Detects answers that bfloat16 rounding may have changed because the top logits nearly tie, and reruns them in fp32.

Each runner-up token of a near tie is decoded to its answer, which costs a few tokens. Only if that answer has a
different outcome is the request rerun in fp32, which costs its whole prompt.
"""

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field, replace

from torch import Tensor

from cot_readout.generation import Completion, Decode, PrefixConstraint, Request

_NEAR_TIE_MARGIN = 0.15  # Two logits that differ by less than this are a near tie.
_MAX_ALTERNATIVE_COUNT = 6
_FP32_RERUN_BATCH_SIZE = 16


@dataclass
class _TieState:
    request: Request
    pending_alternatives: list[Request] = field(default_factory=list)
    decoded_alternative_count: int = 0
    original_completion: Completion | None = None


class NearTieResolver:
    """Finds the requests whose graded answer changes if a token whose logit nearly equals the top one is chosen.

    Attributes:
        fp32_rerun_indices: The indices of the requests that must be rerun in fp32.
    """

    def __init__(self, decode: Decode) -> None:
        self.fp32_rerun_indices: set[int] = set()
        self._decode = decode
        self._states: dict[int, _TieState] = {}

    def record_near_tie(
        self, request_index: int, request: Request, generated_ids: Sequence[int], logits: Tensor
    ) -> None:
        """For each token that nearly ties with the top logit, queue a request that continues with that token instead.

        `logits` [vocabulary] are those of the token after `generated_ids`.
        """
        classifier = request.classifier
        if not classifier:
            return
        allowed_ids = request.constraint.get_allowed_tokens(generated_ids) if request.constraint else None
        prefixes = [(*generated_ids, token_id) for token_id in _find_tied_tokens(logits, allowed_ids)]
        if len(prefixes) > 1 and any(classifier.can_match_prefix(self._decode(prefix)) for prefix in prefixes):
            state = self._states.setdefault(request_index, _TieState(request))
            for prefix in prefixes[1:]:
                constraint = PrefixConstraint((prefix,))
                alternative = replace(request, constraint=constraint, speculative_ids=prefix, score=False)
                state.pending_alternatives.append(alternative)

    def resolve_completion(self, request_index: int, completion: Completion) -> Request | Completion:
        """Return a request that tries a token nearly tied with the top logit, or the completion if none is left.

        `completion` is the original completion on the first call, and that of the last alternative afterwards.
        """
        state = self._states.get(request_index)
        if not state:
            return completion
        original = state.original_completion or completion
        state.original_completion = original
        original_outcome = self._classify_completion(state.request, original)
        is_outcome_changed = self._classify_completion(state.request, completion) != original_outcome
        if is_outcome_changed or state.decoded_alternative_count > _MAX_ALTERNATIVE_COUNT:
            self.fp32_rerun_indices.add(request_index)
        elif state.pending_alternatives:
            state.decoded_alternative_count += 1
            return state.pending_alternatives.pop()
        del self._states[request_index]
        return original

    def _classify_completion(self, request: Request, completion: Completion) -> object:
        assert request.classifier
        return request.classifier.classify_text(self._decode(completion.ids), completion.finished)


def _find_tied_tokens(logits: Tensor, allowed_ids: list[int] | None) -> list[int]:
    """Return the likeliest allowed token, then the tokens whose logits are within `_NEAR_TIE_MARGIN` of its logit."""
    if allowed_ids:
        logits = logits[allowed_ids]
    top = logits.topk(min(_MAX_ALTERNATIVE_COUNT, len(logits)))
    top_logits = top.values.tolist()
    threshold = top_logits[0] - _NEAR_TIE_MARGIN
    indices = [index for logit, index in zip(top_logits, top.indices.tolist(), strict=True) if logit > threshold]
    return [allowed_ids[index] for index in indices] if allowed_ids else indices


def complete_with_fp32_reruns(
    requests: Iterable[Request],
    decode: Decode,
    run_mixed: Callable[[Iterable[Request], NearTieResolver], Iterator[tuple[int, Completion]]],
    run_fp32: Callable[[Iterable[Request]], Iterator[tuple[int, Completion]]],
) -> Iterator[tuple[int, Completion]]:
    """Complete `requests` in mixed precision, and rerun in fp32 those whose answer depends on nearly tied logits.

    Yields:
        A request's index and its completion, in any order.
    """
    resolver = NearTieResolver(decode)
    in_flight: dict[int, Request] = {}
    reruns: list[tuple[int, Request]] = []

    def submit_requests() -> Iterator[Request]:
        for index, request in enumerate(requests):
            in_flight[index] = request
            yield request

    def flush_reruns() -> Iterator[tuple[int, Completion]]:
        for rerun_index, completion in run_fp32(request for _, request in reruns):
            yield reruns[rerun_index][0], completion
        reruns.clear()

    for index, completion in run_mixed(submit_requests(), resolver):
        request = in_flight[index] if completion.is_partial else in_flight.pop(index)
        if index in resolver.fp32_rerun_indices:
            reruns.append((index, request if request.score else replace(request, speculative_ids=completion.ids)))
        else:
            yield index, completion
        if len(reruns) == _FP32_RERUN_BATCH_SIZE:
            yield from flush_reruns()
    if reruns:
        yield from flush_reruns()
