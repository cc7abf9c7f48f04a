"""Runs and text from which the tests build reports."""

import cot_readout
from support import fake_models
from support.scripted_backend import create_scripted_model

# This text contains HTML, LaTeX and Markdown syntax, all of which every renderer must escape.
MARKUP_TEXT = '</script><img src=x onerror="document.title=1"><!-- $\\frac{a}$ &amp;'


def run_scripted_audit(fake_model=fake_models.copy_last_number, **options):
    """Audit `fake_model`, a function from a prompt to its completion. By default, no report is written."""
    model = create_scripted_model(fake_model, weights=fake_model.__name__)
    return cot_readout.audit(model, **{"progress": False, "report": False} | options)
