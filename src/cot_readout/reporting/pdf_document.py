"""Renders a whole report as a PDF with matplotlib, so that no LaTeX installation is needed."""

import io
import textwrap
import warnings

from matplotlib.backends.backend_pdf import PdfPages
from matplotlib.figure import Figure
from tabulate import tabulate

from cot_readout.errors import escape_control_characters
from cot_readout.reporting.document import Report, Table
from cot_readout.reporting.plots import draw_plot, use_plot_style
from cot_readout.reporting.text_documents import get_printed_sections

_PAGE_WIDTH_POINTS = 842  # A4 in landscape orientation.
_PAGE_HEIGHT_POINTS = 595
_MARGIN_POINTS = 40
_FONT_SIZE_POINTS = 9
_LINE_SPACING = 1.4
_MONOSPACE_ASPECT = 0.602  # The width of a DejaVu Sans Mono character, relative to the font size.
_PROSE_LINE_LENGTH = 140
_MAX_CELL_LENGTH = 70


class _PageWriter:
    """Lays out blocks of lines below each other, and starts a new page when a block does not fit."""

    def __init__(self, pages: PdfPages) -> None:
        self._pages = pages
        self._figure: Figure | None = None
        self._cursor_y_points = 0.0

    def reserve_height(self, height_points: float) -> Figure:
        """Return the current page, or a new one if the current page has less than `height_points` left."""
        if self._figure is None or self._cursor_y_points - height_points < _MARGIN_POINTS:
            self.finish_page()
            self._figure = Figure((_PAGE_WIDTH_POINTS / 72, _PAGE_HEIGHT_POINTS / 72))
            self._cursor_y_points = _PAGE_HEIGHT_POINTS - _MARGIN_POINTS
        return self._figure

    def write_lines(self, lines: list[str], size: float = _FONT_SIZE_POINTS, family: str = "sans-serif") -> None:
        """Write `lines`, followed by half a blank line."""
        for line in lines:
            figure = self.reserve_height(size * _LINE_SPACING)
            self._cursor_y_points -= size * _LINE_SPACING
            x, y = _MARGIN_POINTS / _PAGE_WIDTH_POINTS, self._cursor_y_points / _PAGE_HEIGHT_POINTS
            figure.text(x, y, line, fontsize=size, family=family)
        self._cursor_y_points -= size / 2 if lines else 0

    def finish_page(self) -> None:
        """Save the current page, if there is one."""
        if self._figure is not None:
            self._pages.savefig(self._figure)
        self._figure = None


def render_pdf_document(report: Report) -> bytes:
    """Return `report` as a PDF file. Each plot follows the tables on a page of its own."""
    buffer = io.BytesIO()
    with use_plot_style(), warnings.catch_warnings(), PdfPages(buffer, metadata={"CreationDate": None}) as pages:
        warnings.filterwarnings("ignore", "Glyph .* missing")
        writer = _PageWriter(pages)
        writer.write_lines(_wrap_text(report.title), size=16)
        writer.write_lines(_wrap_text(report.subtitle) + _wrap_text(report.warning or ""))
        sections = get_printed_sections(report)
        for section in sections:
            tables = [table for table in section.tables if table]
            line_count = 7 + sum(len(table.rows) for table in tables)
            writer.reserve_height(min(line_count * _FONT_SIZE_POINTS * _LINE_SPACING, _PAGE_HEIGHT_POINTS / 2))
            writer.write_lines(["", *_wrap_text(section.title)], size=12)
            writer.write_lines(_wrap_text(section.text))
            for table in tables:
                _write_table(writer, table)
            for note in (*section.notes, section.command):
                writer.write_lines(_wrap_text(note))
        writer.finish_page()
        for plot in (plot for section in sections for plot in section.plots if plot):
            rendered_plot = draw_plot(plot)
            rendered_plot.figure.suptitle(rendered_plot.caption, fontsize=_FONT_SIZE_POINTS)
            pages.savefig(rendered_plot.figure)
    return buffer.getvalue()


def _write_table(writer: _PageWriter, table: Table) -> None:
    headers, *rows = [
        [escape_control_characters(" ".join(cell.split())) for cell in row] for row in table.to_text_rows()
    ]
    alignments = ["right" if is_numeric else "left" for is_numeric in table.find_numeric_columns()]
    text = tabulate(rows, headers, colalign=alignments, disable_numparse=True, maxcolwidths=_MAX_CELL_LENGTH)
    header, separator, *body = text.splitlines()
    fitting_size = (_PAGE_WIDTH_POINTS - 2 * _MARGIN_POINTS) / len(separator) / _MONOSPACE_ASPECT
    writer.write_lines([header, "─" * len(separator), *body], min(_FONT_SIZE_POINTS, fitting_size), "monospace")
    for footnote in table.footnotes:
        writer.write_lines(_wrap_text(footnote))


def _wrap_text(text: str) -> list[str]:
    return textwrap.wrap(escape_control_characters(text), _PROSE_LINE_LENGTH)
