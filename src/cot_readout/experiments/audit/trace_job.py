"""The unit of work of an audit: one trace with all its edits, processed in one or more rounds of requests."""

from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from itertools import batched, groupby
from math import ceil
from typing import NamedTuple

from cot_readout.backends.base import Backend
from cot_readout.conditions.context import Condition, Context, Edit, FreeContinuation, MaskedContinuation, Resampling
from cot_readout.data.traced_item import TracedItem
from cot_readout.errors import Skip
from cot_readout.execution.batching import complete_jobs
from cot_readout.execution.job_builder import build_jobs
from cot_readout.experiments.audit.queries.base import Query, TraceState
from cot_readout.experiments.audit.queries.forced_readout import ForcedReadoutQuery
from cot_readout.experiments.audit.queries.free_continuation import FreeContinuationQuery, MaskedReadoutQuery
from cot_readout.experiments.audit.queries.resampling import ResamplingQuery
from cot_readout.experiments.audit.records import Record, TraceMetadata
from cot_readout.experiments.base.original_outputs import UNDECIDED_REASON
from cot_readout.generation import Completion, Request
from cot_readout.prompts.builder import PromptBuilder, PromptTooLong
from cot_readout.prompts.prefill import PrefillBuilder
from cot_readout.prompts.requests import ForcedAnswerRequest, FreeGenerationRequest
from cot_readout.storage.store import ItemResult
from cot_readout.traces.trace import get_value_position

# The number of preliminary (pilot) continuations per trace prefix. If their answers agree, fewer samples follow.
PILOT_SAMPLE_COUNT = 4
# The number of traces per batch, for traces whose later model requests depend on the results of earlier ones.
_MULTI_ROUND_BATCH_SIZE = 4
_REQUESTS_PER_MASKED_SAMPLE = 3  # The continuation, and its readouts with the answer and with other values masked.


@dataclass(frozen=True)
class SampleCounts:
    """The number of continuations that an audit samples per edited trace, and the limit on tested steps.

    Attributes:
        free: The number of continuations per `FreeContinuation`.
        resampled: The number of continuations per `Resampling` whose pilot samples disagree.
        max_steps: Overrides the step limit of the conditions that make one edit per step.
    """

    free: int = 1
    resampled: int = 0
    max_steps: int | None = None


class TraceJobSpec(NamedTuple):
    """The picklable input from which a worker builds a `TraceJob`."""

    traced: TracedItem
    conditions: list[Condition]
    sample_counts: SampleCounts


def run_trace_jobs(
    prompt_builder: PromptBuilder, backend: Backend, specs: Iterable[TraceJobSpec]
) -> Iterator[ItemResult]:
    """Run the edits of each trace in `specs` through the model, and yield each trace's result when it completes.

    Single-round jobs form one stream. Multi-round jobs run in small batches, so that their results are saved early.
    """
    jobs = build_jobs(_create_job, specs, prompt_builder)
    for is_multi_round, group in groupby(jobs, lambda job: job.is_multi_round):
        if is_multi_round:
            for batch in batched(group, _MULTI_ROUND_BATCH_SIZE, strict=False):
                yield from _run_rounds(backend, batch)
        else:
            yield from _run_rounds(backend, group)


def _create_job(spec: TraceJobSpec, prompt_builder: PromptBuilder) -> TraceJob:
    return TraceJob(spec.traced, spec.conditions, prompt_builder, spec.sample_counts)


def _run_rounds(backend: Backend, jobs: Iterable[TraceJob]) -> Iterator[ItemResult]:
    unfinished_jobs = []
    for job, completions in complete_jobs(backend, ((job, job.requests) for job in jobs)):
        if result := job.process_completions(completions):
            yield result
        else:
            unfinished_jobs.append(job)
    if unfinished_jobs:
        yield from _run_rounds(backend, unfinished_jobs)


