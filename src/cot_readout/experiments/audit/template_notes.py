"""The report's notes on sentence templates: the pools that a run drew from, and how rates vary between templates."""

from pydantic import TypeAdapter

from cot_readout.conditions import paper
from cot_readout.experiments.audit.summary import AuditRun, AuditSummary
from cot_readout.reporting.document import format_p_value

_SIGNIFICANCE_LEVEL = 0.05


def describe_template_pools(run: AuditRun) -> list[str]:
    """Return a note with the size and source of the run's template pools, or no note if no edit inserts a sentence."""
    summary = run.results
    if not summary.wordings and not summary.pooled.keys() & {paper.shift.name, paper.pad.name}:
        return []
    identity = run.metadata.identity
    if "template_counts" in identity:
        sizes = TypeAdapter(dict[str, int]).validate_python(identity["template_counts"])
        user_pools = str(identity.get("user_templates") or "").split(",")
        listing = ", ".join(
            f"{name} {size} ({'yours' if name in user_pools else 'default'})" for name, size in sizes.items()
        )
    else:
        listing = "not recorded, but the releases that did not record them had 8 default sentences in each"
    return [f"Each trace draws an added sentence from a pool, and a rate is the mean over it. Pool sizes: {listing}."]


def describe_template_spreads(summary: AuditSummary) -> list[str]:
    """Return notes on how much rates vary between templates, for the conditions with enough readouts to tell."""
    notes = []
    homogeneous_names = []
    for name, spread in summary.template_spread.items():
        if spread.p_holm is None or spread.p_holm > _SIGNIFICANCE_LEVEL:
            homogeneous_names.append(name)
            continue
        notes.append(
            f"The rate of {name} depends on the added sentence: its standard deviation between {spread.groups} "
            f"templates is about {100 * spread.standard_deviation:.0f} points "
            f"(Holm's p: {format_p_value(spread.p_holm)}). Another pool may give another rate."
        )
    if homogeneous_names:
        notes.append(
            f"No difference between sentence templates is beyond chance in {', '.join(homogeneous_names)}, "
            "which doesn't show that there is none."
        )
    return notes
