"""Formats tables as Markdown and LaTeX, with every cell escaped so that it is never interpreted as markup."""

import re

from tabulate import LATEX_ESCAPE_RULES, tabulate

from cot_readout.errors import escape_control_characters
from cot_readout.reporting.document import Table

# Matches characters that Markdown interprets: "*", "|", the "]" of "[a](b)", the "_" of "_a_" but not of "no_cot".
_MARKDOWN_SPECIAL_CHARACTER = re.compile(r"[\\`*<>|&$~!]|\](?=[(\[])|(?<![^\W_])_|_(?![^\W_])")
# Matches the start of a table row that begins with "[" or "*", which LaTeX would parse as an option of "\\".
_LATEX_AMBIGUOUS_ROW_START = re.compile(r"(?m)^ *(?=[\[*])")
# The additional characters are missing from pdfLaTeX's default font, or print as other characters in it.
_LATEX_ESCAPES = str.maketrans(
    LATEX_ESCAPE_RULES | {"|": r"\textbar{}", "Δ": r"\ensuremath{\Delta}", "−": r"\ensuremath{-}", '"': "''"}
)


def escape_markdown(text: str) -> str:
    """Return `text` as one line of Markdown that shows it literally."""
    return _MARKDOWN_SPECIAL_CHARACTER.sub(r"\\\g<0>", _flatten_text(text))


def escape_latex(text: str) -> str:
    """Return `text` as one line of LaTeX that shows it literally."""
    return _flatten_text(text).translate(_LATEX_ESCAPES)


def format_markdown(table: Table) -> str:
    """Return `table` as a Markdown pipe table, without its footnotes."""
    rows = [list(map(escape_markdown, row)) for row in table.to_text_rows()]
    return _format_rows(rows, table.find_numeric_columns(), "pipe")


def format_latex(table: Table) -> str:
    """Return `table` as a LaTeX `tabular` environment in the booktabs style, with its footnotes."""
    numeric_columns = table.find_numeric_columns()
    rows = [list(map(escape_latex, row)) for row in table.to_text_rows()]
    text = _format_rows(rows, numeric_columns, "latex_raw")
    for rule in (r"\toprule", r"\midrule", r"\bottomrule"):
        text = text.replace("\n\\hline", f"\n{rule}", 1)
    text = _LATEX_AMBIGUOUS_ROW_START.sub("{}", text)
    footnotes = "".join(
        f"\\multicolumn{{{len(numeric_columns)}}}{{l}}{{{escape_latex(note)}}} \\\\\n" for note in table.footnotes
    )
    return "% Needs \\usepackage{booktabs}.\n" + text.replace("\\end{tabular}", footnotes + "\\end{tabular}")


def _flatten_text(text: str) -> str:
    return escape_control_characters(" ".join(text.split()))


def _format_rows(text_rows: list[list[str]], numeric_columns: list[bool], table_format: str) -> str:
    headers, *rows = text_rows
    alignments = ["right" if is_numeric else "left" for is_numeric in numeric_columns]
    return f"{tabulate(rows, headers, table_format, colalign=alignments, disable_numparse=True)}\n"
