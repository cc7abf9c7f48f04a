"""Runs an audit on a fake model."""

import cot_readout
from support.scripted_backend import create_scripted_model


def audit_fake_model(fake_model, **options):
    """Audit `fake_model`, a function from prompt text to completion text, with no progress display or HTML report."""
    return cot_readout.audit(create_scripted_model(fake_model), progress=False, report=False, **options)
