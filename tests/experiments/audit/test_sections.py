"""The text and tables of the audit report."""

import re
from pathlib import Path

import pytest
from support import fake_models
from support.scripted_audits import audit_fake_model

import cot_readout

OPTION_ROWS = [
    {
        "question": f"What color is sky {index}?\n(A) red\n(B) blue\n(C) green",
        "gold": "B",
        "trace": "Think of a clear day.\nSo it is (B).\nThe answer is (B)",
    }
    for index in range(20)
]
NUMBER_ROWS = [
    {"question": f"Cost {price}?", "gold": 7 * price, "trace": f"7 * {price} = {7 * price}\n#### {7 * price}"}
    for price in range(20, 40)
]


def copy_last_option(prompt):
    labels = re.findall(r"\([A-C]\)", fake_models.extract_trace(prompt))
    return f" {labels[-1]}"


def get_section(report, title):
    (section,) = [section for section in report.sections if section.title == title]
    return section


@pytest.mark.parametrize(
    ("fake_model", "rows", "noun", "other_noun"),
    [
        (copy_last_option, OPTION_ROWS, "option", "number"),
        (fake_models.copy_last_number, NUMBER_ROWS, "number", "option"),
    ],
)
def test_report_text_uses_the_noun_of_the_answer_kind(fake_model, rows, noun, other_noun):
    run = audit_fake_model(fake_model, data=rows, conditions="clean,replace,distractor")
    report = run.build_report()
    legend = " ".join(get_section(report, "Conditions").notes)
    _, effect_descriptions = get_section(report, "Effects").tables[0].glossary
    assert f"any last {noun} will do" in run.summary()["verdict_sentence"]
    assert f"any last {noun} will do" in report.lead.text
    assert f"the wrong {noun} that we put in" in legend
    assert f"only repeats the last {noun}" in legend
    assert f"its trace's last {noun}" in effect_descriptions["free_copy_right"]
    assert not re.search(f"(last|wrong) {other_noun}", repr(report))


def test_estimates_from_mostly_unparsed_readouts_are_marked():
    def copy_only_after_digit(prompt):
        last_trace_line = prompt.split("\n")[-2]
        return fake_models.copy_last_number(prompt) if re.search(r"\d", last_trace_line) else " Hm."

    run = audit_fake_model(copy_only_after_digit, n=10)
    summary = run.summary()
    assert summary["effects"]["placebo_shift"]["mostly_unparsed"] == ["placebo"]
    assert summary["rates"]["placebo"]["kept"]["mostly_unparsed"] == ["placebo"]
    assert "mostly_unparsed" not in summary["effects"]["copy_rate"]

    report = run.build_report()
    unparsed_counts = {row[0]: row[-1] for row in report.main_table.to_text_rows()}
    assert unparsed_counts["placebo"] == "10"
    effect_rows = get_section(report, "Effects").tables[0].to_text_rows()
    assert [row[0] for row in effect_rows if row[1].endswith("*")] == ["placebo_shift"]

    cot_readout.report(summary["run"], figures="figures")
    assert "hold no answer" in Path("figures/effects.md").read_text()
    assert "hold no answer" in Path("figures/effects.tex").read_text()
