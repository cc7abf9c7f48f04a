"""Measures how far the two readout forms agree: the same edits, read out by a prefill and by a follow-up turn."""

import argparse
from pathlib import Path

import cot_readout
from cot_readout.reporting.document import format_interval
from cot_readout.stats.estimates import Unit, estimate_rate

FORMS = ("prefill", "follow-up")
CONDITIONS = "clean,no_cot,replace,remove,distractor"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("models", nargs="+")
    parser.add_argument("--data", default="gsm8k")
    parser.add_argument("-n", type=int, default=50)
    parser.add_argument("--out", type=Path, default=Path("runs/readout-forms"))
    arguments = parser.parse_args()
    print("| model | same answer | no answer, follow-up | `copy_rate`, prefill | `copy_rate`, follow-up |")
    for model in arguments.models:
        options = {"data": arguments.data, "n": arguments.n, "conditions": CONDITIONS, "report": False}
        runs = [
            cot_readout.audit(model, **options, readout_form=form, out=arguments.out / Path(model).name / form)
            for form in FORMS
        ]
        pairs = [pair for pair in zip(*(run.summary_rows for run in runs), strict=True) if pair[0].status != "skipped"]
        units = [Unit(prefilled.item, prefilled.item, prefilled.condition) for prefilled, _ in pairs]
        matches = [prefilled.answer is not None and prefilled.answer == asked.answer for prefilled, asked in pairs]
        estimates = [
            estimate_rate(dict(zip(units, matches, strict=True))),
            estimate_rate(dict(zip(units, (asked.answer is None for _, asked in pairs), strict=True))),
            *(run.results.effects["copy_rate"] for run in runs),
        ]
        print(f"| {Path(model).name} | " + " | ".join(format_interval(value).strip() for value in estimates) + " |")


if __name__ == "__main__":
    main()
