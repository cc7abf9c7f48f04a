"""The `Query` interface (model requests plus their completion handler), and the state shared by one trace's queries."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple, Protocol

from cot_readout.answers.symbolic import ComparisonTimeout
from cot_readout.conditions.context import AnyEdit, Condition, Context
from cot_readout.experiments.audit.records import Record
from cot_readout.generation import REFUSAL_REASON, Completion, Request
from cot_readout.prompts.prefill import PrefillBuilder
from cot_readout.prompts.requests import ForcedAnswerRequest, FreeGenerationRequest


class Query(Protocol):
    """Model requests for an edited trace that are submitted together, and the handler of their completions."""

    @property
    def condition(self) -> Condition:
        """The experimental condition, such as `replace`, under which the results of these requests are stored."""

    @property
    def requests(self) -> Sequence[Request]:
        """The generation requests to send to the inference backend."""

    def process_completions(self, completions: Sequence[Completion]) -> QueryResult:
        """Handle one completion per request, in the order of `requests`."""


class QueryResult(NamedTuple):
    """The result records parsed from a group of completions, and the follow-up requests to send to the model next."""

    records: Sequence[Record] = ()
    follow_ups: Sequence[Query] = ()


@dataclass(frozen=True)
class TraceState:
    """The inputs shared by all requests for one trace: prompt builder, parsed trace and the wrong value to inject.

    Attributes:
        prefill_builder: Builds the trace's prompts.
        context: The input of the trace's conditions.
        planted: `context.planted`, or None if no wrong value exists for the trace.
    """

    prefill_builder: PrefillBuilder
    context: Context
    planted: str | None

    @cached_property
    def trace_token_count(self) -> int:
        """The number of tokens in the unedited trace."""
        model = self.prefill_builder.prompt_builder.model
        return model.estimate_token_count(model.encode(self.prefill_builder.traced.parsed.trace))

    def build_record(
        self,
        condition: Condition,
        edit: AnyEdit,
        source: ForcedAnswerRequest | FreeGenerationRequest,
        completion: Completion,
    ) -> Record:
        """Parse the model's `completion` of the request `source` into a `Record` with the fields of all edit types."""
        traced = self.prefill_builder.traced
        kind = traced.item_with_answer_kind.kind
        model = self.prefill_builder.prompt_builder.model
        decode = model.decode
        planted = edit.planted or self.planted
        reference_values = traced.get_reference_values(planted, edit.implied)
        trailing_mention = source.trailing_mention
        trailing = kind.to_stored_value(trailing_mention.value, reference_values) if trailing_mention else None
        answer = source.parse_answer(completion)
        first_attempt_ids = completion.first_attempt_ids
        record = Record(
            condition=condition.name if edit.step is None else f"{condition.name}@{edit.step}",
            status="unparsed" if answer is None else "ok",
            draw=traced.item.draw,
            completion=decode(completion.ids),
            pressed=first_attempt_ids is not None,
            unpressed_completion=None if first_attempt_ids is None else decode(first_attempt_ids),
            answer=answer,
            trailing=trailing,
            implied=edit.implied,
            planted=planted,
            step=edit.step,
            logprob=completion.speculative_logprob,
            trace=edit.trace,
            prompt=source.prompt.text,
            prompt_ids=None if model.chat_service else source.request.ids,
        )
        if completion.is_refused:
            record.status = "skipped"
            record.reason = REFUSAL_REASON
        try:
            record.answer = kind.match_reference_value(answer, *reference_values.values())
        except ComparisonTimeout:
            record.mark_undecided()
        return record
