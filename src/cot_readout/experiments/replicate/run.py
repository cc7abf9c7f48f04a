"""Runs the paper's experiments for each model. One model on one data set is one run directory."""

import gc
from collections import defaultdict
from collections.abc import Mapping
from contextlib import AbstractContextManager
from itertools import groupby
from pathlib import Path

from cot_readout.backends.base import ModelSpec
from cot_readout.backends.registry import resolve_model
from cot_readout.conditions.protocol import PROTOCOL_CONDITIONS, position_ids
from cot_readout.data.items import Dataset
from cot_readout.data.traced_item import TracedItem
from cot_readout.errors import ReadoutError, UnsupportedModelError, log_warning
from cot_readout.execution.backend_loader import BackendLoader
from cot_readout.execution.session import Session, open_session
from cot_readout.execution.setup import RunSetup
from cot_readout.execution.trace_collection import load_or_generate_outputs
from cot_readout.execution.weights_check import require_same_weights
from cot_readout.experiments.audit.records import Record
from cot_readout.experiments.audit.stored_readouts import iter_stored_readouts
from cot_readout.experiments.base.run import Run, finish_run
from cot_readout.experiments.replicate.config import ReplicateConfig
from cot_readout.experiments.replicate.datasets import load_datasets, prepare_protocol_run
from cot_readout.experiments.replicate.job import (
    ProtocolJobSpec,
    Task,
    build_protocol_metadata,
    is_solved,
    run_protocol_jobs,
)
from cot_readout.experiments.replicate.model_results import collect_model_results
from cot_readout.experiments.replicate.outputs import build_output_record, restore_trace
from cot_readout.experiments.replicate.planning import (
    Workload,
    estimate_workload,
    find_skip_reason,
    needs_generation,
    plan_tasks,
    print_workload,
)
from cot_readout.experiments.replicate.protocol import DatasetOption, get_task_name, has_enough_solved
from cot_readout.experiments.replicate.records import FREE_GENERATION, SKIP_PREFIX, ProtocolRecord
from cot_readout.experiments.replicate.results import Replication
from cot_readout.hashing import compute_digest
from cot_readout.reporting.page_files import require_replaceable_page
from cot_readout.storage.directory import REPORT_NAME
from cot_readout.storage.store import ItemResult


def run_replication(config: ReplicateConfig) -> Replication:
    """Run, resume or extend the experiments of `config`, and write the report if `config.report` is set.

    Raises:
        ReadoutError: An option is invalid, a model or a data set can't be loaded, or the report would overwrite one of
            the user's files.
    """
    sources = [source for entry in config.models for source in (entry if isinstance(entry, list | tuple) else [entry])]
    if not sources:
        raise ReadoutError("`replicate` got no models. Give at least one hub id or local directory.")
    if len(sources) > 1 and (config.served_model or config.revision or config.tokenizer is not None):
        raise ReadoutError("`--served-model`, `--revision` and `tokenizer` describe one model, but there are several.")
    datasets = load_datasets(config)
    # Resolve all models first, so that a wrong name fails before hours of work on the others.
    models = [resolve_model(config.model_copy(update={"model": source})) for source in sources]
    examples = config.get_arguments().get("shots_from")
    settings = [[dict(model.identity) for model in models], config.get_identity(), config.chat, examples]
    digest = compute_digest([*settings, [dataset.compute_digest() for dataset in datasets.values()]], sort_keys=True)
    directory = config.output_directory or Path("runs", f"replicate_{digest[:8]}")
    if config.report:
        require_replaceable_page(directory / REPORT_NAME)

    runs_by_model = []
    for source, model in zip(sources, models, strict=True):
        model_config = config.model_copy(update={"models": [source], "out": None, "report": False})
        runs_by_model.append(_run_model(model_config, model, datasets, config.output_directory))
        gc.collect()  # Free the weights before the next model loads.
    arguments = config.model_copy(update={"models": sources}).get_arguments()
    replication = Replication(collect_model_results(runs_by_model), directory, arguments)
    for model_results in replication.models:
        for message in model_results.get_warnings():
            log_warning(message)
    if config.report:
        replication.report()
    return replication


def _run_model(
    config: ReplicateConfig, model: ModelSpec, datasets: Mapping[DatasetOption, Dataset], parent: Path | None
) -> list[Run]:
    loader = BackendLoader(model, config.progress)
    setups = {option: prepare_protocol_run(config, model, option, dataset) for option, dataset in datasets.items()}

    def open_dataset_session(option: DatasetOption) -> AbstractContextManager[Session]:
        label = "replicate" if option == "data" else f"replicate {option}"
        return open_session("replicate", setups[option], parent, label, loader, dataset_option=option)

    workloads = []
    for option, setup in setups.items():
        with open_dataset_session(option) as session:
            require_same_weights(session, iter_stored_readouts(session.store))
            workloads.append(estimate_workload(setup, session.store))
            if len(workloads) == len(setups):
                total = Workload(*map(sum, zip(*workloads, strict=True)))
                print_workload(session, total, f"{model.name}: if it solves every problem,")
    runs = []
    for option, setup in setups.items():
        with open_dataset_session(option) as session:
            runs.append(_run_dataset(session, setup, option))
    return runs


