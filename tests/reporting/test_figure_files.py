"""Tests of the plot and table files that `--figures` exports."""

import shutil
import subprocess
from dataclasses import replace
from pathlib import Path
from xml.etree import ElementTree

import matplotlib
import pytest
from support import fake_models
from support.report_inputs import MARKUP_TEXT, run_scripted_audit
from support.scripted_backend import create_scripted_model
from typer.testing import CliRunner

import cot_readout
from cot_readout import ReadoutError
from cot_readout.cli.application import create_app
from cot_readout.reporting.document import Table
from cot_readout.reporting.tables import format_latex


def run_named_audit(model_name, **options):
    model = replace(create_scripted_model(fake_models.copy_last_number), name=model_name)
    return cot_readout.audit(model, conditions="clean,replace", report=False, **options)


def test_report_command_exports_figures_reproducibly():
    run = run_scripted_audit(n=6, suite="paper")
    initial_rc_params = dict(matplotlib.rcParams)
    result = CliRunner().invoke(create_app(), ["report", str(run.path), "--out", "a/page.html", "--figures", "figures"])
    assert result.exit_code == 0

    plot_names = ("verdict", "conditions", "shuffles")
    plot_files = {f"{name}.{extension}" for name in plot_names for extension in ("svg", "pdf")}
    table_files = {"table.md", "table.tex", "effects.md", "effects.tex"}
    assert {path.name for path in Path("figures").iterdir()} == {".cot-readout", *plot_files, *table_files}
    assert b"/Type3" not in Path("figures/verdict.pdf").read_bytes()
    assert run.report("b.html").read_text() == Path("a/page.html").read_text()
    assert dict(matplotlib.rcParams) == initial_rc_params


def test_export_overwrites_only_unmodified_exported_files():
    table_path = Path("figures/table.tex")
    run_scripted_audit(n=2, conditions="clean").report(figures="figures")
    first_table = table_path.read_text()
    run_scripted_audit(n=3, conditions="clean").report(figures="figures")
    assert table_path.read_text() != first_table

    table_path.write_text("user content")
    with pytest.raises(ReadoutError, match=r"would overwrite figures.table\.tex"):
        run_scripted_audit(n=4, conditions="clean").report(figures="figures")
    assert table_path.read_text() == "user content"


def test_control_characters_in_names_are_escaped_in_terminal_output(capsys, caplog):
    run_named_audit("\x1b[31mred", data=[{"question": "Sum?", "gold": 7, "\x1b[2Jsolution": "3 + 4 = 7"}])
    assert caplog.messages
    assert "\x1b" not in "".join(caplog.messages)
    assert "\x1b" not in capsys.readouterr().err


def test_plot_labels_accept_control_and_cjk_characters(recwarn):
    runs = [run_named_audit("\x1b[31mred", n=2, out="first"), run_named_audit("模型", n=2, out="second")]
    cot_readout.report(*runs, figures="figures")
    svg_text = "".join(ElementTree.parse("figures/1-audit-comparison.svg").getroot().itertext())
    assert "模型" in svg_text
    assert not [warning for warning in recwarn if "Glyph" in str(warning.message)]


@pytest.mark.skipif(not shutil.which("pdflatex"), reason="pdflatex is not on the PATH")
def test_exported_latex_tables_compile():
    cot_readout.report(
        run_scripted_audit(n=4, suite="paper"),
        run_scripted_audit(fake_models.copy_only_after_equation, n=4, instruction=MARKUP_TEXT),
        figures="figures",
    )
    markup_table = Table(["x", "y"], [[MARKUP_TEXT, "[a] ~^#_"], ["* b", "<0.001"]])
    Path("figures/markup.tex").write_text(format_latex(markup_table))
    inputs = "".join(f"\\input{{{path}}}\n\n" for path in Path("figures").glob("*.tex"))
    Path("paper.tex").write_text(
        f"\\documentclass{{article}}\\usepackage{{booktabs}}\\begin{{document}}{inputs}\\end{{document}}"
    )
    subprocess.run(["pdflatex", "-halt-on-error", "-interaction=nonstopmode", "paper.tex"], check=True)
