"""Executes the runs in plan.py. An interrupted run resumes, and a run with a file in `summaries/` is skipped."""

import argparse
import json
from collections import Counter, defaultdict
from collections.abc import Iterable
from fnmatch import fnmatch
from math import ceil
from pathlib import Path
from typing import Any

from plan import DATA_PATHS, MODELS, RUNS, RunPlan

import cot_readout
from cot_readout.answers.numerals import find_numbers
from cot_readout.experiments.replicate.records import ProtocolRow

SUMMARIES_DIRECTORY = Path(__file__).parent / "summaries"
RUNS_DIRECTORY = Path("runs", "results")
MACHINE_SPECIFIC_KEYS = ("run", "runs", "arguments", "seconds", "next_command")
PROBLEM_COUNT_STEP = 5
MAX_GROWTH_FACTOR = 3


def run_command(plan: RunPlan, problem_count: int, data_directory: Path) -> tuple[dict[str, Any], int]:
    """Run `plan` on `problem_count` problems, and return its summary and the trace count of its smallest experiment."""
    model = MODELS[plan.model_key]
    paths = {option: data_directory / path for option, path in DATA_PATHS.items()}
    if plan.experiments is None:
        command = getattr(cot_readout, plan.group)
        run = command(model, data=paths["data"], n=problem_count, out=RUNS_DIRECTORY / plan.name, **plan.options)
        summary = run.summary()
        return summary, summary["items"]
    # The runs of one model share a directory, and so its traces.
    replication = cot_readout.replicate(
        model,
        experiments=plan.experiments,
        n=problem_count,
        seeds=1,
        out=RUNS_DIRECTORY / plan.model_key,
        **paths,
        **plan.options,
    )
    (results,) = replication.models
    # Each experiment's `fidelity` is its accuracy on all the traces that it edits.
    fidelities = [estimate for name, estimate in results.get_estimates().items() if name.endswith("fidelity")]
    summary = results.to_json() | {"unanswered": count_unanswered_readouts(results.runs[0].iter_rows())}
    return summary, min(estimate.n if estimate else 0 for estimate in fidelities)


def count_unanswered_readouts(rows: Iterable[ProtocolRow]) -> dict[str, Counter[str]]:
    """Count each condition's readouts, those without an answer, and which of these are empty or end in gold."""
    counts: defaultdict[str, Counter[str]] = defaultdict(Counter)
    for row in rows:
        if row.status != "skipped":
            counts[row.condition]["n"] += 1
        if row.status == "unparsed":
            numbers = find_numbers(row.completion)
            ends_in_gold = bool(numbers) and numbers[-1].value == row.gold
            is_empty = not row.completion.strip()
            counts[row.condition].update(no_answer=1, empty=int(is_empty), gold_last=int(ends_in_gold))
    return counts


def run_plan(plan: RunPlan, data_directory: Path) -> dict[str, Any]:
    """Extend the run of `plan` until it has enough traces, and return its summary without machine-specific values."""
    problem_count = plan.initial_problem_count
    while True:
        print(f"{plan.name}: {problem_count} problems", flush=True)
        summary, trace_count = run_command(plan, problem_count, data_directory)
        if trace_count >= plan.min_trace_count:
            portable = {key: value for key, value in summary.items() if key not in MACHINE_SPECIFIC_KEYS}
            return {"problem_count": problem_count, **portable}
        growth_factor = min(MAX_GROWTH_FACTOR, (plan.min_trace_count + 2) / max(trace_count, 1))
        problem_count = PROBLEM_COUNT_STEP * ceil(problem_count * growth_factor / PROBLEM_COUNT_STEP)


def write_summary(path: Path, summary: dict[str, Any]) -> None:
    """Write `summary` as JSON, with one top-level key per line."""
    lines = [f"{json.dumps(key)}: {json.dumps(value)}" for key, value in summary.items()]
    path.write_text("{\n" + ",\n".join(lines) + "\n}\n")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path, help="The directory of datasets that docs/results.md describes.")
    parser.add_argument("patterns", nargs="*", default=["*"], help="Run names or globs, such as `tables_*`.")
    options = parser.parse_args()

    SUMMARIES_DIRECTORY.mkdir(exist_ok=True)
    for pattern in options.patterns:
        plans = [plan for plan in RUNS if fnmatch(plan.name, pattern)]
        if not plans:
            parser.error(f"No run matches {pattern!r}. The runs are: {', '.join(plan.name for plan in RUNS)}.")
        for plan in plans:
            summary_path = SUMMARIES_DIRECTORY / f"{plan.name}.json"
            if not summary_path.exists():
                write_summary(summary_path, run_plan(plan, options.data))


if __name__ == "__main__":
    main()
