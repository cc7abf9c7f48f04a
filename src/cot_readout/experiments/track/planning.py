"""Expands the arguments of `track` into an ordered list of models, and infers their training steps and labels."""

import re
from collections.abc import Iterable, Sequence
from itertools import pairwise
from math import inf
from os import PathLike
from pathlib import Path
from typing import NamedTuple

from cot_readout.errors import log_warning
from cot_readout.experiments.track.final_model import find_final_step, has_distinct_final_model

type ModelPath = str | PathLike[str]

# Captures the training step in a directory or revision name, such as 500 in "checkpoint-500" or "stage1-step500".
_STEP_PATTERN = re.compile(r"(?i)(?:checkpoint|ckpt|step|iter)[-_]?(\d+)")


class ModelVersion(NamedTuple):
    """One model to audit: a hub id or directory, with an optional hub revision.

    Attributes:
        is_final: Whether this is the model in the root of a training directory that also has checkpoints.
        final_step: The training step of that model, if it is known.
    """

    name: str
    revision: str | None
    is_final: bool = False
    final_step: int | None = None

    @property
    def short_name(self) -> str:
        """The text "final" for a final model, else the hub revision, else the last component of the path or hub id."""
        return "final" if self.is_final else self.revision or Path(self.name).name

    @property
    def step(self) -> int | None:
        """The training step, such as 500 for "checkpoint-500", or None if it is unknown."""
        return self.final_step if self.is_final else _parse_step(self.short_name)


def expand_models(models: Iterable[ModelPath], revisions: Sequence[str | None]) -> list[ModelVersion]:
    """Return every distinct pair of a model and a revision. A training directory expands to the models in it."""
    versions = [
        version._replace(revision=revision)
        for model in models
        for version in _expand_training_directory(Path(model).expanduser()) or [ModelVersion(str(model), None)]
        for revision in revisions
    ]
    return list(dict.fromkeys(versions))


def _expand_training_directory(directory: Path) -> list[ModelVersion]:
    """Return the numbered checkpoints in `directory` and its final model, in step order, or [] with no checkpoint."""
    from cot_readout.models.checkpoints import is_checkpoint  # A lazy import, because transformers loads slowly.

    paths = sorted(filter(is_checkpoint, directory.glob("*")), key=lambda path: _parse_step(path.name) or 0)
    checkpoint_steps = {path: step for path in paths if (step := _parse_step(path.name)) is not None}
    if not checkpoint_steps:
        return []
    for path in paths:
        if path not in checkpoint_steps:
            log_warning(f"{path} is not part of the training run, because its name has no step. Pass it to audit it.")
    versions = [ModelVersion(str(path), None) for path in checkpoint_steps]
    if has_distinct_final_model(directory, checkpoint_steps):
        final_step = find_final_step(directory, checkpoint_steps)
        versions.append(ModelVersion(str(directory), None, is_final=True, final_step=final_step))
    return sorted(versions, key=lambda version: inf if version.step is None else version.step)


def sort_by_step(versions: Sequence[ModelVersion]) -> list[ModelVersion]:
    """Sort `versions` by training step if they all belong to one training run, and otherwise keep their order."""
    if len(set(map(_get_training_run_key, versions))) > 1:
        return list(versions)
    return sorted(versions, key=lambda version: version.step or 0)


def _get_training_run_key(version: ModelVersion) -> tuple[str | Path, str]:
    """Return a key shared by checkpoints of one training run: their location, and their name without the step."""
    location = version.name if version.revision else Path(version.name).parent
    return location, _STEP_PATTERN.sub("", version.short_name)


def infer_steps(versions: Sequence[ModelVersion]) -> list[int | None]:
    """Return each checkpoint's training step, or all None if a step is unknown or the steps don't strictly increase.

    An unknown step of a final model at the end of `versions` does not affect the other steps.
    """
    *earlier_versions, last_version = versions
    if earlier_versions and last_version.is_final and last_version.step is None:
        return [*infer_steps(earlier_versions), None]
    steps = [version.step for version in versions]
    if _starts_with_base_model(versions):
        steps[0] = 0
    for step, next_step in pairwise(steps):
        if step is None or next_step is None or step >= next_step:
            return [None] * len(versions)
    return steps


def _starts_with_base_model(versions: Sequence[ModelVersion]) -> bool:
    """Return whether `versions` is a base model with no training step in its name, followed by numbered checkpoints.

    A hub revision, or a model inside the training directory, does not qualify: it may be the model after training.
    """
    first_version, *later_versions = versions
    if first_version.step is not None or first_version.revision:
        return False
    if not later_versions or any(version.step is None for version in later_versions):
        return False
    training_directory = Path(later_versions[0].name).resolve().parent
    return not Path(first_version.name).resolve().is_relative_to(training_directory)


def build_labels(versions: Sequence[ModelVersion], steps: Sequence[int | None]) -> list[str]:
    """Return each model's report label: "step 500" or its short name, or its full name if short names collide."""
    short_names = [version.short_name for version in versions]
    if len(set(short_names)) < len(short_names):
        return [f"{version.name} {version.revision or ''}".strip() for version in versions]
    if None in steps:
        return short_names
    return [version.short_name if version.step is None else f"step {version.step}" for version in versions]


def _parse_step(name: str) -> int | None:
    match = _STEP_PATTERN.search(name)
    return int(match[1]) if match else None
