"""Commands that run no model must work without torch, accelerate and transformers, and import only what they need."""

import re
import runpy
import subprocess
import sys
from pathlib import Path

from support.files import PROJECT_DIRECTORY, TESTS_DIRECTORY


def test_scan_show_and_report_run_without_model_libraries():
    Path("log.csv").write_text("question,gold,trace\nPens?,36,3 * 12 = 36. The answer is 36\n")
    # These modules shadow the installed libraries, because `python -c` puts the working directory first on `sys.path`.
    for library in runpy.run_path(PROJECT_DIRECTORY / "start.py")["MODEL_LIBRARIES"]:
        Path(f"{library}.py").write_text("raise ModuleNotFoundError")
    stored_run = TESTS_DIRECTORY / "runs" / "1" / "heads"
    code = "from cot_readout.cli import main; main()"
    for arguments in (["scan", "log.csv", "--out", "run", "--no-report"], ["show", stored_run], ["report", "run"]):
        subprocess.run([sys.executable, "-c", code, *arguments], check=True, capture_output=True)
    assert "Finding" in Path("run/report.html").read_text()


def test_scan_imports_no_other_experiment_and_no_numpy():
    Path("log.csv").write_text("question,gold,trace\nPens?,36,3 * 12 = 36. The answer is 36\n")
    command = [sys.executable, "-X", "importtime", "-m", "cot_readout", "scan", "log.csv"]
    imports = subprocess.run(command, check=True, capture_output=True, text=True).stderr
    assert set(re.findall(r"cot_readout\.experiments\.(\w+)", imports)) == {"base", "scan"}
    assert "numpy" not in imports
