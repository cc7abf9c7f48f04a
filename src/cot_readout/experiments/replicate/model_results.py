"""The results of one model in a replication, gathered from its runs on each data set."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import PurePath
from typing import Any

from cot_readout.experiments.replicate.claims import CLAIMS
from cot_readout.experiments.replicate.protocol import CONFIRMATORY_METRICS, has_enough_solved
from cot_readout.experiments.replicate.published import PublishedModel, load_published_results
from cot_readout.experiments.replicate.records import FREE_GENERATION
from cot_readout.experiments.replicate.summary import Metric, ProtocolRun, ProtocolSummary
from cot_readout.stats.estimates import Estimate


@dataclass(frozen=True)
class ModelResults:
    """One model's runs and metrics.

    Attributes:
        model: The model's name.
        label: A short name for table headers, which is unique in its replication.
        runs: One run for each data set.
        metrics: The metrics by `EXPERIMENT.METRIC`. An undefined metric is None.
        published: The paper's figures for this model, if it is one of the paper's.
    """

    model: str
    label: str
    runs: Sequence[ProtocolRun]
    metrics: Mapping[str, Metric | None]
    published: PublishedModel | None

    def get_estimates(self) -> dict[str, Estimate | None]:
        """Return the estimate of each metric by name. An undefined metric has the value None."""
        return {name: metric.value if metric else None for name, metric in self.metrics.items()}

    def get_main_results(self) -> ProtocolSummary:
        """Return the summary of the run with the experiments on heads, or else that of the first run."""
        return max((run.results for run in self.runs), key=lambda results: len(results.rankings))

    def get_excluded_experiments(self) -> list[str]:
        """Return the experiments that the fidelity rule excludes, wholly or for one task."""
        names = (name.partition(".")[0] for name, metric in self.metrics.items() if metric and metric.excluded)
        return list(dict.fromkeys(names))

    def get_warnings(self) -> list[str]:
        """Return a message for each skipped experiment, and each data set with too few solved problems."""
        messages = []
        for run in self.runs:
            results = run.results
            messages += [f"{self.label} skips `{name}`. {reason}" for name, reason in results.skip_reasons.items()]
            experiments = [name for name in results.experiments if name != FREE_GENERATION]
            for task_name, problem_count in results.problem_counts.items():
                solved_count = results.solved_counts.get(task_name, 0)
                if (
                    experiments
                    and results.items == run.scope.size
                    and not has_enough_solved(solved_count, problem_count)
                ):
                    messages.append(
                        f"{self.label} solved {solved_count:,} of {problem_count:,} problems of "
                        f"{task_name or run.settings.data}, which is too few for {', '.join(experiments)}. Raise `-n`, "
                        "or use `--traces reference` if the data has worked solutions."
                    )
        return messages

    def to_json(self) -> dict[str, Any]:
        """Return the model's entry in the output of `--json`. It omits undefined metrics."""
        statuses = {claim.name: claim.evaluate_metrics(self.metrics) for claim in CLAIMS}
        return {
            "model": self.model,
            "runs": {name: str(run.path) for run in self.runs for name in run.results.experiments},
            "metrics": {name: self._serialize_metric(name, metric) for name, metric in self.metrics.items() if metric},
            "top_heads": [list(head) for head in self.get_main_results().rankings.get("attention", ())],
            "claims": {name: status for name, status in statuses.items() if status},
            "excluded": self.get_excluded_experiments(),
            "warnings": self.get_warnings(),
        }

    def _serialize_metric(self, name: str, metric: Metric) -> dict[str, Any]:
        main_models = load_published_results().main_models
        values_by_model = {model.name: float(model.values[name]) for model in main_models if name in model.values}
        paper_value: object = values_by_model or None
        if self.published:
            paper_value = float(self.published.values[name]) if name in self.published.values else None
        return {
            **metric.value.model_dump(include={"estimate", "low", "high", "n"}),
            "paper": paper_value,
            **metric.model_dump(exclude={"value", "is_count"}, exclude_none=True),
        }


def collect_model_results(runs_by_model: Sequence[Sequence[ProtocolRun]]) -> list[ModelResults]:
    """Gather each model's metrics, and adjust the confirmatory tests of each experiment over all the models."""
    names = [str(runs[0].settings.model) for runs in runs_by_model]
    labels = [PurePath(name).name for name in names]
    if len(set(labels)) < len(labels):
        labels = (
            names if len(set(names)) == len(names) else [f"{name} ({number})" for number, name in enumerate(labels, 1)]
        )
    models = []
    for name, label, runs in zip(names, labels, runs_by_model, strict=True):
        metrics = {key: metric and metric.model_copy() for run in runs for key, metric in run.results.metrics.items()}
        published = load_published_results().find_model(name, runs[0].settings.shots)
        models.append(ModelResults(name, label, runs, metrics, published))
    _adjust_p_values(models)
    return models


def _adjust_p_values(models: Sequence[ModelResults]) -> None:
    from cot_readout.stats.intervals import compute_holm_p_values  # A lazy import, since it loads numpy.

    for experiment, metric_names in CONFIRMATORY_METRICS.items():
        metrics = [model.metrics.get(f"{experiment}.{name}") for model in models for name in metric_names]
        tests = [(metric, metric.p) for metric in metrics if metric and metric.p is not None and not metric.excluded]
        for (metric, _), p_holm in zip(tests, compute_holm_p_values([p for _, p in tests]), strict=True):
            metric.p_holm = p_holm
