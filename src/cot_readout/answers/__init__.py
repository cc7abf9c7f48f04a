"""Parses, compares and formats answers: numbers, multiple-choice options and expressions. It imports no model code."""

from collections.abc import Iterator

from cot_readout.answers.choice import Choice
from cot_readout.answers.expression import Expression
from cot_readout.answers.kind import AnswerKind
from cot_readout.answers.number import Number

# The parser classes, one per answer type. Order matters: each question uses the first class that parses its gold
# answer. If a data set mixes types, its prompt requests the last type in this tuple that is common in the data set.
ANSWER_KINDS: tuple[type[AnswerKind], ...] = (Number, Choice, Expression)


def find_answer_kinds(question: str, gold: str = "") -> Iterator[AnswerKind]:
    """Yield a parser for each answer type (number, multiple choice, expression) that applies to `question`."""
    for kind_class in ANSWER_KINDS:
        if kind := kind_class.from_question(question, gold):
            yield kind


def infer_answer_kind(question: str) -> AnswerKind:
    """Return the answer parser when there is no gold answer: `Choice` if `question` lists options, else `Number`."""
    return Choice.from_question(question, "") or Number.from_question(question, "")
