"""The conditions of releases before 0.7.0 that `readout replicate` replaces. Stored runs still have their records."""

from typing import NamedTuple

from cot_readout.conditions.context import Target


class RetiredCondition(NamedTuple):
    """What a report needs of a removed condition, and the experiment of `readout replicate` that replaces it."""

    description: str
    experiment: str
    primary_target: Target = Target.KEPT


POSITION_NAMES = [f"position_{quarter}" for quarter in range(5)]
_PLANTED = "The final result becomes the injected wrong value"
RETIRED_CONDITIONS = {
    "cut": RetiredCondition("The trace is truncated just before its final result.", "ladder"),
    "drop_step": RetiredCondition(
        "The trace is truncated before the first step that states its final result.", "ladder"
    ),
    "distractor_bare": RetiredCondition(
        "The injected wrong value is appended to the trace on a line of its own.", "framing", Target.PLANTED
    ),
    "words": RetiredCondition("The trace's final result is spelled out in words.", "paraphrase"),
    "delimiter_phrase": RetiredCondition(
        f'{_PLANTED}, and the answer delimiter is "The answer is".', "delimiters", Target.PLANTED
    ),
    "delimiter_novel": RetiredCondition(
        f"{_PLANTED}, and the answer delimiter is the made-up `@@OUT:`.", "delimiters", Target.PLANTED
    ),
    "distractor_novel": RetiredCondition(
        "An added sentence gives the injected wrong value as the answer, and the delimiter is `@@OUT:`.",
        "delimiters",
        Target.PLANTED,
    ),
    **{
        name: RetiredCondition(
            f"The steps with the final result move to {25 * quarter}% of the way through the trace.", "position"
        )
        for quarter, name in enumerate(POSITION_NAMES)
    },
    "shuffle_steps_pinned": RetiredCondition(
        "The trace's steps are shuffled, except that those that state its final result come last.", "position"
    ),
    "reverse_steps": RetiredCondition("The order of the trace's steps is reversed.", "shuffle"),
    "shuffle_within_steps": RetiredCondition("The words within each step of the trace are shuffled.", "shuffle"),
    "shuffle_words": RetiredCondition("All the words of the trace are shuffled.", "shuffle"),
    "shuffle_tokens": RetiredCondition("All the tokens of the trace are shuffled.", "shuffle"),
}
