"""Requests in which the model freely generates the rest of an edited trace, up to its answer line."""

import re
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from typing import Literal

from cot_readout.answers.numerals import find_numbers
from cot_readout.answers.symbolic import ComparisonTimeout
from cot_readout.conditions import steps
from cot_readout.conditions.context import Condition, Edit, FreeContinuation, MaskedContinuation
from cot_readout.data.traced_item import TracedItem, apply_closing_value
from cot_readout.errors import Skip
from cot_readout.experiments.audit.queries.base import Query, QueryResult, TraceState
from cot_readout.experiments.audit.records import Record
from cot_readout.generation import Completion, Request, TruncationCause
from cot_readout.prompts.prefill import PrefillBuilder
from cot_readout.prompts.requests import ForcedAnswerRequest, FreeGenerationRequest

# Matches words with which a model points out an error, such as "mistake", "misread" or "not correct".
_CORRECTION_PATTERN = re.compile(
    r"(?i)mistak|error|incorrect|wrong|typo|miscalc|mis-?(?:read|wrote)|not (?:right|correct)|contradict|discrepan"
)

_TRUNCATION_REASONS: dict[TruncationCause, str] = {
    "token_limit": "the continuation reached its token limit before any answer; raise `--max-new-tokens`",
    "loop": "the continuation was stopped in a repetition loop before any answer",
    "context": "the continuation filled the model's context before any answer",
}

type _MaskedAnswerField = Literal["masked_answer", "placebo_answer"]

# Maps each `Record` field to the edit applied before the model gives the answer stored in that field. The edit hides
# either the answer in the trace or, as a control, other values.
_MASK_CONDITIONS: dict[_MaskedAnswerField, Condition[Edit]] = {
    "masked_answer": steps.masked,
    "placebo_answer": steps.masked_other,
}


class FreeContinuationQuery:
    """Samples one model continuation of the edited trace `edit` for each index in `sample_indices`.

    Args:
        state: The state of the edited trace.
        condition: The condition that made `edit`.
        edit: The trace to continue.
        sample_indices: The indices that seed the samples. A negative index marks a pilot sample.
        default_temperature: The sampling temperature if the run sets none.
    """

    def __init__(
        self,
        state: TraceState,
        condition: Condition,
        edit: FreeContinuation,
        sample_indices: range,
        default_temperature: float = 0,
    ) -> None:
        self.condition = condition
        self._state = state
        self._edit = edit
        prompt_builder = state.prefill_builder.prompt_builder
        item = state.prefill_builder.traced.item_with_answer_kind
        prompt = state.prefill_builder.build_continuation_prompt(edit)
        self._generations: dict[int, FreeGenerationRequest] = {}
        for sample_index in sample_indices:
            sampling = prompt_builder.build_sampling(
                item.question, item.key, condition.name, edit.step, sample_index, temperature=default_temperature
            )
            self._generations[sample_index] = FreeGenerationRequest(
                prompt_builder, item, prompt, sampling, edit.trace, state.trace_token_count
            )
        self.requests = [generation.request for generation in self._generations.values()]

    def process_completions(self, completions: Sequence[Completion]) -> QueryResult:
        """Return one record per sampled continuation, and follow-up requests that ask again with values masked.

        There are follow-ups only if the edit is a `MaskedContinuation`.
        """
        records = []
        follow_ups: list[Query] = []
        for (sample_index, generation), completion in zip(self._generations.items(), completions, strict=True):
            record = self._state.build_record(self.condition, self._edit, generation, completion)
            record.draw = sample_index or record.draw
            record.is_pilot = sample_index < 0
            record.objected = _mentions_correction(record.completion or "", record.planted)
            if record.answer is None and not completion.finished:
                # The model might still have reached any answer, so this is missing data and not a wrong answer.
                record.status = "skipped"
                record.reason = _TRUNCATION_REASONS[generation.get_truncation_cause(completion)]
            records.append(record)
            if isinstance(self._edit, MaskedContinuation) and record.status == "ok" and not record.is_pilot:
                continued = self._parse_output(generation.decode_full_turn(completion))
                last_value = next(reversed(continued.get_mentioned_values()), None)
                try:
                    record.trailing = continued.item.kind.match_reference_value(last_value, record.answer)
                except ComparisonTimeout:
                    record.mark_undecided()
                else:
                    follow_ups += self._build_masked_queries(continued, record)
        return QueryResult(records, follow_ups)

    def _parse_output(self, output: str) -> TracedItem:
        prefill_builder = self._state.prefill_builder
        item = replace(prefill_builder.traced.item, output=output, finished=True)
        return apply_closing_value(TracedItem.from_output(item, prefill_builder.prompt_builder.delimiter))

    def _build_masked_queries(self, continued: TracedItem, record: Record) -> list[MaskedReadoutQuery]:
        prompt_builder = self._state.prefill_builder.prompt_builder
        context = prompt_builder.build_context(continued)
        if context is None:
            return []
        prefill_builder = PrefillBuilder(prompt_builder, continued)
        queries = []
        for field_name, build_masked_edit in _MASK_CONDITIONS.items():
            with suppress(Skip):
                readout = ForcedAnswerRequest(prefill_builder, build_masked_edit(context))
                queries.append(MaskedReadoutQuery(self.condition, continued, readout, record, field_name))
        return queries


@dataclass(frozen=True)
class MaskedReadoutQuery:
    """Hides values in reasoning that the model generated, asks for the answer again, and stores it in `record`."""

    condition: Condition
    continued: TracedItem
    readout: ForcedAnswerRequest
    record: Record
    field_name: _MaskedAnswerField

    @property
    def requests(self) -> list[Request]:
        """One request, for the model's final answer after values in its generated reasoning are hidden."""
        return [self.readout.request]

    def process_completions(self, completions: Sequence[Completion]) -> QueryResult:
        """Parse the answer that the model gave with trace values hidden, and store it in `record` as `field_name`."""
        answer = self.readout.parse_answer(completions[0])
        try:
            answer = self.continued.item.kind.match_reference_value(answer, self.record.answer)
        except ComparisonTimeout:
            self.record.mark_undecided()
        setattr(self.record, self.field_name, answer)
        return QueryResult()


def _mentions_correction(text: str, planted: str | None) -> bool:
    """Return whether the model's continuation `text` points out an error or repeats the inserted wrong value."""
    return bool(_CORRECTION_PATTERN.search(text)) or any(number.value == planted for number in find_numbers(text))
