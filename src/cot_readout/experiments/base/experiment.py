"""The `Experiment` interface and its registry, and `SummarizedRun`, which reads a run without loading a model."""

from abc import ABC, abstractmethod
from collections.abc import Hashable, Mapping, Sequence
from functools import cached_property
from importlib import import_module
from itertools import islice
from pathlib import Path
from typing import Any, ClassVar, NamedTuple

from cot_readout.config import RunConfig
from cot_readout.errors import ReadoutError
from cot_readout.experiments.base.measurement import get_readout_form, label_report
from cot_readout.experiments.base.original_outputs import get_answer_noun
from cot_readout.experiments.base.summary_cache import read_cached_summary
from cot_readout.reporting.document import Explorer, Report, Table, TraceView
from cot_readout.stats.comparison import MetricSample
from cot_readout.stats.estimates import ClusteredRow, Estimate, SummaryModel
from cot_readout.storage.reader import StoredRun

EXPERIMENT_NAMES = ("audit", "heads", "hints", "replicate", "scan")  # Each is a package of `experiments`.
_EXPERIMENTS: dict[str, Experiment[Any, Any, Any]] = {}  # The instance of each imported subclass, by its name.
_ANSWER_NOUN_SAMPLE_SIZE = 50


class Summary(SummaryModel):
    """The base class of every experiment's aggregated results. `items` is the number of completed items."""

    items: int


class ComparisonMetrics(NamedTuple):
    """The metrics of one run to show in a report that compares several runs side by side.

    Attributes:
        rates: The estimates that the comparison both plots and tabulates, by name.
        extra_rows: Formatted values that appear only in the comparison's table, by row label.
    """

    rates: Mapping[str, Estimate | None]
    extra_rows: Mapping[str, str]


class ComparedItem(NamedTuple):
    """The properties of an item that relate it to the items of another run.

    Attributes:
        problem: A key derived from the problem's content, because item ids differ between data files.
        cluster: The name of the item's group of correlated problems, if it has one.
    """

    problem: Hashable
    cluster: str | None


class RunObservations(NamedTuple):
    """The data for significance tests of one run against another: its items by ID, and the scores of each metric."""

    items: Mapping[str, ComparedItem]
    metrics: Sequence[MetricSample]


class Experiment[Config: RunConfig, Row: ClusteredRow, Results: Summary](ABC):
    """Defines how one kind of run is executed, summarized and reported.

    Each of `EXPERIMENT_NAMES` has a subclass and a CLI command, whose help is the subclass's docstring.

    Attributes:
        name: The name of the CLI command, which is also stored as the run's kind.
        pairing_key_description: Report text that says what `ComparedItem.problem` is derived from.
        compared_options: The options that are not part of a run's identity, but that a comparison lists if they differ.
        config_type: The class that declares the experiment's options.
        row_type: A dataclass with the fields of one record and of its item, which `readout export` prints.
        summary_type: The class that `compute_summary` returns.
    """

    name: ClassVar[str]
    pairing_key_description: ClassVar[str] = "question and gold"
    compared_options: ClassVar[tuple[str, ...]] = ()
    config_type: type[Config]
    row_type: type[Row]
    summary_type: type[Results]

    def __init_subclass__(cls) -> None:
        super().__init_subclass__()
        _EXPERIMENTS[cls.name] = cls()

    @abstractmethod
    def run(self, config: Config) -> SummarizedRun[Row, Results]:
        """Execute or resume the experiment with `config`, and return the completed run."""

    @abstractmethod
    def compute_summary(self, run: SummarizedRun[Row, Results]) -> Results:
        """Aggregate the run's result rows into summary statistics, without loading large fields such as prompts."""

    @abstractmethod
    def build_report(self, run: SummarizedRun[Row, Results]) -> Report:
        """Return the document that the terminal and the HTML page show for `run`."""

    def build_example_views(self, run: SummarizedRun[Row, Results]) -> list[TraceView]:
        """Return a few representative traces to print in the terminal."""
        return []

    def build_explorer(self, run: SummarizedRun[Row, Results]) -> Explorer | None:
        """Return the traces for the HTML report's interactive trace browser, or None to omit the browser."""
        return None

    def build_item_view(self, rows: list[Row]) -> tuple[list[TraceView], Table | None] | None:
        """Return the traces and table that `show --item` prints for one problem, or None to print `rows` as JSON."""
        return None

    def get_comparison_metrics(self, results: Results) -> ComparisonMetrics:
        """Return the metrics in `results` to show in a report that compares several runs side by side."""
        return ComparisonMetrics({}, {})

    def get_estimates(self, results: Results) -> Mapping[str, Estimate | None]:
        """Return the metrics in `results` with their confidence intervals, keyed by the names that `--fail-if` uses."""
        return self.get_comparison_metrics(results).rates

    def plan_best_case_estimates(self, config: Config) -> Mapping[str, Estimate | None]:
        """Return, before a run, each metric's estimate if every item were a success. Empty means not predictable."""
        return {}

    def collect_observations(self, run: SummarizedRun[Row, Results]) -> RunObservations | str:
        """Return the run's per-problem scores for tests against another run, or the reason it has none."""
        return "These runs have no paired tests."

    def format_comparison_summary(self, runs: Mapping[str, SummarizedRun[Row, Results]]) -> str:
        """Return the opening sentence of the report that compares `runs`, which are keyed by display label."""
        return ""

    def find_hidden_differences(self, runs: Sequence[SummarizedRun[Row, Results]]) -> list[str]:
        """Return the names of differences between `runs` that the report's table of settings would not show."""
        return []


