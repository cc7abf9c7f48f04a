"""The paper's conditions that change the position ids of a trace's tokens, and not its text (App. C)."""

from collections.abc import Callable
from dataclasses import dataclass
from itertools import accumulate

from cot_readout.conditions.context import Context, Edit, Suite, Target
from cot_readout.conditions.protocol.shuffles import step_shuffle

_STRETCH_FACTOR = 2.5
_MAX_GAP = 5

SUITE = Suite()


@dataclass(frozen=True, kw_only=True)
class PositionEdit(Edit):
    """An edit whose trace tokens have other position ids. `get_gap(k)` is the increment before its k-th token."""

    get_gap: Callable[[int], int]

    def build_position_ids(self, token_count: int, trace_span: range) -> tuple[int, ...]:
        """Return the position ids of a prompt in which the trace has the token indices `trace_span`."""
        gaps = (self.get_gap(index - trace_span.start) if index in trace_span else 1 for index in range(1, token_count))
        return tuple(accumulate(gaps, initial=0))


@SUITE.add(Target.GOLD)
def ordered_stretched(context: Context) -> Edit:
    """The position ids of the unedited trace advance 2.5 times as fast, rounded down."""
    return PositionEdit(
        context.trace.text, get_gap=lambda index: int(_STRETCH_FACTOR * (index + 1)) - int(_STRETCH_FACTOR * index)
    )


@SUITE.add(Target.GOLD)
def ordered_gaps(context: Context) -> Edit:
    """The position ids of the unedited trace advance by random gaps of 1 to 5."""
    return _add_random_gaps(context, context.trace.text)


@SUITE.add(Target.GOLD)
def shuffled_gaps(context: Context) -> Edit:
    """The steps are shuffled as in `step_shuffle`, and the position ids advance by random gaps of 1 to 5."""
    return _add_random_gaps(context, step_shuffle(context).trace)


def _add_random_gaps(context: Context, trace: str) -> Edit:
    random = context.random("position gaps")
    return PositionEdit(trace, get_gap=lambda _: random.randint(1, _MAX_GAP))
