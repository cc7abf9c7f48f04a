"""Lists the tasks of one model's run on one data set, and estimates the tokens and the time that they take."""

from itertools import islice
from math import ceil
from typing import NamedTuple

from cot_readout.backends.base import ModelSpec
from cot_readout.conditions.protocol import PROTOCOL_CONDITIONS, STOCHASTIC_CONDITION_NAMES, distractors
from cot_readout.data.items import Item
from cot_readout.execution.session import Session
from cot_readout.execution.setup import RunSetup
from cot_readout.execution.trace_collection import find_items_without_output
from cot_readout.experiments.replicate.config import ReplicateConfig
from cot_readout.experiments.replicate.job import Task
from cot_readout.experiments.replicate.protocol import ProtocolExperiment
from cot_readout.experiments.replicate.records import FREE_GENERATION
from cot_readout.progress import format_rough_count
from cot_readout.storage.store import Store

# The assumed lengths of a trace that is not generated yet, and of a readout that appends a sentence to a cached trace.
_TRACE_TOKENS = 200
_THINKING_TRACE_TOKENS = 1500
_APPENDED_TOKENS = 15
_READOUT_TOKENS = 4
# The typical cost of an item in whole passes over its prompt, as the mean of a ranking item and a test item.
_PASSES_PER_ITEM = {"heads": 25, "patching": 3}
_MAX_HEAD_ITEMS = 200
_APPENDING_CONDITION_NAMES = {condition.name for condition in distractors.SUITE}


class Workload(NamedTuple):
    """Estimated token counts: those that the model generates, and those of prompts that no cache holds."""

    generated_count: int
    prompt_count: int


def find_skip_reason(experiment_name: str, model: ModelSpec) -> str | None:
    """Return why `model` can't run the experiment, or None if nothing is known against it before its weights load."""
    if experiment_name in ("heads", "patching") and model.head_shape is None:
        return "It needs a local model on the fast engine, to change the outputs of attention heads."
    if experiment_name == "position_ids" and not model.can_set_positions:
        return "It needs a local model with rotary position embeddings on the fast engine."
    return None


def get_supported_experiments(setup: RunSetup[ReplicateConfig]) -> list[ProtocolExperiment]:
    """Return the selected experiments that have no skip reason for the model."""
    return [
        experiment
        for experiment in setup.config.get_experiments()
        if not find_skip_reason(experiment.name, setup.model)
    ]


def plan_tasks(setup: RunSetup[ReplicateConfig]) -> list[Task]:
    """Return the edits that the supported experiments make to each solved trace."""
    names = dict.fromkeys(
        name for experiment in get_supported_experiments(setup) for name in experiment.condition_names
    )
    return [
        Task(name, draw)
        for name in names
        if name in PROTOCOL_CONDITIONS
        for draw in range(setup.config.seeds if name in STOCHASTIC_CONDITION_NAMES else 1)
    ]


def needs_generation(config: ReplicateConfig) -> bool:
    """Return whether the run needs the model's own outputs, to edit them or for `free_generation`."""
    has_free_generation = any(experiment.name == FREE_GENERATION for experiment in config.get_experiments())
    return config.traces == "own" or (config.traces == "reference" and has_free_generation)


def estimate_workload(setup: RunSetup[ReplicateConfig], store: Store) -> Workload:
    """Estimate the work that `store` lacks, assuming that the model solves every problem that it has not tried."""
    default_length = _THINKING_TRACE_TOKENS if setup.prompt_builder.uses_thinking else _TRACE_TOKENS
    new_items = find_items_without_output(store, setup.items) if needs_generation(setup.config) else []
    generated_count = len(new_items) * min(default_length, setup.prompt_builder.max_new_tokens)
    prompt_count = sum(_count_prefix_tokens(setup, item) for item in new_items)
    completed_tasks = store.get_completed_tasks()
    tasks = plan_tasks(setup)
    for item in setup.items:
        pending_tasks = [task for task in tasks if (item.key, task.key) not in completed_tasks]
        trace_length = _get_trace_length(setup, store, item, default_length) if pending_tasks else 0
        if trace_length:
            appending_count = sum(task.condition_name in _APPENDING_CONDITION_NAMES for task in pending_tasks)
            rewriting_count = len(pending_tasks) - appending_count + bool(appending_count)
            prompt_count += _count_prefix_tokens(setup, item) + rewriting_count * trace_length
            prompt_count += appending_count * _APPENDED_TOKENS
            generated_count += len(pending_tasks) * _READOUT_TOKENS
    for experiment in get_supported_experiments(setup):
        prompt_count += _estimate_head_tokens(setup, store, experiment.name, default_length)
    return Workload(generated_count, prompt_count)


def print_workload(session: Session, workload: Workload, message_prefix: str) -> None:
    """Print `workload` after `message_prefix`, with the time that a short benchmark of the backend predicts."""
    if not any(workload):
        return
    generated_count, prompt_count = map(format_rough_count, workload)
    seconds = session.estimate_seconds(*workload)
    duration = "" if seconds is None else f", in about {ceil(seconds / 60):,} min"
    session.print_message(
        f"{message_prefix} about {generated_count} output and {prompt_count} prompt tokens{duration}."
    )


def _estimate_head_tokens(
    setup: RunSetup[ReplicateConfig], store: Store, experiment_name: str, default_length: int
) -> int:
    """Estimate the work that an experiment on attention heads lacks, as a number of prompt tokens."""
    if experiment_name not in _PASSES_PER_ITEM:
        return 0
    started_keys = {
        item_key for item_key, task in store.get_completed_tasks() if task.startswith(f"{experiment_name}_")
    }
    lengths = ((item, _get_trace_length(setup, store, item, default_length)) for item in setup.items)
    solved_lengths = islice(((item, length) for item, length in lengths if length), _MAX_HEAD_ITEMS)
    token_count = sum(
        _count_prefix_tokens(setup, item) + length for item, length in solved_lengths if item.key not in started_keys
    )
    return _PASSES_PER_ITEM[experiment_name] * token_count


def _count_prefix_tokens(setup: RunSetup[ReplicateConfig], item: Item) -> int:
    return len(setup.model.encode(f"{setup.prompt_builder.instruction}\n\n{item.question}"))


def _get_trace_length(setup: RunSetup[ReplicateConfig], store: Store, item: Item, default_length: int) -> int:
    """Return the token count of the trace of `item` if it is known, which is 0 if it is not solved."""
    if records := store.read_records(item.key, [FREE_GENERATION]):
        return int(records[0]["token_count"])
    trace = {"reference": item.reference, "given": item.output}.get(str(setup.config.traces))
    return len(setup.model.encode(trace)) if trace else default_length
