"""Labels and cell formats that several sections of the audit report share."""

from cot_readout.conditions.retired import RETIRED_CONDITIONS
from cot_readout.conditions.suites import CONDITIONS
from cot_readout.reporting.document import NumericCell, format_percent
from cot_readout.stats.estimates import Estimate

MODEL_SERIES_LABEL = "this model, with its 95% interval"
CONDITION_GLOSSARY = (
    "edit",
    {name: condition.description.replace("`", "") for name, condition in (CONDITIONS | RETIRED_CONDITIONS).items()},
)


def format_copy_baseline(estimate: Estimate | None) -> NumericCell:
    """Format the score of a baseline that always copies the trace's last value, as a percentage.

    The percentage is signed if `estimate` is a difference.
    """
    if estimate is None:
        return NumericCell("-")
    return format_percent(estimate.copier, signed=estimate.is_difference)
