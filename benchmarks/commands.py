"""Measures the wall-clock time and peak memory of a `readout` subprocess."""

import json
import os
import subprocess
import sys
from time import perf_counter
from typing import Any, NamedTuple

_MAX_RSS_UNIT_BYTES = 1 if sys.platform == "darwin" else 1024


class CommandMeasurement(NamedTuple):
    """The JSON summary, wall-clock time and peak resident memory of one command."""

    summary: dict[str, Any]
    seconds: float
    peak_memory_bytes: int


def measure_command(*arguments: object) -> CommandMeasurement:
    """Run `readout` with `arguments` and `--json` in a subprocess, and measure it."""
    command = [sys.executable, "-m", "cot_readout", *map(str, arguments), "--json"]
    start_time = perf_counter()
    process = subprocess.Popen(command, stdout=subprocess.PIPE)
    summary = json.load(process.stdout)
    _, _, resource_usage = os.wait4(process.pid, 0)
    return CommandMeasurement(summary, perf_counter() - start_time, resource_usage.ru_maxrss * _MAX_RSS_UNIT_BYTES)
