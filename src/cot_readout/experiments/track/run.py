"""Runs the same audit (same problems and trace edits) on each checkpoint of a training run, or on several models."""

from collections.abc import Iterator, Sequence
from os import PathLike
from pathlib import Path
from typing import Annotated

from pydantic import SkipValidation

from cot_readout.errors import ReadoutError
from cot_readout.experiments.audit.run import AuditConfig, run_audit
from cot_readout.experiments.base.measurement import require_one_readout_form
from cot_readout.experiments.base.python_api import accept_inputs_and_options
from cot_readout.experiments.track.planning import ModelPath, build_labels, expand_models, infer_steps, sort_by_step
from cot_readout.experiments.track.results import Track, TrackPoint
from cot_readout.hashing import compute_digest
from cot_readout.options import Option, Role
from cot_readout.reporting.page_files import require_replaceable_page
from cot_readout.storage.directory import REPORT_NAME


class TrackConfig(AuditConfig):
    """The options of `track`: those of `audit`, with several models or revisions in place of one."""

    models: Annotated[
        SkipValidation[Sequence[str | PathLike[str]]],
        Option("Training directories, checkpoints or hub models.", Role.SELECTION, positional="PATH_OR_MODEL..."),
    ] = ()
    model: Annotated[object, Option("Not used.", Role.EXECUTION, python_only=True)] = None
    revision: Annotated[
        str | None, Option("Revisions of a hub model, separated by commas.", Role.SELECTION, "Model")
    ] = None


@accept_inputs_and_options(TrackConfig)
def track(config: TrackConfig) -> Track:
    """Audit each checkpoint of a training directory, or several models, on the same items and edits.

    Args:
        *models: Training directories, checkpoint directories or hub ids.
        **options: The options of `audit`. Here, `revision` may list several hub revisions, separated by commas.

    Returns:
        The audits, ordered by training step if the models belong to one training run.

    Raises:
        ReadoutError: No model is given, an option is invalid, an audit fails, or the report would overwrite one of
            the user's files.
    """
    return run_track(config)


def run_track(config: TrackConfig) -> Track:
    """Run or resume the audit of each model in `config`, and write the combined report if `config.report` is set."""
    revisions = [revision.strip() for revision in config.revision.split(",")] if config.revision else [None]
    versions = sort_by_step(expand_models(_flatten_models(config.models), revisions))
    if not versions:
        raise ReadoutError("`track` got no models. Give at least one training directory, checkpoint or hub model.")
    if config.server and len(versions) > 1 and (config.served_model or len(revisions) > 1):
        raise ReadoutError(
            "`--server` can't track several revisions, or several models under one `--served-model`: a server has one "
            "model per name, so every audit would test the same model. Leave `--server` out."
        )

    report_directory = config.output_directory or Path("runs", f"track_{compute_digest(config.get_arguments())[:8]}")
    if config.report:
        require_replaceable_page(report_directory / REPORT_NAME)

    steps = infer_steps(versions)
    labels = build_labels(versions, steps)
    audit_options = {name: value for name, value in config if name in AuditConfig.model_fields}
    points = []
    for version, step, label in zip(versions, steps, labels, strict=True):
        overrides = {"model": version.name, "revision": version.revision, "out": None}
        audit_config = AuditConfig.from_options(**audit_options | overrides)
        audit_config.share_request_count(config)
        run = run_audit(audit_config, parent=config.output_directory)
        points.append(TrackPoint(step, label, run))
        require_one_readout_form(point.run.settings for point in points)

    result = Track(points, report_directory)
    if config.report:
        result.report()
    return result


def _flatten_models(models: Sequence[ModelPath | list[ModelPath] | tuple[ModelPath, ...]]) -> Iterator[ModelPath]:
    """Yield each of `models`, unpacking lists and tuples, so that `track([a, b])` is equivalent to `track(a, b)`."""
    for model in models:
        if isinstance(model, list | tuple):
            yield from model
        else:
            yield model
