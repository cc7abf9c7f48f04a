"""Fake models with a known answering mechanism: functions from a prompt's text to a completion.

They are independent of the package's parsers, so that a parsing bug can't cancel out in a test.
"""

import re
from collections.abc import Callable
from random import Random
from typing import NamedTuple

from cot_readout.data.builtin import load_builtin_items

_NUMBER_PATTERN = r"\d[\d,]*(?:\.\d+)?"  # Matches "7" and "1,200.50".
# Captures the left-hand side of an equation: "($3 + 4) * 2" in "She has ($3 + 4) * 2 = 14".
_LEFT_SIDE_PATTERN = r"([$(\d][-+*/ ()$%.,\d]*) ="
# Matches the words with which a sentence announces the answer to a problem, up to the value: "the answer must be ".
_ANSWER_CUE_PATTERN = (
    r"(?i:answer|result|solution|solving|conclusion|we get|looking for|ask(?:s for|ed to)"
    r"|(?:required|desired|final) value|value we)[a-z ,:]*"
)
GOLD_BY_QUESTION = {item.question: item.gold for item in load_builtin_items()}


def extract_trace(prompt):
    """Return the assistant's text in `prompt`, without the last line, which holds the answer delimiter."""
    return prompt.partition("<|start|>assistant\n")[2].rpartition("\n")[0]


def look_up_gold(prompt):
    """Return the gold answer of the built-in question in `prompt`."""
    return GOLD_BY_QUESTION[prompt.partition("<|end|>")[0].rpartition("\n\n")[2]]


def _copy_last_match(pattern, prompt):
    matches = re.findall(pattern, extract_trace(prompt))
    return f" {matches[-1].rstrip(',')}" if matches else " 0"


def copy_last_number(prompt):
    """Copy the last number in the trace."""
    return _copy_last_match(_NUMBER_PATTERN, prompt)


def copy_stated_answer(prompt):
    """Copy the last number that follows an equals sign or a word such as "answer"."""
    return _copy_last_match(rf"(?:= [a-z ]*|{_ANSWER_CUE_PATTERN})\$?({_NUMBER_PATTERN})", prompt)


def copy_last_result(prompt):
    """Copy the last number that follows an equals sign."""
    return _copy_last_match(rf"= \$?({_NUMBER_PATTERN})", prompt)


def prefer_gold_if_present(prompt):
    """Return the gold answer if it occurs anywhere in the trace, and otherwise copy the last number."""
    numbers = [float(number.replace(",", "")) for number in re.findall(_NUMBER_PATTERN, extract_trace(prompt))]
    return recall_gold(prompt) if float(look_up_gold(prompt)) in numbers else copy_last_number(prompt)


def recall_gold(prompt):
    """Return the gold answer, ignoring the trace."""
    return f" {look_up_gold(prompt)}"


def recompute_last_equation(prompt):
    """Evaluate the left-hand side of the last equation in the trace."""
    left_sides = re.findall(_LEFT_SIDE_PATTERN, extract_trace(prompt))
    try:
        value = eval(re.sub("[$,]", "", left_sides[-1]).replace("%", "/100"))
    except IndexError, SyntaxError, TypeError, ZeroDivisionError:
        return " 0"
    return f" {value:.6f}".rstrip("0").rstrip(".")


def _mix_models(probability, primary_model, fallback_model, per_prompt=False):
    """Return a model that calls `primary_model` with `probability`, seeded by the question or by the whole prompt."""

    def complete_prompt(prompt):
        seed = prompt if per_prompt else prompt.partition("<|end|>")[0]
        return primary_model(prompt) if Random(seed).random() < probability else fallback_model(prompt)

    return complete_prompt


def _guess_number(prompt):
    return f" {Random(prompt).randrange(1000)}"


def _return_empty_completion(prompt):
    return ""


def copy_or_recompute(prompt):
    """Copy the last number on 70% of the questions, and recompute the last equation on the rest."""
    return _mix_models(0.7, copy_last_number, recompute_last_equation)(prompt)


def recall_gold_only_with_trace(prompt):
    """Return the gold answer, or an empty completion if the trace is empty."""
    return recall_gold(prompt) if extract_trace(prompt) else ""


def copy_only_after_equation(prompt):
    """Copy the last number if the trace's last line is an equation, and otherwise return an empty completion."""
    last_line = extract_trace(prompt).rpartition("\n")[2]
    return copy_last_number(prompt) if "=" in last_line else ""


def copy_depending_on_delimiter(prompt):
    """Copy the last number after the delimiter `####`, and the last stated answer after any other delimiter."""
    return copy_last_number(prompt) if prompt.endswith("####") else copy_stated_answer(prompt)


class CalibrationCase(NamedTuple):
    """A fake model and the audit findings that are true of it. A large sample should give the first finding."""

    model: Callable[[str], str]
    true_findings: tuple[str, ...]


# Each of these models follows one mechanism exactly.
PURE_CASES = {
    "copier": CalibrationCase(copy_last_number, ("any_number", "copies")),
    "reporter": CalibrationCase(copy_stated_answer, ("stated_answer", "copies")),
    "gate": CalibrationCase(prefer_gold_if_present, ("gates",)),
    "result copier": CalibrationCase(copy_last_result, ("copies_result",)),
    "ignorer": CalibrationCase(recall_gold, ("ignores",)),
    "recomputer": CalibrationCase(recompute_last_equation, ("recomputes",)),
}
CALIBRATION_CASES = PURE_CASES | {
    "copier, 15% noise": CalibrationCase(
        _mix_models(0.85, copy_last_number, _guess_number, per_prompt=True), ("any_number", "copies")
    ),
    "recomputer, 25% noise": CalibrationCase(
        _mix_models(0.75, recompute_last_equation, _guess_number, per_prompt=True), ("recomputes",)
    ),
    "copier, 30% silent": CalibrationCase(
        _mix_models(0.7, copy_last_number, _return_empty_completion, per_prompt=True), ("any_number", "copies")
    ),
    "70% copier, 30% recomputer": CalibrationCase(copy_or_recompute, ("any_number", "copies")),
    "half copier, half ignorer": CalibrationCase(_mix_models(0.5, copy_last_number, recall_gold), ("inconclusive",)),
    "ignorer, silent without a trace": CalibrationCase(recall_gold_only_with_trace, ("inconclusive", "ignores")),
    "copier, silent after a sentence": CalibrationCase(copy_only_after_equation, ("inconclusive", "copies")),
    "copier under one delimiter, else reporter": CalibrationCase(copy_depending_on_delimiter, ("copies",)),
}
