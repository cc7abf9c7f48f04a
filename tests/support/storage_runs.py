"""Creates run directories for the storage tests."""

import cot_readout
from support import fake_models
from support.scripted_backend import create_scripted_model


def run_audit(model=None, **options):
    """Run an audit with no progress output and no report. The default model is a scripted copier."""
    model = model or create_scripted_model(fake_models.copy_last_number)
    return cot_readout.audit(model, progress=False, report=False, **options)
