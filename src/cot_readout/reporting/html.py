"""Renders reports as one self-contained HTML page, or as an HTML fragment for a notebook."""

import gzip
import hashlib
import json
import re
from base64 import b64encode
from collections.abc import Sequence
from importlib import resources
from itertools import groupby
from pathlib import Path

from jinja2 import Environment, PackageLoader, StrictUndefined

from cot_readout.errors import ReadoutError
from cot_readout.reporting.document import DotPlot, Explorer, Plot, Report, TraceView
from cot_readout.reporting.dot_plot_svg import SvgPlot, draw_dot_plot_svg
from cot_readout.reporting.files import export_figures, write_atomically
from cot_readout.reporting.page_files import append_checksum, require_replaceable_page

_MAX_TRACE_CHARACTERS = 60_000_000  # The most trace text embedded in one HTML report, to fit a browser's memory.


def write_page(
    reports: Sequence[Report], output_path: Path, figures_directory: Path | None, is_user_path: bool = False
) -> None:
    """Write `reports` as one HTML page that needs no network access.

    Args:
        reports: The reports, in page order.
        output_path: The page's path.
        figures_directory: A directory in which to also save the plots and tables as files, or None.
        is_user_path: Whether the user named `output_path`, which permits replacing any HTML file there. Otherwise only
            a page that cot-readout wrote is replaced.

    Raises:
        ReadoutError: A file cannot be written, or writing it would overwrite one of the user's files.
    """
    has_html_suffix = output_path.suffix.lower() in (".html", ".htm")
    if output_path.is_file() and output_path.stat().st_size and not has_html_suffix:
        raise ReadoutError(
            f"The report would overwrite {output_path}, which is not an HTML file. Give a path that ends in .html."
        )
    if not is_user_path:
        require_replaceable_page(output_path)
    script = resources.files(__package__).joinpath("templates/explorer.js").read_text(encoding="utf-8")
    page = _render_template(
        "page.html",
        reports=reports,
        explorer_payloads=[_encode_explorer(report.explorer) if report.explorer else None for report in reports],
        script=script,
        script_digest=_encode_base64(hashlib.sha256(script.encode()).digest()),
    )
    if figures_directory:
        export_figures(reports, figures_directory)
    write_atomically(output_path, append_checksum(page.encode(errors="backslashreplace")))


def render_notebook_html(report: Report) -> str:
    """Return the summary section and main table of `report` as an HTML fragment for Jupyter."""
    return _render_template("notebook.html", report=report)


def _render_template(template_name: str, **variables: object) -> str:
    loader = PackageLoader("cot_readout.reporting")
    environment = Environment(loader=loader, autoescape=True, undefined=StrictUndefined, trim_blocks=True)
    environment.filters |= {
        "encode_base64": _encode_base64,
        "draw_plot": _draw_svg,
        "replace_backticks": _replace_backticks,
    }
    return environment.get_template(template_name).render(variables)


def _draw_svg(plot: Plot) -> SvgPlot:
    if isinstance(plot, DotPlot):
        return draw_dot_plot_svg(plot)
    from cot_readout.reporting.plots import draw_plot  # A lazy import, because matplotlib loads slowly.

    rendered_plot = draw_plot(plot)
    return SvgPlot(rendered_plot.caption, rendered_plot.svg)


def _encode_base64(data: bytes) -> str:
    return b64encode(data).decode()


def _replace_backticks(text: str) -> str:
    """Replace each pair of backticks with quotation marks: `clean` becomes “clean”."""
    return re.sub("`(.*?)`", r"“\1”", text)


def _encode_explorer(explorer: Explorer) -> str | None:
    """Encode the traces for the HTML page's trace browser as base64 of gzipped JSON. Return None if there are none.

    Gzip removes the redundancy between the edits of one trace, and base64 cannot be interpreted as HTML.
    """
    items: list[dict[str, object]] = []
    character_count = 0
    is_complete = explorer.is_complete
    for (_, original), grouped_views in groupby(explorer.views, lambda view: (view.item, view.original)):
        if character_count > _MAX_TRACE_CHARACTERS:
            is_complete = False
            break
        views = list(grouped_views)
        items.append(_serialize_item(views))
        character_count += len(original) + sum(len(view.edited or "") for view in views)
        character_count += sum(len(pane.text) for view in views for pane in view.panes)
    if not items:
        return None
    note = "" if is_complete else f"This page holds {len(items):,} of the items. `readout export` gives them all."
    payload = {
        "groupName": explorer.group_name,
        "groupDescriptions": dict(explorer.group_descriptions),
        "legend": explorer.legend,
        "note": note,
        "items": items,
    }
    return _encode_base64(gzip.compress(json.dumps(payload).encode(), compresslevel=4, mtime=0))


def _serialize_item(views: Sequence[TraceView]) -> dict[str, object]:
    """Serialize one problem's traces for the HTML report, each as an array that explorer.js reads by index."""
    first_view = views[0]
    rows = [
        [
            view.group,
            view.label,
            view.outcomes,
            view.edited,
            view.answer,
            view.weighted_spans,
            view.ending,
            [[pane.title, pane.note, pane.split_text()] for pane in view.panes],
        ]
        for view in views
    ]
    return {
        "id": first_view.item,
        "original": first_view.original,
        "rows": rows,
        "question": first_view.question,
        "details": first_view.details,
        "highlights": first_view.highlights,
    }
