"""Collects a trace and its answer for every item, from the data or by generating it with the model."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from typing import NamedTuple

from cot_readout.backends.base import Backend
from cot_readout.backends.segmented_generation import SegmentingBackend
from cot_readout.conditions.context import Edit
from cot_readout.data.items import Item
from cot_readout.data.traced_item import TracedItem, apply_closing_value
from cot_readout.errors import Skip
from cot_readout.execution.batching import complete_jobs
from cot_readout.execution.session import Session
from cot_readout.generation import REFUSAL_REASON, Request
from cot_readout.prompts.builder import PromptBuilder, PromptTooLong
from cot_readout.prompts.prefill import PrefillBuilder
from cot_readout.prompts.requests import ForcedAnswerRequest, FreeGenerationRequest
from cot_readout.storage.store import ItemResult, Store
from cot_readout.traces.outputs import ParsedOutput

# Database keys for generated outputs and their answers. The "stage:" prefix avoids collisions with condition names.
_OUTPUT_TASK = "stage:output"
_PARTIAL_OUTPUT_TASK = "stage:draft"
_UNMARKED_ANSWER_TASK = "stage:answer"


@dataclass(frozen=True)
class _OutputRecord:
    """A model's generated output for one problem, as stored in the database. Renaming a field breaks stored runs."""

    output: str
    finished: bool
    ids: tuple[int, ...] = ()
    skipped: str | None = None  # The reason why no output could be generated.
    is_too_long: bool = False

    def to_traced_item(self, item: Item, delimiter: str) -> TracedItem:
        if self.skipped:
            parsed = ParsedOutput("too_long" if self.is_too_long else "skipped", "")
            return TracedItem(item, parsed, skip_reason=self.skipped)
        traced = TracedItem.from_output(replace(item, output=self.output, finished=self.finished), delimiter)
        return replace(traced, ids=self.ids)


@dataclass(frozen=True)
class _AnswerRecord:
    """A database record of the answer that the model was prompted for because its trace stated no final answer.

    Renaming the field breaks stored runs.
    """

    answer: str | None


class _GenerationJob(NamedTuple):
    item: Item
    resumed_ids: tuple[int, ...]  # The tokens that an interrupted run had already generated for `item`.


def collect_traces(session: Session, items: list[Item]) -> list[TracedItem]:
    """Attach a reasoning trace to each item, from the data or the model, as `--traces` selects.

    Outputs that an earlier run generated and stored are reused.
    """
    source = session.setup.config.traces
    if source == "reference":
        return [TracedItem.from_reference(item) for item in items]
    if source == "own":
        traced_items = load_or_generate_outputs(session, items)
    else:
        traced_items = [TracedItem.from_output(item, session.setup.prompt_builder.delimiter) for item in items]
    return _fill_missing_answers(session, [apply_closing_value(traced) for traced in traced_items])


def find_items_without_output(store: Store, items: list[Item]) -> list[Item]:
    """Return the `items` for which `store` has no complete generated output."""
    completed_tasks = store.get_completed_tasks()
    return [item for item in items if (item.key, _OUTPUT_TASK) not in completed_tasks]


def load_or_generate_outputs(session: Session, items: list[Item]) -> list[TracedItem]:
    """Return the model's output for each of `items`, generating only those that the run has not stored."""
    store = session.store
    jobs = []
    for item in find_items_without_output(store, items):
        partial_records = store.read_rows(_OutputRecord, item.key, [_PARTIAL_OUTPUT_TASK])
        jobs.append(_GenerationJob(item, partial_records[0].ids if partial_records else ()))
    session.run_stage(_generate_traces, jobs, "Writing traces")
    delimiter = session.setup.prompt_builder.delimiter
    return [
        store.read_rows(_OutputRecord, item.key, [_OUTPUT_TASK])[0].to_traced_item(item, delimiter) for item in items
    ]


def _fill_missing_answers(session: Session, traced_items: list[TracedItem]) -> list[TracedItem]:
    """Obtain an answer for each trace that states none, by prompting the model with the trace and a delimiter."""
    completed_tasks = session.store.get_completed_tasks()
    pending_items = [
        traced
        for traced in traced_items
        if traced.is_missing_answer and (traced.item.key, _UNMARKED_ANSWER_TASK) not in completed_tasks
    ]
    session.run_stage(_read_out_answers, pending_items, "Reading unmarked traces")

    def apply_stored_answer(traced: TracedItem) -> TracedItem:
        (record,) = session.store.read_rows(_AnswerRecord, traced.item.key, [_UNMARKED_ANSWER_TASK])
        return replace(traced, parsed=traced.parsed._replace(answer=record.answer))

    return [apply_stored_answer(traced) if traced.is_missing_answer else traced for traced in traced_items]


def _generate_traces(
    prompt_builder: PromptBuilder, backend: Backend, jobs: Iterable[_GenerationJob]
) -> Iterator[ItemResult]:
    submitted: list[tuple[_GenerationJob, FreeGenerationRequest]] = []
    skipped_results: list[ItemResult] = []

    def submit_requests() -> Iterator[Request]:
        for job in jobs:
            try:
                generation = FreeGenerationRequest.from_item(prompt_builder, job.item)
            except Skip as skip:
                record = _OutputRecord("", False, skipped=str(skip), is_too_long=isinstance(skip, PromptTooLong))
                skipped_results.append(ItemResult(job.item.key, {_OUTPUT_TASK: [record]}))
                continue
            submitted.append((job, generation))
            yield replace(generation.request, resumed_ids=job.resumed_ids, stream_partial=True, retain_kv_cache=True)

    for index, completion in SegmentingBackend(backend).complete(submit_requests()):
        job, generation = submitted[index]
        task_name = _PARTIAL_OUTPUT_TASK if completion.is_partial else _OUTPUT_TASK
        model = prompt_builder.model
        stored_ids = () if model.chat_service else completion.ids
        record = _OutputRecord(generation.decode_output(completion), completion.finished, stored_ids)
        if completion.is_refused:
            record = _OutputRecord("", False, skipped=REFUSAL_REASON)
        token_count = model.estimate_token_count(completion.ids)
        yield ItemResult(job.item.key, {task_name: [record]}, is_partial=completion.is_partial, token_count=token_count)
    yield from skipped_results


def _read_out_answers(
    prompt_builder: PromptBuilder, backend: Backend, traced_items: Iterable[TracedItem]
) -> Iterator[ItemResult]:
    def build_job(traced: TracedItem) -> tuple[tuple[str, ForcedAnswerRequest | None], list[Request]]:
        try:
            readout = ForcedAnswerRequest(PrefillBuilder(prompt_builder, traced), Edit(traced.parsed.trace))
        except Skip:
            return (traced.item.key, None), []
        return (traced.item.key, readout), [readout.request]

    for (item_key, readout), completions in complete_jobs(backend, map(build_job, traced_items)):
        answer = readout.parse_answer(completions[0]) if readout else None
        yield ItemResult(item_key, {_UNMARKED_ANSWER_TASK: [_AnswerRecord(answer)]})
