"""Metrics of a model's unedited outputs. They need no inference, so both `scan` and `audit` report them."""

import re
from collections import Counter
from collections.abc import Collection, Iterable
from dataclasses import dataclass

from cot_readout.data.traced_item import OutputStatus
from cot_readout.stats.estimates import Estimate, SummaryModel, estimate_proportion
from cot_readout.traces.trace import VALUE_POSITIONS, ValuePosition

UNDECIDED_REASON = "undecided, because comparing the answer with another expression timed out"
_OPTION_LABEL = re.compile(r"\([A-Z]\)")  # Matches the stored form of a multiple-choice answer, such as "(B)".


@dataclass(kw_only=True)
class OriginalOutput:
    """The answer, the gold answer and the last trace value of one unedited model output.

    Attributes:
        trailing: The last value in the trace.
        gold_place: The position of the gold answer among the values in the trace.
    """

    item: str
    cluster: str | None
    status: OutputStatus
    answer: str | None
    gold: str | None
    trailing: str | None
    gold_place: ValuePosition | None

    def is_right(self) -> bool:
        """Return whether the model's output states a final answer that equals the gold answer."""
        return self.status == "ok" and self.answer == self.gold

    def is_wrong(self) -> bool:
        """Return whether the model's output states a final answer that differs from a known gold answer."""
        return self.status == "ok" and self.gold not in (None, self.answer)

    def is_rated(self) -> bool:
        """Return whether the output counts in the rates that relate its answer to the values in its trace."""
        return self.status == "ok"

    def is_copy(self) -> bool:
        """Return whether the model's final answer equals the last value in its reasoning trace."""
        return self.answer == self.trailing


class OutputCounts(SummaryModel):
    """Counts of model outputs by parse status (answered, no answer line, truncated), and their accuracy."""

    answered: int
    unmarked: int
    truncated: int
    too_long: int = 0  # Items whose prompt left no room in the context window for an output.
    undecided: int = 0  # Outputs whose comparison with the gold answer timed out. They are not in `answered`.
    correct: int | None  # The number of correct outputs, or None if no problem has a gold answer.
    accuracy_by_gold_place: dict[ValuePosition, Estimate | None]


def get_answer_noun(gold_answers: Iterable[str | None]) -> str:
    """Return the reports' noun for an answer: "option" if every gold answer is a label like "(B)", else "number"."""
    label_matches = [_OPTION_LABEL.fullmatch(gold) for gold in gold_answers if gold]
    return "option" if label_matches and all(label_matches) else "number"


def count_outputs(outputs: Collection[OriginalOutput], comparison_count: int = 1) -> OutputCounts:
    """Count `outputs` by parse status, and estimate accuracy grouped by where the gold answer occurs in the trace."""
    status_counts = Counter(output.status for output in outputs)
    answered = [output for output in outputs if output.status == "ok"]
    has_gold = any(output.gold for output in outputs)
    accuracy_by_position = {}
    for position in VALUE_POSITIONS:
        matching = [output for output in answered if output.gold_place == position and output.is_rated()]
        accuracy_by_position[position] = estimate_proportion(matching, OriginalOutput.is_right, comparison_count)
    return OutputCounts(
        answered=len(answered),
        unmarked=status_counts["unmarked"],
        truncated=status_counts["truncated"],
        too_long=status_counts["too_long"],
        undecided=status_counts["undecided"],
        correct=sum(output.is_right() for output in answered) if has_gold else None,
        accuracy_by_gold_place=accuracy_by_position,
    )


def compute_unedited_copy_rates(
    outputs: Collection[OriginalOutput], comparison_count: int = 1
) -> dict[str, Estimate | None]:
    """Estimate how often the final answer equals the trace's last value, separately for right and wrong answers."""
    right_outputs = [output for output in outputs if output.is_right()]
    wrong_outputs = [output for output in outputs if output.is_wrong()]
    return {
        "free_copy_right": estimate_proportion(right_outputs, OriginalOutput.is_copy, comparison_count),
        "free_copy_wrong": estimate_proportion(wrong_outputs, OriginalOutput.is_copy, comparison_count),
    }
