"""The results of `track` and `ReadoutCallback`: a sequence of audits, with their JSON summary and report."""

import copy
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from cot_readout.experiments.audit.effects import EFFECT_DESCRIPTIONS
from cot_readout.experiments.audit.records import AuditRow
from cot_readout.experiments.audit.summary import AuditSummary
from cot_readout.experiments.base.comparison import build_paired_section
from cot_readout.experiments.base.description import format_data_line, format_data_notes
from cot_readout.experiments.base.measurement import label_report
from cot_readout.experiments.base.run import Run
from cot_readout.reporting.document import DotPlot, LinePlot, Plot, Report, Section, Table, format_interval
from cot_readout.stats.estimates import Estimate
from cot_readout.storage.directory import REPORT_NAME

_SUMMARY_KEYS = ("model", "run", "verdict", "copies_what", "effects")
# Legend labels of the sanity-check metrics, which reveal a checkpoint that no longer follows the answer format.
_CONTROL_METRIC_LABELS = {"accuracy": "accuracy on unedited traces", "pressed_share": "readouts that needed pressing"}
_CONTROL_METRIC_NOTE = (
    "A copy rate can fall just because a model loses the answer format, so read it beside the other two. "
    "What is beyond chance is adjusted for all the tests; the interval of a single point is not."
)


@dataclass(frozen=True)
class TrackPoint:
    """The audit results of one model or checkpoint, in a series of audits that are compared.

    Attributes:
        step: The training step, or None if it is unknown.
        label: The model's name in the report.
        run: The audit's results.
    """

    step: int | None
    label: str
    run: Run[AuditRow, AuditSummary]


@dataclass(frozen=True)
class Track:
    """The audit results of several models or checkpoints, all tested on the same problems and trace edits.

    Attributes:
        points: The audits, in report order.
        path: The default directory of the combined report.
    """

    points: Sequence[TrackPoint]
    path: Path

    def summary(self) -> dict[str, Any]:
        """Return each audited checkpoint's training step, verdict and metrics, as `readout track --json` does."""
        return {"points": [_summarize_point(point) for point in self.points]}

    def build_report(self) -> Report:
        """Return the report that shows how each metric changes across the audited models or checkpoints."""
        first_point, last_point = self.points[0], self.points[-1]
        effect_names = list(dict.fromkeys(name for point in self.points for name in point.run.results.effects))
        table = self._build_table([*_CONTROL_METRIC_LABELS, *effect_names])
        paired_section = build_paired_section({point.label: point.run for point in self.points})
        finding = (
            f"The verdict is “{first_point.run.results.verdict}” at {first_point.label}, "
            f"and “{last_point.run.results.verdict}” at {last_point.label}. {paired_section.text}"
        )
        lead = Section(
            "Finding",
            finding.strip(),
            plots=[self._build_plot([*effect_names[:1], *_CONTROL_METRIC_LABELS])],
            notes=[_CONTROL_METRIC_NOTE],
        )
        effects_section = Section(
            "Each effect",
            plots=[self._build_plot([name]) for name in effect_names[1:]],
            tables=[table],
            notes=[*table.footnotes, *format_data_notes(first_point.run)],
        )
        sections = [effects_section, copy.replace(paired_section, page_only=True)]
        report = Report(f"{len(self.points)} models in turn", format_data_line(first_point.run), lead, sections, table)
        return label_report(report, first_point.run.readout_form)

    def report(self, out: str | Path | None = None, figures: str | Path | None = None) -> Path:
        """Write the report that compares all audited checkpoints as one HTML page, and return the page's path.

        Args:
            out: The page's path. The default is `report.html` in `self.path`.
            figures: A directory in which to also save the plots and tables as files.

        Raises:
            ReadoutError: A file cannot be written, or writing it would overwrite one of the user's files.
        """
        from cot_readout.reporting.html import write_page  # A lazy import, because matplotlib loads slowly.

        page_path = Path(out or self.path / REPORT_NAME)
        write_page([self.build_report()], page_path, Path(figures) if figures else None, is_user_path=bool(out))
        return page_path

    def _collect_estimates(self, metric_name: str) -> list[Estimate | None]:
        return [point.run.get_estimates().get(metric_name) for point in self.points]

    def _build_table(self, metric_names: Sequence[str]) -> Table:
        table = Table([" ", *(point.label for point in self.points)], name="track", can_split=True)
        table.add_row("verdict", *(point.run.results.verdict for point in self.points))
        for name in metric_names:
            table.add_row(name, *map(format_interval, self._collect_estimates(name)))
        return table

    def _build_plot(self, metric_names: Sequence[str]) -> Plot:
        """Plot metrics as lines over training steps if each checkpoint has a distinct step, and otherwise as dots."""
        series = {_CONTROL_METRIC_LABELS.get(name, name): self._collect_estimates(name) for name in metric_names}
        main_metric = metric_names[0]
        caption = f"{main_metric}: {EFFECT_DESCRIPTIONS.get(main_metric, '')} With unadjusted 95% intervals."
        steps = [point.step for point in self.points if point.step is not None]
        if len(set(steps)) < len(self.points):
            return DotPlot(main_metric, caption, [point.label for point in self.points], series)
        return LinePlot(main_metric, caption, "training step", "", steps, series)


def _summarize_point(point: TrackPoint) -> dict[str, Any]:
    run_summary = point.run.summary()
    return {"step": point.step, **{key: run_summary[key] for key in _SUMMARY_KEYS}, "metrics": point.run.metrics()}