class TraceJob:
    """Builds the requests for all edits of a trace, and turns their completions into records.

    Attributes:
        is_multi_round: Whether some requests depend on the completions of earlier requests.
    """

    def __init__(
        self,
        traced: TracedItem,
        conditions: Sequence[Condition],
        prompt_builder: PromptBuilder,
        sample_counts: SampleCounts | None = None,
    ) -> None:
        self.is_multi_round = any(issubclass(condition.edit_type, MaskedContinuation) for condition in conditions)
        self._traced = traced
        self._sample_counts = sample_counts or SampleCounts()
        self._planted: str | None = None
        self._queries: list[Query] = []
        self._records: dict[str, list[Record]] = {}
        self._skip_reasons: dict[Condition, str] = {}

        prefill_builder = PrefillBuilder(prompt_builder, traced)
        is_undecided = traced.status == "undecided"
        context = None if is_undecided else prompt_builder.build_context(traced, self._sample_counts.max_steps)
        self._metadata = build_trace_metadata(traced, context, str(prompt_builder.config.traces))
        self._metadata.readout_form = prompt_builder.readout_form
        if traced.parsed.status == "truncated" and traced.ids is not None:
            generation = FreeGenerationRequest.from_item(prompt_builder, traced.item)
            self._metadata.truncation_cause = generation.get_truncation_cause(
                Completion(traced.ids, traced.item.finished)
            )
            self._metadata.token_limit = generation.request.max_new_tokens
        try:
            context = _require_editable_trace(prefill_builder, context)
        except Skip as skip:
            # An unusable trace is skipped in every condition, so that all conditions cover the same items.
            self._skip_reasons = dict.fromkeys(conditions, str(skip))
            self._metadata.exceeds_context = isinstance(skip, PromptTooLong)
            return
        with suppress(Skip):
            self._planted = context.planted
        state = TraceState(prefill_builder, context, self._planted)
        for condition in conditions:
            try:
                self._queries += self._build_queries(state, condition)
            except Skip as skip:
                self._skip_reasons[condition] = str(skip)

    @property
    def requests(self) -> list[Request]:
        """The model requests that this trace needs next. Their completions go to `process_completions`."""
        return [request for query in self._queries for request in query.requests]

    def list_worst_case_requests(self) -> list[Request]:
        """Return `requests`, repeated to stand in for all the requests of later rounds, for an estimate of the cost."""
        requests = []
        for query in self._queries:
            repeat_count = 1
            if isinstance(query, ResamplingQuery):
                repeat_count += ceil(_REQUESTS_PER_MASKED_SAMPLE * self._sample_counts.resampled / PILOT_SAMPLE_COUNT)
            elif issubclass(query.condition.edit_type, MaskedContinuation):
                repeat_count = _REQUESTS_PER_MASKED_SAMPLE
            requests += list(query.requests) * repeat_count
        return requests

    def process_completions(self, completions: Sequence[Completion]) -> ItemResult | None:
        """Process the completions of `requests`. Return the trace's result, or None if another round is needed."""
        follow_ups: list[Query] = []
        start = 0
        for query in self._queries:
            end = start + len(query.requests)
            result = query.process_completions(completions[start:end])
            self._records.setdefault(query.condition.task_name, []).extend(result.records)
            follow_ups += result.follow_ups
            start = end
        # Order the follow-up requests so that long free generations are submitted before short answer-only requests.
        self._queries = sorted(follow_ups, key=lambda query: isinstance(query, MaskedReadoutQuery))
        if self._queries:
            return None
        item = self._traced.item
        for condition, reason in self._skip_reasons.items():
            self._records[condition.task_name] = [
                Record(condition=condition.name, status="skipped", reason=reason, planted=self._planted, draw=item.draw)
            ]
        return ItemResult(item.key, self._records, self._metadata)

    def _build_queries(self, state: TraceState, condition: Condition) -> list[Query]:
        counts = self._sample_counts
        queries: list[Query] = []
        prefixes = []
        for edit in condition.build_edits(state.context):
            match edit:
                case Edit():
                    queries.append(ForcedReadoutQuery(state, condition, edit))
                case Resampling():
                    # Resample all prefixes of a trace in one query, because the number of continuations to sample from
                    # a prefix depends on the pilot answers of the adjacent prefixes.
                    prefixes.append(edit)
                case FreeContinuation():
                    queries.append(FreeContinuationQuery(state, condition, edit, range(counts.free)))
        if prefixes:
            queries.append(ResamplingQuery(state, condition, prefixes, PILOT_SAMPLE_COUNT, counts.resampled))
        return queries


def _require_editable_trace(prefill_builder: PrefillBuilder, context: Context | None) -> Context:
    """Return `context`, or raise `Skip` if the trace is missing, cannot be prefilled or has no scored answer."""
    traced = prefill_builder.traced
    if traced.skip_reason:
        raise Skip(traced.skip_reason)
    if traced.status == "undecided":
        raise Skip(UNDECIDED_REASON)
    # Building the request raises `Skip` if the unedited trace is too long or contains a control token.
    ForcedAnswerRequest(prefill_builder, Edit(traced.parsed.trace))
    if context is not None:
        return context
    if traced.parsed.status == "truncated":
        raise Skip("the model's output was truncated before it stated a final answer")
    raise Skip("the trace states no final answer, and prompting the model for one gave no parsable answer")


def build_trace_metadata(traced: TracedItem, context: Context | None, trace_source: str) -> TraceMetadata:
    """Return the properties of the unedited trace of `traced`. `context` is None if the trace has no answer."""
    item = traced.item
    values = traced.get_mentioned_values()
    equations = context.trace.equations if context else []
    return TraceMetadata(
        item=item.id,
        cluster=item.cluster,
        question=item.question,
        gold=item.gold,
        trace_source=trace_source,
        output=traced.output,
        original_trace=traced.parsed.trace,
        original_trailing=values[-1] if values else None,
        gold_place=get_value_position(item.gold, values),
        trace_status=traced.status,
        trace_answer=traced.answer,
        trace_answer_text=traced.answer_text,
        answer_in_prose=traced.answer_in_prose,
        has_thinking=bool(traced.parsed.thinking),
        trace_draw=item.draw,
        mentions=len(context.trace.conclusion) if context else 0,
        states_answer=bool(context and (context.trace.conclusion or context.trace.skip_reason)),
        strict=bool(context and context.is_strict),
        equations_hold=all(equation.holds for equation in equations) if equations else None,
    )