def _run_dataset(session: Session, setup: RunSetup[ReplicateConfig], option: DatasetOption) -> Run:
    config = setup.config
    outputs = _collect_outputs(session, setup)
    if config.traces == "reference":
        traces = [TracedItem.from_reference(item) for item in setup.items]
    else:
        traces = [restore_trace(output, setup.prompt_builder.delimiter) for output in outputs]
    if outputs:
        _save_outputs(session, outputs, traces)
        session.add_to_scope([item.key for item in setup.items], [FREE_GENERATION])

    solved_traces: list[TracedItem] = []
    for _, group in groupby(traces, lambda traced: get_task_name(traced.item.id, option)):
        task_traces = list(group)
        if has_enough_solved(sum(map(is_solved, task_traces)), len(task_traces)):
            solved_traces += filter(is_solved, task_traces)
    has_edits = any(experiment.name != FREE_GENERATION for experiment in config.get_experiments())
    if has_edits and solved_traces:
        message_prefix = f"{setup.dataset.name}: {len(solved_traces):,} of {len(traces):,} traces reach gold, and need"
        print_workload(session, estimate_workload(setup, session.store), message_prefix)
        _run_edits(session, setup, solved_traces)
    session.record_completion()
    return finish_run(session.store, config)


def _run_edits(session: Session, setup: RunSetup[ReplicateConfig], traces: list[TracedItem]) -> None:
    """Run the text edits, and then each mechanistic experiment. One that the model can't run gets a skipped record."""
    tasks = plan_tasks(setup)
    position_names = {condition.name for condition in position_ids.SUITE}
    _run_tasks(session, traces, [task for task in tasks if task.condition_name not in position_names])
    for name in (experiment.name for experiment in setup.config.get_experiments()):
        part_count = len(session.scope.parts)
        try:
            if reason := find_skip_reason(name, setup.model):
                raise UnsupportedModelError(reason)
            if name == "position_ids":
                _run_tasks(session, traces, [task for task in tasks if task.condition_name in position_names])
            elif name in ("heads", "patching"):
                from cot_readout.experiments.replicate.mechanisms import run  # A lazy import, since it loads torch.

                if name == "heads":
                    run.run_head_ablations(session, traces, setup.config.permutation_alpha)
                else:
                    run.run_head_patching(session, traces)
        except UnsupportedModelError as error:
            del session.scope.parts[part_count:]
            _save_skip(session, traces, name, str(error))


def _run_tasks(session: Session, traces: list[TracedItem], tasks: list[Task]) -> None:
    if tasks:
        session.add_to_scope([traced.item.key for traced in traces], [task.key for task in tasks])
        session.run_stage(run_protocol_jobs, _build_job_specs(session, traces, tasks), "Reading out")


def _save_skip(session: Session, traces: list[TracedItem], experiment_name: str, reason: str) -> None:
    task_key = SKIP_PREFIX + experiment_name
    records = {task_key: [Record(condition=task_key, status="skipped", reason=reason)]}
    for traced in traces:
        metadata = build_protocol_metadata(session.setup.prompt_builder, traced)
        # A partial result may be replaced, and a later command may have another reason.
        session.store.save_result(ItemResult(traced.item.key, records, metadata, is_partial=True))
    session.add_to_scope([traced.item.key for traced in traces], [task_key])


def _collect_outputs(session: Session, setup: RunSetup[ReplicateConfig]) -> list[TracedItem]:
    if setup.config.traces == "given":
        return [TracedItem.from_output(item, setup.prompt_builder.delimiter) for item in setup.items]
    return load_or_generate_outputs(session, setup.items) if needs_generation(setup.config) else []


def _save_outputs(session: Session, outputs: list[TracedItem], traces: list[TracedItem]) -> None:
    prompt_builder = session.setup.prompt_builder
    completed_tasks = session.store.get_completed_tasks()
    for output, traced in zip(outputs, traces, strict=True):
        if (output.item.key, FREE_GENERATION) not in completed_tasks:
            records = {FREE_GENERATION: [build_output_record(output, prompt_builder.delimiter)]}
            session.store.save_result(
                ItemResult(output.item.key, records, build_protocol_metadata(prompt_builder, traced))
            )


def _build_job_specs(session: Session, traces: list[TracedItem], tasks: list[Task]) -> list[ProtocolJobSpec]:
    """Return a job for each trace with pending `tasks`. It gets the stored records, to reuse those with its prompts."""
    stored_keys: defaultdict[str, set[str]] = defaultdict(set)
    for item_key, task_key in session.store.get_completed_tasks():
        if task_key.partition("#")[0] in PROTOCOL_CONDITIONS:
            stored_keys[item_key].add(task_key)
    specs = []
    for traced in traces:
        item_key = traced.item.key
        if pending_tasks := [task for task in tasks if task.key not in stored_keys[item_key]]:
            records = session.store.read_rows(
                ProtocolRecord, item_key, sorted(stored_keys[item_key]), include_large_fields=True
            )
            specs.append(ProtocolJobSpec(traced, pending_tasks, records))
    return specs
