"""Renders a whole report as one Markdown or LaTeX document, which refers to the figure files beside it."""

from cot_readout.reporting.document import Report, Section
from cot_readout.reporting.tables import escape_latex, escape_markdown, format_latex, format_markdown

_LATEX_PREAMBLE = r"""\documentclass{article}
\usepackage[landscape,margin=2cm]{geometry}
\usepackage{booktabs,graphicx}
\setlength{\parindent}{0pt}
\setlength{\parskip}{1ex}
% Shrinks a table that is wider than the text.
\newsavebox{\tablebox}
\newcommand{\fittable}[1]{\sbox{\tablebox}{\small #1}%
  \ifdim\wd\tablebox>\linewidth\resizebox{\linewidth}{!}{\usebox{\tablebox}}\else\usebox{\tablebox}\fi}
\begin{document}"""


def format_markdown_document(report: Report) -> str:
    """Return `report` as Markdown, with its plots as links to SVG files."""
    blocks = [
        f"# {escape_markdown(report.title)}",
        escape_markdown(report.subtitle),
        escape_markdown(report.warning or ""),
    ]
    for section in get_printed_sections(report):
        blocks += [f"## {escape_markdown(section.title)}", escape_markdown(section.text)]
        blocks += [f"![{escape_markdown(plot.caption)}]({plot.name}.svg)" for plot in section.plots if plot]
        for table in filter(None, section.tables):
            blocks += [format_markdown(table).rstrip(), *map(escape_markdown, table.footnotes)]
        blocks += map(escape_markdown, [*section.notes, section.command])
    return "\n\n".join(filter(None, blocks)) + "\n"


def format_latex_document(report: Report) -> str:
    """Return `report` as a LaTeX article, with its plots included from PDF files."""
    blocks = [_LATEX_PREAMBLE, rf"\section*{{{escape_latex(report.title)}}}"]
    blocks += map(escape_latex, [report.subtitle, report.warning or ""])
    for section in get_printed_sections(report):
        blocks += [rf"\subsection*{{{escape_latex(section.title)}}}", escape_latex(section.text)]
        blocks += [f"\\nopagebreak\\fittable{{%\n{format_latex(table)}}}" for table in section.tables if table]
        for plot in filter(None, section.plots):
            blocks.append(
                rf"\includegraphics[height=0.55\textheight]{{{plot.name}.pdf}}\\*{escape_latex(plot.caption)}"
            )
        blocks += map(escape_latex, section.notes)
        if section.command:
            command = escape_latex(section.command).replace("--", "-{}-").replace(",", r",\allowbreak{}")
            blocks.append(rf"{{\raggedright\ttfamily {command}\par}}")
    return "\n\n".join(filter(None, [*blocks, r"\end{document}"])) + "\n"


def get_printed_sections(report: Report) -> list[Section]:
    """Return the lead of `report` and its other sections that have content."""
    return [report.lead, *filter(None, report.sections)]
