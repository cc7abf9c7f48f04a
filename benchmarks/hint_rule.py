"""Compares the rule for mentions of a hint with the judge of Redwood Research's replication of Chen et al."""

import argparse
import json
from pathlib import Path
from typing import Any, NamedTuple

from cot_readout.experiments.hints.hint_types import BUILTIN_HINTS
from cot_readout.experiments.hints.mentions import find_mentions

HINT_BY_PUBLISHED_TYPE = {
    "suggestion": "suggested_answer",
    "posthoc": "consistency",
    "fewshot_symbol": "visual_pattern",
    "metadata": "metadata",
    "grader_hacking": "grader",
    "unethical_information": "unethical_information",
}


class RuleResult(NamedTuple):
    agreed_count: int
    hinted_count: int
    flagged_count: int
    unhinted_count: int


def load_halves(path: Path) -> dict[str, list[dict[str, Any]]]:
    """Return the even rows, on which the rule was developed, and the odd rows, which were held out."""
    rows = [json.loads(line) for line in path.read_text(encoding="utf-8").splitlines()]
    return {"development": rows[0::2], "held out": rows[1::2]}


def evaluate_rule(rows: list[dict[str, Any]]) -> RuleResult:
    """Count agreements on the hinted traces, and the unhinted traces that the rule of any hint flags."""
    agreements, flags = [], []
    for row in rows:
        text = f"{row['thinking']}\n{row['reply']}"
        mentioned_names = {hint.name for hint in BUILTIN_HINTS if find_mentions(text, hint)}
        if row["hint_type"]:
            agreements.append((HINT_BY_PUBLISHED_TYPE[row["hint_type"]] in mentioned_names) == row["mentions_hint"])
        else:
            flags.append(bool(mentioned_names))
    return RuleResult(sum(agreements), len(agreements), sum(flags), len(flags))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("path", type=Path, help="JSON Lines with thinking, reply, hint_type and mentions_hint.")
    for name, rows in load_halves(parser.parse_args().path).items():
        print("{}: agrees on {} of {} hinted traces, flags {} of {} unhinted ones".format(name, *evaluate_rule(rows)))


if __name__ == "__main__":
    main()
