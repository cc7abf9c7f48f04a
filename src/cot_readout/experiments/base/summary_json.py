"""Serializes a run's summary for `--json` and `Run.summary`."""

import copy
from dataclasses import asdict
from typing import Any

from cot_readout.experiments.base.experiment import SummarizedRun


def build_summary_json(run: SummarizedRun) -> dict[str, Any]:
    """Return the run's results, settings and metadata as a JSON object that the caller may modify."""
    metadata, scope = run.metadata, run.scope
    summary: dict[str, Any] = {
        "model": run.settings.model,
        "run": str(run.path),
        "items_requested": scope.size,
        **run.results.model_dump(mode="json", exclude_unset=True),
        "summarised_at": run.summarised_at,
    }
    if metadata.server_noise:
        summary["server_noise"] = metadata.server_noise.model_dump()
    if metadata.server_ignores_seeds:
        summary["server_ignores_seeds"] = True
    if metadata.server_usage:
        summary["server_usage"] = asdict(metadata.server_usage)
    if scope.looks > 1:
        summary["planned_looks"] = scope.looks
    summary["seconds"] = metadata.seconds
    summary["settings"] = run.settings.model_dump(exclude_unset=True)
    summary["arguments"] = scope.arguments
    if scope.own_conditions:
        summary["own_conditions"] = scope.own_conditions
    summary["environments"] = metadata.environments
    return copy.deepcopy(summary)
