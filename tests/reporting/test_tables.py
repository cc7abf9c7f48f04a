"""Tests of escaping in Markdown and LaTeX tables."""

import html
import re

from markdown_it import MarkdownIt
from support.report_inputs import MARKUP_TEXT

from cot_readout.reporting.document import Table
from cot_readout.reporting.tables import format_latex, format_markdown


def test_markdown_table_escapes_markup():
    cells = [MARKUP_TEXT, "a|b *c* _d_ [e](f) `g` ~~h~~ no_cot"]
    markdown = format_markdown(Table(["x", "y"], [cells]))
    rendered_html = MarkdownIt("commonmark").enable(["table", "strikethrough"]).render(markdown)
    rendered_cells = re.findall("<td[^<>]*>([^<]*)</td>", rendered_html)
    assert [html.unescape(cell) for cell in rendered_cells] == cells


def test_latex_table_escapes_special_characters():
    latex = format_latex(Table(["x"], [[r"[5% & \input{x} $a_b$"]]))
    assert r"{}[5\% \& \textbackslash{}input\{x\} \$a\_b\$ \\" in latex
