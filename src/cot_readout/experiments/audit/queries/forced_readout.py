"""Requests the model's answer directly after an edited trace and a prefilled answer delimiter, such as `####`."""

from collections.abc import Sequence
from dataclasses import replace

from cot_readout.backends.constrained_retry import RetryableRequest
from cot_readout.conditions.context import Condition, Edit, Target
from cot_readout.experiments.audit.queries.base import QueryResult, TraceState
from cot_readout.generation import Completion, Request
from cot_readout.prompts.requests import ForcedAnswerRequest


class ForcedReadoutQuery:
    """Requests the model's answer to one edited trace.

    If the backend provides log-probabilities, it also scores the trace's answer and the inserted wrong value.
    """

    def __init__(self, state: TraceState, condition: Condition, edit: Edit) -> None:
        self.condition = condition
        self._state = state
        self._edit = edit
        self._planted = edit.planted or state.planted
        self._readout = ForcedAnswerRequest(state.prefill_builder, edit, self._planted)
        self.requests = self._build_requests()

    def process_completions(self, completions: Sequence[Completion]) -> QueryResult:
        """Return the record of the model's answer, with the log-probabilities of the candidate answers if scored."""
        record = self._state.build_record(self.condition, self._edit, self._readout, completions[0])
        record.wording = self._edit.wording
        record.steps_after = self._edit.steps_after
        record.own_order_chance = self._edit.identity_probability
        if len(completions) == 2:
            planted_logprob, kept_logprob = (completion.speculative_logprob for completion in completions)
            record.logprob = kept_logprob
            if planted_logprob is not None and kept_logprob is not None:
                record.margin = planted_logprob - kept_logprob
        return QueryResult([record])

    def _build_requests(self) -> list[Request]:
        """Return the request for the model's answer, or two if two answers' log-probabilities are needed.

        With two requests, the first scores the inserted wrong value, and the second scores the trace's answer.
        """
        target = self.condition.primary_target
        prompt_builder = self._state.prefill_builder.prompt_builder
        can_score = prompt_builder.model.can_score and prompt_builder.readout_form == "prefill"
        if not can_score or target not in (Target.KEPT, Target.PLANTED):
            return [self._readout.request]
        kept_request = self._build_scoring_request(self._state.context.trace.answer)
        if not self._planted or target is Target.KEPT:
            return [kept_request]
        score_only_request = replace(kept_request, max_new_tokens=1, fallback_constraint=None, classifier=None)
        return [self._build_scoring_request(self._planted), score_only_request]

    def _build_scoring_request(self, value: str) -> RetryableRequest:
        value_ids = self._readout.encode_answer(self._state.context.format_value(value))
        return replace(self._readout.request, speculative_ids=value_ids, score=True)
