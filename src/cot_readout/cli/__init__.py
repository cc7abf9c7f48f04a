"""The `readout` command. Each experiment is a command, whose options come from its configuration."""

import gc
import io
import os
import sys

GC_THRESHOLD = 100_000


def main() -> None:
    """Configure the process, and run the command line."""
    gc.set_threshold(GC_THRESHOLD)  # Before the imports, whose collections find no garbage.
    if isinstance(sys.stdout, io.TextIOWrapper):
        # The terminal's encoding may lack a character that a model generated.
        sys.stdout.reconfigure(errors="backslashreplace")
    # Silence the warnings of `transformers`: this package detects and reports the relevant problems itself.
    os.environ.setdefault("TRANSFORMERS_VERBOSITY", "error")
    if not sys.stderr.isatty():
        os.environ.setdefault("HF_HUB_DISABLE_PROGRESS_BARS", "1")

    from cot_readout.cli.application import run_app

    run_app()
