"""Sample outputs, and helpers that load and scan them."""

from typer.testing import CliRunner

import cot_readout
from cot_readout.cli.application import create_app
from cot_readout.data.dataset_builder import OUTPUT_ROLES
from cot_readout.data.sources import load_data

# In order: a correct copy, a wrong copy with a false equation, a correct non-copy, and an output with no answer line.
MIXED_ROWS = [
    {"question": "Pens; how many?", "gold": "1200", "trace": 'So "600" * 2,\n600 * 2 = 1,200\n#### 1,200'},
    {"question": "Hats?", "gold": "18", "trace": "=cmd(), so (9 + 1) * 2 = 21\nThe answer is 21."},
    {"question": "Cups?", "gold": "7", "trace": "3 + 4 = 7 in 2 days\nA: 7"},
    {"question": "Figs?", "gold": "5", "trace": "2 + 3 = 5."},
]
CORRECT_ROWS = [
    {"question": f"Add {addend} and 1.", "gold": addend + 1, "trace": f"{addend} + 1 = {addend + 1}\n#### {addend + 1}"}
    for addend in range(20)
]


def run_quiet_scan(*files, **options):
    """Run a scan with no progress bar and no HTML report."""
    return cot_readout.scan(*files, progress=False, report=False, **options)


def run_quiet_audit(model, **options):
    """Run an audit with no progress bar and no HTML report."""
    return cot_readout.audit(model, progress=False, report=False, **options)


def load_outputs(data):
    """Load `data` as a scan does, so that a row needs only a trace."""
    return load_data(data, required_roles=OUTPUT_ROLES)


def invoke_cli(*arguments):
    """Run `readout` in this process, and fail if it exits with an error."""
    result = CliRunner().invoke(create_app(), [str(argument) for argument in arguments], catch_exceptions=False)
    assert result.exit_code == 0, result.output
    return result
