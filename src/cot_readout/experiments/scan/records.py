"""The records that `readout scan` saves. Their field names are SQLite keys and export columns, so do not rename."""

from dataclasses import dataclass

from cot_readout.experiments.base.original_outputs import OriginalOutput

TASK_NAME = "scan"  # The database key of a block's records.


@dataclass(kw_only=True)
class BlockMetadata:
    """The input file name and the database key of a block (batch) of model outputs that are saved together."""

    file: str
    block: str


@dataclass(kw_only=True)
class ScanRecord(OriginalOutput):
    """The analysis of one logged model output: its answer, its correctness and any arithmetic errors in its trace.

    Attributes:
        problem: The key that pairs outputs across scans: a hash of the question, or else the source's id.
        question: The question, if the source has one.
        answer_text: The answer as the model wrote it. `answer` is its normalized value.
        answer_line: The line of the output that states the answer, if the trace does not include it.
        answer_in_prose: Whether the answer comes from the last sentence, because the output has no answer line.
        false_steps: The text of the false equations in the trace.
        false_answer: Whether the answer is the result of a false equation.
        correct: Whether the answer equals the gold answer, or None if either is missing or the comparison timed out.
        logged_score: Whether the source log marks the output as correct.
        has_trace: Whether `trace` is non-empty. Summaries need this flag, because they do not load `trace`.
        trace: The output's text before the answer line.
    """

    problem: str | None
    question: str | None = None
    answer_text: str | None = None
    answer_line: str | None = None
    answer_in_prose: bool = False
    false_steps: list[str]
    false_answer: bool
    correct: bool | None = None
    logged_score: bool | None = None
    has_trace: bool = True
    trace: str = ""

    def __post_init__(self) -> None:
        self.correct = self.answer == self.gold if self.status == "ok" and self.gold else None

    def has_answer_and_trace(self) -> bool:
        """Return whether the output has a scored answer, and any text besides it."""
        return self.status == "ok" and self.has_trace

    def is_rated(self) -> bool:
        """Return whether the answer is separate from a trace. One in prose is the last value by construction."""
        return self.has_answer_and_trace() and not self.answer_in_prose

    def is_scored_by_log(self) -> bool:
        """Return whether the source log has a score for the output that can be compared with this tool's."""
        return self.gold is not None and self.logged_score is not None and self.status != "undecided"

    def has_score_mismatch(self) -> bool:
        """Return whether the source log and this tool disagree on whether the model's answer is correct."""
        return self.is_scored_by_log() and self.logged_score != bool(self.correct)


@dataclass(kw_only=True)
class ScanRow(ScanRecord, BlockMetadata):
    """One exported row: the analysis of a model output, plus its input file name and database key."""
