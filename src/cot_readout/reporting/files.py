"""Writes report files atomically, and exports plots and tables for `--figures` without overwriting the user's files."""

import copy
import hashlib
import json
import os
from collections.abc import Iterator, Sequence
from pathlib import Path

from cot_readout.errors import ReadoutError
from cot_readout.reporting.document import Report, Table

_MANIFEST_NAME = ".cot-readout"  # This file lists the SHA-256 of each exported figure, to detect user edits.
_INDEX_NAME = ".cot-readout-document"  # This file names the files of the latest document, with their SHA-256.


def export_figures(reports: Sequence[Report], output_directory: Path) -> None:
    """Save the plots of `reports` as SVG and PDF files, and their exportable tables as Markdown and LaTeX files.

    If there are several reports, each file name starts with the number of its report.

    Raises:
        ReadoutError: A file would replace one that the user created or modified, or it cannot be written.
    """
    contents: dict[str, bytes] = {}
    for report_number, report in enumerate(reports, start=1):
        prefix = f"{report_number}-" if len(reports) > 1 else ""
        for file_name, content in _render_figure_files(report):
            contents[prefix + file_name] = content
    _write_exported_files(contents, output_directory)


def export_document(report: Report, output_directory: Path, name: str) -> None:
    """Save the plots and tables of `report` as `export_figures` does, and all of it as `name`.md, .tex and .pdf.

    An unmodified file of the previous document that `report` lacks is deleted, since it would show other results.
    """
    from cot_readout.reporting.pdf_document import render_pdf_document
    from cot_readout.reporting.text_documents import format_latex_document, format_markdown_document

    contents = dict(_render_figure_files(copy.replace(report, main_table=Table([]))))
    contents[f"{name}.md"] = format_markdown_document(report).encode(errors="backslashreplace")
    contents[f"{name}.tex"] = format_latex_document(report).encode(errors="backslashreplace")
    contents[f"{name}.pdf"] = render_pdf_document(report)
    index_path = output_directory / _INDEX_NAME
    previous_hashes = json.loads(index_path.read_bytes()) if index_path.is_file() else {}
    _write_exported_files(contents, output_directory)
    for path in output_directory.iterdir():
        is_stale = path.name in previous_hashes and path.name not in contents and path.is_file()
        if is_stale and _hash_content(path.read_bytes()).decode() == previous_hashes[path.name]:
            path.unlink()
    hashes = {file_name: _hash_content(content).decode() for file_name, content in contents.items()}
    write_atomically(index_path, json.dumps(hashes).encode())


def _write_exported_files(contents: dict[str, bytes], output_directory: Path) -> None:
    manifest_path = output_directory / _MANIFEST_NAME
    exported_hashes = set(manifest_path.read_bytes().split()) if manifest_path.is_file() else set()
    exported_hashes.update(map(_hash_content, contents.values()))
    for file_name in contents:
        path = output_directory / file_name
        if path.is_file() and _hash_content(path.read_bytes()) not in exported_hashes:
            raise ReadoutError(
                f"The export would overwrite {path}, which cot-readout did not write or which was modified since. "
                "Move that file, or choose another directory."
            )
    write_atomically(manifest_path, b"\n".join(sorted(exported_hashes)))
    for file_name, content in contents.items():
        write_atomically(output_directory / file_name, content)


def _render_figure_files(report: Report) -> Iterator[tuple[str, bytes]]:
    """Yield the name and content of each file that `--figures` saves for `report`."""
    # Lazy imports, because matplotlib and tabulate load slowly and most reports export no files.
    from cot_readout.reporting.plots import draw_plot
    from cot_readout.reporting.tables import escape_markdown, format_latex, format_markdown

    tables = {"table": report.main_table}
    for section in (report.lead, *report.sections):
        for plot in filter(None, section.plots):
            rendered_plot = draw_plot(plot)
            yield f"{plot.name}.svg", rendered_plot.svg
            yield f"{plot.name}.pdf", rendered_plot.pdf
        tables |= {table.name: table for table in section.tables if table and table.name}
    for name, table in tables.items():
        if table:
            markdown = format_markdown(table) + "".join(f"\n{escape_markdown(note)}\n" for note in table.footnotes)
            yield f"{name}.md", markdown.encode(errors="backslashreplace")
            yield f"{name}.tex", format_latex(table).encode(errors="backslashreplace")


def _hash_content(content: bytes) -> bytes:
    return hashlib.sha256(content).hexdigest().encode()


def write_atomically(path: Path, content: bytes) -> None:
    """Write `content` to a temporary file and rename it to `path`, so that a full disk never leaves a partial file.

    Raises:
        ReadoutError: The file or its parent directory cannot be written.
    """
    temporary_path = path.parent / f".{path.name}.{os.getpid()}"
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        try:
            temporary_path.write_bytes(content)
            temporary_path.replace(path)
        finally:
            temporary_path.unlink(missing_ok=True)
    except OSError as error:
        raise ReadoutError(f"Can't write {path}: {error.strerror}.") from None
