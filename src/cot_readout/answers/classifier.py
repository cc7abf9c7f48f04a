"""Classifies a model's generated answer by the candidate answer (such as the gold answer) that it equals."""

from dataclasses import dataclass

from cot_readout.answers.kind import AnswerKind
from cot_readout.answers.symbolic import ComparisonTimeout

_OTHER_ANSWER = "another"


@dataclass(frozen=True)
class AnswerClassifier:
    """Classifies generated text by its answer: one of `candidate_answers` (such as the gold), any other, or none."""

    kind: AnswerKind
    candidate_answers: frozenset[str]

    def can_match_prefix(self, text: str) -> bool:
        """Return False only if the partly generated answer `text` cannot be completed to any candidate answer."""
        return self.kind.can_match_prefix(text, self.candidate_answers)

    def classify_text(self, text: str, is_finished: bool) -> str | None:
        """Return the answer in `text` if it is in `candidate_answers`, else "another", or None if there is none."""
        answer = self.kind.parse_readout(text, is_finished)
        try:
            answer = self.kind.match_reference_value(answer, *self.candidate_answers)
        except ComparisonTimeout:
            return _OTHER_ANSWER  # This only steers decoding. The stored record is marked as undecided.
        return answer if answer is None or answer in self.candidate_answers else _OTHER_ANSWER
