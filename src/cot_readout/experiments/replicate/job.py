"""The unit of work of a replication: the edits of one trace, with each distinct prompt read out once."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from typing import NamedTuple

from cot_readout.backends.base import Backend
from cot_readout.conditions.protocol import PROTOCOL_CONDITIONS
from cot_readout.conditions.protocol.corruption import is_gold_one_op_reachable
from cot_readout.data.traced_item import TracedItem
from cot_readout.errors import Skip
from cot_readout.execution.batching import complete_jobs
from cot_readout.execution.job_builder import build_jobs
from cot_readout.experiments.audit.trace_job import build_trace_metadata
from cot_readout.experiments.replicate.readouts import Readout, ReadoutBuilder
from cot_readout.experiments.replicate.records import ProtocolMetadata, ProtocolRecord
from cot_readout.generation import Completion, Request
from cot_readout.prompts.builder import PromptBuilder
from cot_readout.prompts.prefill import TokenIds
from cot_readout.storage.store import ItemResult

type _PromptKey = tuple[TokenIds | None, tuple[int, ...] | None]  # The token ids and the position ids.


class Task(NamedTuple):
    """One condition with the index of one of its seeds."""

    condition_name: str
    draw: int = 0

    @property
    def key(self) -> str:
        """The database key of the task's record."""
        return f"{self.condition_name}#{self.draw}" if self.draw else self.condition_name


class ProtocolJobSpec(NamedTuple):
    """The picklable input of a job: a solved trace, its pending tasks, and the records that it already has."""

    traced: TracedItem
    tasks: Sequence[Task]
    stored_records: Sequence[ProtocolRecord]


def is_solved(traced: TracedItem) -> bool:
    """Return whether `traced` has a trace whose answer is the gold answer."""
    return traced.answer == traced.item.gold and bool(traced.parsed.trace)


def build_protocol_metadata(prompt_builder: PromptBuilder, traced: TracedItem) -> ProtocolMetadata:
    """Return the properties of the unedited trace of `traced`."""
    audit_context = prompt_builder.build_context(traced)
    metadata = ProtocolMetadata(**vars(build_trace_metadata(traced, audit_context, str(prompt_builder.config.traces))))
    if is_solved(traced):
        context = ReadoutBuilder(prompt_builder, traced).context
        metadata.is_solved = True
        metadata.step_count = len(context.trace.steps)
        metadata.token_count = context.token_count
        metadata.gold_count = len(context.trace.conclusion)
        metadata.is_one_op = is_gold_one_op_reachable(context)
    return metadata


def run_protocol_jobs(
    prompt_builder: PromptBuilder, backend: Backend, specs: Iterable[ProtocolJobSpec]
) -> Iterator[ItemResult]:
    """Read out the edits of each trace in `specs`, and yield each trace's result when it completes."""
    jobs = build_jobs(_ProtocolJob, specs, prompt_builder)
    for job, completions in complete_jobs(backend, ((job, job.build_requests()) for job in jobs)):
        yield job.process_completions(completions)


class _ProtocolJob:
    def __init__(self, spec: ProtocolJobSpec, prompt_builder: PromptBuilder) -> None:
        self._metadata = build_protocol_metadata(prompt_builder, spec.traced)
        self._builder = ReadoutBuilder(prompt_builder, spec.traced)
        self._records_by_prompt = {(record.prompt_ids, record.position_ids): record for record in spec.stored_records}
        self._skipped_records: dict[str, list[ProtocolRecord]] = {}
        self._readouts: dict[Task, Readout] = {}
        self._new_readouts: dict[_PromptKey, Readout] = {}
        for task in spec.tasks:
            self._add_task(task)

    def build_requests(self) -> list[Request]:
        """Return one request for each prompt that has no record yet."""
        return [readout.request for readout in self._new_readouts.values()]

    def process_completions(self, completions: Sequence[Completion]) -> ItemResult:
        """Return the record of every task, given the completions of `build_requests`."""
        for (key, readout), completion in zip(self._new_readouts.items(), completions, strict=True):
            self._records_by_prompt[key] = self._builder.build_record(readout, completion)
        records = dict(self._skipped_records)
        for task, (_, edit, _, request) in self._readouts.items():
            records[task.key] = [
                replace(
                    self._records_by_prompt[request.ids, request.position_ids],
                    condition=task.condition_name,
                    draw=task.draw,
                    trace=edit.trace,
                    planted=edit.planted,
                    wording=edit.wording,
                    steps_after=edit.steps_after,
                )
            ]
        return ItemResult(self._metadata.item, records, self._metadata)

    def _add_task(self, task: Task) -> None:
        try:
            readout = self._builder.build_readout(PROTOCOL_CONDITIONS[task.condition_name], task.draw)
        except Skip as skip:
            record = ProtocolRecord(condition=task.condition_name, status="skipped", reason=str(skip), draw=task.draw)
            self._skipped_records[task.key] = [record]
            return
        self._readouts[task] = readout
        key = readout.request.ids, readout.request.position_ids
        if key not in self._records_by_prompt:
            self._new_readouts.setdefault(key, readout)