def load_experiment(name: str) -> Experiment[Any, Any, Any]:
    """Import and return the experiment `name`, which is one of `EXPERIMENT_NAMES`."""
    import_module(f"cot_readout.experiments.{name}")
    return _EXPERIMENTS[name]


class SummarizedRun[Row: ClusteredRow = Any, Results: Summary = Any](StoredRun[Row]):
    """A reader of a run directory that also computes summary statistics from the stored results."""

    def __init__(self, path: Path) -> None:
        super().__init__(path)
        if self.kind not in EXPERIMENT_NAMES:
            raise ReadoutError(
                f"{path} holds a run of kind {self.kind!r}, which this release doesn't have. "
                "Upgrade cot-readout to open it."
            )
        self.experiment: Experiment[Any, Row, Results] = load_experiment(self.kind)

    @property
    def row_type(self) -> type[Row]:
        """The dataclass that represents one stored result row of this run's experiment."""
        return self.experiment.row_type

    def build_report(self) -> Report:
        """Return the document that the terminal and the HTML page show for this run."""
        return label_report(self.experiment.build_report(self), self.readout_form)

    @property
    def readout_form(self) -> str:
        """How the run's readouts got their answers: "prefill", "follow-up" or "follow-up with reasoning"."""
        return get_readout_form(self.settings)

    @cached_property
    def answer_noun(self) -> str:
        """What reports call an answer in this run: "option" for multiple-choice problems, and otherwise "number"."""
        rows = islice(self.iter_rows(include_large_fields=False), _ANSWER_NOUN_SAMPLE_SIZE)
        return get_answer_noun(getattr(row, "gold", None) for row in rows)

    def get_estimates(self) -> Mapping[str, Estimate | None]:
        """Return the run's estimates by metric name. An undefined metric has the value None."""
        return self.experiment.get_estimates(self.results)

    @cached_property
    def results(self) -> Results:
        """The run's summary statistics, read from the cache if it is valid, and otherwise computed from result rows."""
        if cached_summary := read_cached_summary(self):
            return self.experiment.summary_type.model_validate(cached_summary)
        return self.experiment.compute_summary(self)

    @property
    def summarised_at(self) -> list[int]:
        """The item counts at which the run has reported results, ascending, to correct tests for repeated analysis."""
        return sorted({*self.metadata.summarised_at, self.results.items} - {0})
