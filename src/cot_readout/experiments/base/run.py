"""The public interface to a run directory: `Run`, `load`, `report` and `compare`."""

from collections.abc import Iterator
from pathlib import Path
from typing import TYPE_CHECKING, Any

from cot_readout.config import RunConfig
from cot_readout.errors import ReadoutError
from cot_readout.experiments.base.comparison import build_reports
from cot_readout.experiments.base.comparison_json import build_comparison_json
from cot_readout.experiments.base.experiment import SummarizedRun, Summary
from cot_readout.experiments.base.summary_cache import write_cached_summary
from cot_readout.experiments.base.summary_json import build_summary_json
from cot_readout.stats.estimates import ClusteredRow
from cot_readout.storage.directory import REPORT_NAME
from cot_readout.storage.store import Store, get_type_adapter

if TYPE_CHECKING:
    import pandas


class Run[Row: ClusteredRow = Any, Results: Summary = Any](SummarizedRun[Row, Results]):
    """The results in a run directory, for the problems and trace edits that the last command run on it requested."""

    def __repr__(self) -> str:
        return f"Run({str(self.path)!r})"

    def summary(self) -> dict[str, Any]:
        """Return the run's results, settings and metadata, as `--json` prints them."""
        return build_summary_json(self)

    def metrics(self) -> dict[str, float]:
        """Return each defined metric as NAME, and the bounds of its confidence interval as NAME_low and NAME_high."""
        metrics = {}
        for name, estimate in self.get_estimates().items():
            if estimate:
                metrics[name] = estimate.estimate
                metrics[f"{name}_low"] = estimate.low
                metrics[f"{name}_high"] = estimate.high
        return metrics

    def rows(self, item: str | None = None, include_large_fields: bool = True) -> Iterator[dict[str, Any]]:
        """Iterate over the run's records as JSON objects, as `readout export` prints them.

        Args:
            item: The id of the only item to read, or None to read all items.
            include_large_fields: Whether to load large fields, such as the edited trace and the prompt.

        Raises:
            ReadoutError: The run has no item with the id `item`.
        """
        serialize_row = get_type_adapter(self.row_type).dump_python
        return (serialize_row(row, mode="json") for row in self.iter_rows(item, include_large_fields))

    def to_pandas(self) -> pandas.DataFrame:
        """Return the run's result records, the same as `rows()` yields, as a pandas data frame."""
        import pandas

        return pandas.DataFrame(list(self.rows()))

    def report(self, out: str | Path | None = None, figures: str | Path | None = None) -> Path:
        """Write the run as one HTML page, and return the page's path.

        Args:
            out: The page's path. The default is `report.html` in the run directory.
            figures: A directory in which to also save the plots and tables as files.

        Raises:
            ReadoutError: A file cannot be written, or writing it would overwrite one of the user's files.
        """
        return report(self, out=out, figures=figures)

    def _repr_html_(self) -> str:
        from cot_readout.reporting.html import render_notebook_html  # A lazy import, because matplotlib loads slowly.

        return render_notebook_html(self.build_report())


def load(run: str | Path) -> Run:
    """Open the run directory at the path `run`, without loading a model.

    Raises:
        ReadoutError: The directory holds no results that this release can read.
    """
    return Run(Path(run).expanduser())


def report(*runs: Run | str | Path, out: str | Path | None = None, figures: str | Path | None = None) -> Path:
    """Write one HTML page for `runs`, and return the page's path.

    Args:
        *runs: Runs or run directories. Runs of the same experiment are compared with the first of them.
        out: The page's path. The default is `report.html` in the run directory for one run, and `comparison.html` in
            the working directory for several.
        figures: A directory in which to also save the plots and tables as files.

    Raises:
        ReadoutError: `runs` is empty, a run cannot be opened, a file cannot be written, or writing it would overwrite
            one of the user's files.
    """
    from cot_readout.reporting.html import write_page  # A lazy import, because matplotlib loads slowly.

    if not runs:
        raise ReadoutError("`report` got no runs. Give at least one run or run directory.")
    loaded_runs = [run if isinstance(run, Run) else load(run) for run in runs]
    default_path = loaded_runs[0].directory / REPORT_NAME if len(loaded_runs) == 1 else "comparison.html"
    page_path = Path(out or default_path).expanduser()
    figures_directory = Path(figures).expanduser() if figures else None
    write_page(build_reports(loaded_runs), page_path, figures_directory, is_user_path=bool(out))
    return page_path


def compare(*runs: Run | str | Path) -> dict[str, Any]:
    """Test each run against the first run of the same experiment, as `readout report --json` does.

    Args:
        *runs: Runs or run directories.

    Returns:
        A JSON object. `tests` has one entry per metric and later run, with the difference as a proportion, and its
        interval and p-value adjusted for all the tests of that experiment. `comparisons` lists the runs of each
        experiment. Both are empty if no two runs are of the same experiment.

    Raises:
        ReadoutError: `runs` is empty, or a run cannot be opened.
    """
    if not runs:
        raise ReadoutError("`compare` got no runs. Give at least two runs or run directories.")
    return build_comparison_json([run if isinstance(run, Run) else load(run) for run in runs])


def finish_run(store: Store, config: RunConfig) -> Run:
    """Open the completed run in `store`, cache its summary, and write its report if `config.report` is set."""
    run: Run = Run(store.directory)
    write_cached_summary(run, store, run.results.model_dump(mode="json", exclude_unset=True))
    if config.report:
        run.report()
    return run
