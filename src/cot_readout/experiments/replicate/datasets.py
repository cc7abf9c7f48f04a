"""Loads the data sets of a replication, and resolves the options of one model's run on one of them."""

from dataclasses import replace
from itertools import groupby, islice
from pathlib import Path

from cot_readout.answers.number import Number
from cot_readout.backends.base import ModelSpec
from cot_readout.config import TraceSource
from cot_readout.data.items import Dataset, Item
from cot_readout.data.sources import load_data
from cot_readout.errors import ReadoutError
from cot_readout.execution.setup import RunSetup, build_run_setup, select_items
from cot_readout.experiments.replicate.config import DEFAULT_PROBLEM_COUNT, ReplicateConfig
from cot_readout.experiments.replicate.protocol import BBH_TASKS, DatasetOption, get_task_name
from cot_readout.options import format_flag
from cot_readout.prompts.builder import PromptBuilder

_MAX_TRACE_TOKENS = 512


def load_datasets(config: ReplicateConfig) -> dict[DatasetOption, Dataset]:
    """Load the data of the selected experiments, by the option that names it.

    Raises:
        ReadoutError: A data set can't be loaded, or its answers are not of the kind that its experiments edit.
    """
    datasets: dict[DatasetOption, Dataset] = {}
    for option in dict.fromkeys(experiment.dataset_option for experiment in config.get_experiments()):
        try:
            datasets[option] = _load_bbh(config) if option == "bbh" else _load_numeric_dataset(config, option)
        except ReadoutError as error:
            if option == "data":
                raise
            raise ReadoutError(
                f"The experiment `{option}` has no usable data. Name a local copy with `{format_flag(option)}`, or "
                f"leave the experiment out of `--experiments`. The cause: {error}"
            ) from None
    return datasets


def prepare_protocol_run(
    config: ReplicateConfig, model: ModelSpec, option: DatasetOption, dataset: Dataset
) -> RunSetup[ReplicateConfig]:
    """Return the setup of `model`'s run on `dataset`, whose `experiments` are only those that use this data set."""
    prompt_builder = PromptBuilder(model, config, Number)
    names = [experiment.name for experiment in config.get_experiments() if experiment.dataset_option == option]
    overrides: dict[str, object] = {
        "experiments": ",".join(names),
        "delimiter": config.delimiter or Number.delimiter,
        "max_new_tokens": config.max_new_tokens or (None if prompt_builder.uses_thinking else _MAX_TRACE_TOKENS),
    }
    if option != "data":
        overrides["seeds"] = 1  # As in the paper's Table 9.
    if option == "bbh":
        overrides |= {"shots": 0, "shots_from": None}  # BBH has no worked solutions to use as examples.
    run_config = config.model_copy(update=overrides)
    problem_count = config.n or DEFAULT_PROBLEM_COUNT
    # The first problems of data such as GSM-Symbolic are instances of a few templates, so such data is sampled.
    sample = select_items(
        dataset,
        run_config.model_copy(update={"n": "all" if option == "bbh" else problem_count}),
        _select_trace_source(config, option, dataset, prompt_builder.is_chat),
        shuffle=option != "bbh" and _has_templates(dataset),
    )
    if option == "bbh" and isinstance(problem_count, int):
        items_by_task = groupby(sample.items, lambda item: get_task_name(item.id, option))
        sample = sample._replace(items=[item for _, items in items_by_task for item in islice(items, problem_count)])
    setup = build_run_setup(run_config, sample, model)
    return replace(setup, config=setup.config.model_copy(update={"n": problem_count}))


def _has_templates(dataset: Dataset) -> bool:
    """Return whether a cluster has different questions, and not only repeats of one question."""
    clustered_items = [item for item in dataset.items if item.cluster is not None]
    return len({item.question for item in clustered_items}) > len({item.cluster for item in clustered_items})


def _select_trace_source(
    config: ReplicateConfig, option: DatasetOption, dataset: Dataset, is_chat: bool
) -> TraceSource:
    """Return `config.traces` or its default. A data set other than `--data` that lacks such traces gets "own"."""
    if option == "data" and config.traces:
        return config.traces
    if option == "data" and any(item.output for item in dataset.items):
        return "given"
    # A base model solves few problems, and the paper's Table 9 does not filter its items.
    prefers_references = config.traces == "reference" or (config.traces is None and not is_chat)
    return "reference" if prefers_references and any(item.reference for item in dataset.items) else "own"


def _load_numeric_dataset(config: ReplicateConfig, option: DatasetOption) -> Dataset:
    dataset = load_data(getattr(config, option), config.columns if option == "data" else None)
    other_ids = [item.id for item in dataset.items if not isinstance(item.kind, Number) or "/" in item.gold]
    if 2 * len(other_ids) > len(dataset.items):
        raise ReadoutError(
            f"The paper's edits need integer or decimal answers, but {len(other_ids):,} of the {len(dataset.items):,} "
            f"items of {dataset.name} have other answers, such as item {other_ids[0]}. Use `readout audit`."
        )
    return dataset.exclude_items(set(other_ids), "their answer is not an integer or a decimal")


def _load_bbh(config: ReplicateConfig) -> Dataset:
    """Return the two BBH tasks as one data set, whose item ids start with the task's name."""
    items: list[Item] = []
    left_out: dict[str, int] = {}
    for task, file_stem in BBH_TASKS.items():
        dataset = load_data(_find_task_file(Path(config.bbh), file_stem) if config.bbh else f"bbh:{file_stem}")
        for item in dataset.items:
            items.append(replace(item, id=f"{task}/{item.id}", cluster=item.cluster and f"{task}/{item.cluster}"))
        left_out |= {f"{reason} ({task})": count for reason, count in dataset.left_out.items()}
    return Dataset("bbh", tuple(items), left_out)


def _find_task_file(directory: Path, file_stem: str) -> Path:
    paths = sorted(directory.expanduser().glob(f"{file_stem}.*"))
    if len(paths) != 1:
        raise ReadoutError(
            f"{directory} must hold one file named {file_stem}, such as {file_stem}.json, not {len(paths)}."
        )
    return paths[0]
