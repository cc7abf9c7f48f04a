"""Compares the throughput of the whole `readout scan` command with that of Math-Verify's `parse` and `verify`.

Math-Verify is timed on one copy of the dataset, and `scan` on the dataset repeated to each size in `-n`. They take
turns, and each round of Math-Verify has a new process, so that its caches are empty.
"""

import argparse
import json
import tempfile
from concurrent.futures import ProcessPoolExecutor
from itertools import cycle, islice
from pathlib import Path
from statistics import median
from time import perf_counter

from commands import CommandMeasurement, measure_command
from math_verify import parse, verify

from cot_readout.data.sources import load_data


def measure_math_verify_throughput(rows: list[dict[str, str]]) -> float:
    """Return the number of `rows` that Math-Verify grades per second."""
    verify(parse("1"), parse("1"))  # Warm up Math-Verify's parser.
    start_time = perf_counter()
    for row in rows:
        verify(parse(row["gold"]), parse(row["trace"]))
    return len(rows) / (perf_counter() - start_time)


def write_repeated_rows(path: Path, rows: list[dict[str, str]], row_count: int) -> None:
    """Write `row_count` JSON lines that cycle through `rows`. Each cycle has different words, to prevent cache hits."""
    with path.open("w") as file:
        for index, row in enumerate(islice(cycle(rows), row_count)):
            suffix = "".join(chr(ord("a") + int(digit)) for digit in str(index // len(rows)))
            steps, newline, answer_line = row["trace"].rpartition("\n")
            trace = steps.replace("e ", f"e{suffix} ") + newline + answer_line
            print(json.dumps({**row, "trace": trace}), file=file)


def run_round(rows: list[dict[str, str]], row_count: int) -> tuple[CommandMeasurement, float]:
    """Return the measurement of a scan of `row_count` outputs, and Math-Verify's throughput on `rows`."""
    with ProcessPoolExecutor(1) as executor:
        peer_throughput = executor.submit(measure_math_verify_throughput, rows).result()
    with tempfile.TemporaryDirectory() as directory:
        log_path = Path(directory, "outputs.jsonl")
        write_repeated_rows(log_path, rows, row_count)
        return measure_command("scan", log_path, "--out", Path(directory, "run")), peer_throughput


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", default="builtin", help="The dataset whose outputs, or else references, to repeat.")
    parser.add_argument("-n", type=int, nargs="+", default=[10_000, 100_000])
    parser.add_argument("--repeats", type=int, default=5)
    options = parser.parse_args()

    items = load_data(options.data).items
    rows = [{"gold": item.gold, "trace": item.output or f"{item.reference}\n#### {item.gold}"} for item in items]
    for row_count in options.n:
        rounds = [run_round(rows, row_count) for _ in range(options.repeats)]
        ratios = [row_count / scan.seconds / peer_throughput for scan, peer_throughput in rounds]
        scans, peer_throughputs = zip(*rounds, strict=True)
        print(
            f"scan, {row_count:,} outputs: {median(scan.seconds for scan in scans):.1f} s, "
            f"{median(ratios):.1f}x ({min(ratios):.1f} to {max(ratios):.1f}), "
            f"peak {scans[0].peak_memory_bytes / 1e6:.0f} MB, {scans[0].summary['correct'] / row_count:.1%} right; "
            f"Math-Verify: {median(peer_throughputs):,.0f} a second"
        )


if __name__ == "__main__":
    main()
