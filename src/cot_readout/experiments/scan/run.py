"""Configures and runs `readout scan`, which analyzes saved model outputs and stores its results in batches."""

import copy
from collections.abc import Mapping, Sequence
from pathlib import Path
from time import perf_counter
from typing import Annotated

from pydantic import SkipValidation

from cot_readout.answers.number import Number
from cot_readout.conditions.context import EDITS_VERSION
from cot_readout.config import RunConfig
from cot_readout.data.columns import parse_columns
from cot_readout.data.sources import DataSource
from cot_readout.execution.garbage_collection import pause_garbage_collection
from cot_readout.experiments.base.run import Run, finish_run
from cot_readout.experiments.scan.analysis import OutputBlock, scan_blocks
from cot_readout.experiments.scan.records import TASK_NAME, BlockMetadata
from cot_readout.experiments.scan.sources import ScanInput, ScanSource, load_scan_input
from cot_readout.options import Option, Role
from cot_readout.progress import Progress
from cot_readout.storage.directory import lock_run_directory, resolve_run_directory
from cot_readout.storage.metadata import Identity, Scope, ScopePart, Settings
from cot_readout.storage.store import ItemResult, Store

_BLOCK_SIZE = 1000
_MIN_BLOCKS_FOR_PROGRESS_BAR = 6


class ScanConfig(RunConfig):
    """The options of `readout scan`."""

    files: Annotated[
        SkipValidation[Sequence[DataSource]],
        Option("Logs or tables of outputs, or directories of logs.", Role.SELECTION, positional="FILE..."),
    ] = ()
    data: Annotated[
        SkipValidation[DataSource | None],
        Option("One more input, appended to `files`.", Role.EXECUTION, python_only=True),
    ] = None


@pause_garbage_collection()
def run_scan(config: ScanConfig) -> Run:
    """Analyze the model outputs that `config` names, skipping batches whose results the run directory already has."""
    start_time = perf_counter()
    delimiter = config.delimiter or Number.delimiter
    inputs = list(config.files)
    if config.data is not None:
        inputs.append(config.data)
    scan_input = load_scan_input(inputs, config.columns)
    sources = scan_input.sources
    identity: Identity = {
        "kind": "scan",
        "data_sha256": {name: source.dataset.compute_digest() for name, source in sources.items()},
        **copy.replace(config, delimiter=delimiter).get_identity(),
        "edits_version": EDITS_VERSION,
    }
    blocks = _split_into_blocks(sources)
    first_source_name = next(iter(sources))
    run_directory = resolve_run_directory(config.output_directory, ["scan", Path(first_source_name).stem], identity)
    with lock_run_directory(run_directory, identity) as store:
        _save_settings_and_scope(store, config, scan_input, list(blocks))
        _scan_pending_blocks(store, blocks, delimiter, config.progress)
        with store.update_metadata() as metadata:
            metadata.seconds = {"scan": round(perf_counter() - start_time, 2)}
        return finish_run(store, config)


def _split_into_blocks(sources: Mapping[str, ScanSource]) -> dict[str, OutputBlock]:
    """Split each input's model outputs into blocks of at most `_BLOCK_SIZE`, and return the blocks by database key."""
    blocks = {}
    for name, source in sources.items():
        items = source.dataset.items
        has_source_ids = "id" in source.dataset.columns
        for start in range(0, len(items), _BLOCK_SIZE):
            blocks[f"{name}, from {start}"] = OutputBlock(name, items[start : start + _BLOCK_SIZE], has_source_ids)
    return blocks


def _save_settings_and_scope(store: Store, config: ScanConfig, scan_input: ScanInput, block_keys: list[str]) -> None:
    files = {name: source.to_source_file() for name, source in scan_input.sources.items()}
    paths = [file.path for file in files.values()]
    with store.update_metadata() as metadata:
        metadata.settings = Settings(
            model=None, seed=0, files=files, columns=parse_columns(config.columns), notes=scan_input.notes
        )
        metadata.seconds = {}
        metadata.request = Scope(
            size=sum(len(source.dataset.items) for source in scan_input.sources.values()),
            arguments=config.model_copy(update={"files": paths}).get_arguments(),
            parts=[ScopePart(items=block_keys, tasks=[TASK_NAME])],
        )


def _scan_pending_blocks(store: Store, blocks: Mapping[str, OutputBlock], delimiter: str, show_progress: bool) -> None:
    completed_tasks = store.get_completed_tasks()
    pending_keys = [key for key in blocks if (key, TASK_NAME) not in completed_tasks]
    progress = Progress(show_progress and len(pending_keys) >= _MIN_BLOCKS_FOR_PROGRESS_BAR)
    with scan_blocks([blocks[key] for key in pending_keys], delimiter) as block_records:
        tracked_keys = progress.track_progress(pending_keys, "Scanning, in thousands", len(pending_keys))
        for key, records in zip(tracked_keys, block_records, strict=True):
            store.save_result(ItemResult(key, {TASK_NAME: records}, BlockMetadata(file=blocks[key].file, block=key)))
