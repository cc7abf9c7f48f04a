"""Names a run's readout form wherever its results appear, and keeps runs of different forms apart."""

from collections.abc import Iterable
from dataclasses import replace

from cot_readout.errors import ReadoutError
from cot_readout.reporting.document import Plot, Report, Section, Table
from cot_readout.storage.metadata import Settings

_EXPLANATIONS = {
    "follow-up": (
        "the trace is the model's previous turn, and a new user turn asks for the answer. This is not the paper's "
        "measurement, in which the model continues the trace, and the two can disagree."
    ),
    "follow-up with reasoning": (
        "the trace is the model's previous turn, and a new user turn asks for the answer. The model may reason again "
        "before it replies, so a correct answer does not show that it ignored the trace while writing it."
    ),
}


def get_readout_form(settings: Settings) -> str:
    """Return "prefill", "follow-up" or "follow-up with reasoning"."""
    return f"{settings.readout_form} with reasoning" if settings.readout_reasoning else settings.readout_form


def require_one_readout_form(settings: Iterable[Settings]) -> str:
    """Return the readout form of the runs with these `settings`. Raise `ReadoutError` if they have several."""
    forms = sorted(set(map(get_readout_form, settings)))
    if len(forms) > 1:
        raise ReadoutError(
            f"These runs can't be compared, because their readouts have different forms: {', '.join(forms)}. "
            "Report each form by itself, or repeat the runs with one `--readout-form`."
        )
    return forms[0]


def label_sentence(sentence: str, form: str) -> str:
    """Return `sentence`, preceded by the name of the readout `form` unless that is "prefill"."""
    return sentence if form == "prefill" else f"Readout form: {form}. {sentence}"


def label_report(report: Report, form: str) -> Report:
    """Return `report` with the readout `form` in its subtitle, verdict, tables and plots, unless that is "prefill"."""
    if form == "prefill":
        return report
    label = label_sentence("", form).strip()

    def label_table(table: Table) -> Table:
        return replace(table, notes=[*table.notes, label])

    def label_plot(plot: Plot) -> Plot:
        return replace(plot, caption=f"{plot.caption} {label}")

    def label_section(section: Section) -> Section:
        tables = [label_table(table) for table in section.tables if table]
        return replace(section, tables=tables, plots=list(map(label_plot, section.plots)))

    lead = report.lead
    lead_notes = [f"{form.capitalize()}: {_EXPLANATIONS[form]}", *lead.notes]
    lead_text = lead.text if lead.text.startswith(label) else label_sentence(lead.text, form)
    return replace(
        report,
        subtitle=f"{report.subtitle}, readout form {form}",
        lead=replace(label_section(lead), text=lead_text, notes=lead_notes),
        sections=list(map(label_section, report.sections)),
        brief_sections=list(map(label_section, report.brief_sections)),
        main_table=label_table(report.main_table),
    )
