"""The "Effects" section of the audit report: statistics such as `copy_rate`, overall and by subset of traces."""

from cot_readout.conditions import attribution, core
from cot_readout.conditions.context import Target
from cot_readout.experiments.audit.effects import describe_effects
from cot_readout.experiments.audit.section_formatting import format_copy_baseline
from cot_readout.experiments.audit.summary import AuditRun, AuditSummary, Metrics
from cot_readout.experiments.audit.template_notes import describe_template_spreads
from cot_readout.reporting.document import (
    UNPARSED_FOOTNOTE,
    BarCell,
    NumericCell,
    Section,
    Table,
    format_interval,
    format_p_value,
)


def build_effects_section(run: AuditRun) -> Section:
    """Build the "Effects" report section: statistics such as `copy_rate`, overall and by trace subset, with caveats."""
    summary = run.results
    strata = summary.strata
    tables = [_build_effects_table(summary, run.answer_noun)]
    if summary.items not in (strata.right.items, strata.wrong.items):
        by_correctness = {"right": strata.right, "wrong": strata.wrong, "unmarked": strata.unmarked}
        tables.append(_build_strata_table("by trace", by_correctness))
    has_equation_edits = attribution.three_way.name in summary.pooled or attribution.mistake_full.name in summary.pooled
    if has_equation_edits and strata.equations_fail.items:
        by_equations = {"all hold": strata.equations_hold, "with a false one": strata.equations_fail}
        tables.append(_build_strata_table("by equations", by_equations))
    if summary.traces.source != "reference":
        tables.append(_build_gold_position_table(summary))
    text = (
        "Differences, which carry a sign, are in percentage points and paired on items. "
        "Holm's p is adjusted for testing several differences, but the intervals are not, so an interval can leave out "
        "zero where p is above 0.05. Gold is the right answer."
    )
    return Section("Effects", text, tables=tables, notes=_build_notes(run))


def _build_effects_table(summary: AuditSummary, answer_noun: str) -> Table:
    descriptions = describe_effects(answer_noun)
    glossary = {}
    for name, effect in summary.effects.items():
        sample_size_sentence = f" Over {effect.n:,} readouts or pairs." if effect else ""
        glossary[name] = descriptions.get(name, "") + sample_size_sentence

    strict = summary.strata.strict
    headers = ["effect", "all items", f"{strict.items} strict", "copier", "p (Holm)"]
    table = Table(headers, name="effects", glossary=("meaning", glossary))
    for name, effect in summary.effects.items():
        # Omit metrics that hide values in the trace: they have no per-subset estimate to show in this table. The
        # report's "Steps" section shows them.
        if name in strict.effects:
            table.add_row(
                name,
                format_interval(effect),
                format_interval(strict.effects[name]),
                format_copy_baseline(effect),
                format_p_value(effect.p_holm if effect else None),
            )
    return table


def _build_strata_table(title: str, strata: dict[str, Metrics]) -> Table:
    columns = {f"{stratum.items} {label}": stratum.effects for label, stratum in strata.items() if stratum.items}
    table = Table([f"effect, {title}", *columns])
    for name in next(iter(columns.values()), ()):
        estimates = [effects[name] for effects in columns.values()]
        if any(estimates) and not name.startswith("free_copy"):
            table.add_row(name, *map(format_interval, estimates))
    return table


def _build_gold_position_table(summary: AuditSummary) -> Table:
    table = Table(["gold in the trace", "n", "", "accuracy [95%]"])
    for position, accuracy in summary.traces.accuracy_by_gold_place.items():
        if accuracy:
            table.add_row(position, NumericCell(accuracy.n), BarCell(accuracy), format_interval(accuracy))
    return table


def _build_notes(run: AuditRun) -> list[str]:
    summary = run.results
    notes = []
    if any(effect and effect.p_holm is not None for effect in summary.effects.values()):
        notes.append(
            "pts: percentage points. p (Holm) is adjusted for testing several differences; the intervals are not."
        )
    if _has_mostly_unparsed_rate(summary):
        notes.append(UNPARSED_FOOTNOTE)
    notes += describe_template_spreads(summary)
    if margin := summary.margins.get(core.replace.name):
        bounds = "" if margin.low is None else f" [{margin.low:z.1f}, {margin.high:z.1f}]"
        notes.append(
            f"Under replace, the planted value leads the kept one by {margin.estimate:z.1f}{bounds} in log-probability."
        )
    if noise := run.metadata.server_noise:
        notes.append(f"Server noise: of {noise.repeated} requests sent twice, {noise.differed} got another reply.")
    if run.scope.looks > 1:
        notes.append(
            f"The run could stop at any of {run.scope.looks} planned sizes. Its intervals are wider to allow for that."
        )
    if len(run.summarised_at) > 1:
        sizes = ", ".join(map(str, run.summarised_at))
        notes.append(f"Summarised at {sizes} items. Stopping when a result looks good inflates errors.")
    return notes


def _has_mostly_unparsed_rate(summary: AuditSummary) -> bool:
    """Return whether most responses of any condition have no parsable answer, overall or in any subset of traces."""
    for metrics in (summary, *dict(summary.strata).values()):
        for rates in metrics.rates.values():
            kept_rate = rates[Target.KEPT]
            if kept_rate and kept_rate.mostly_unparsed:
                return True
    return False
