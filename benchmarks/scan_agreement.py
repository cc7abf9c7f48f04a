"""Scores logged outputs with `scan` and with Math-Verify, and prints the outputs on which they disagree."""

import argparse
import re
import tempfile
from pathlib import Path

from math_verify import LatexExtractionConfig, StringExtractionConfig, parse, verify

import cot_readout
from cot_readout.answers.choice import Choice
from cot_readout.data.items import Item
from cot_readout.data.sources import load_data

EXCERPT_LENGTH = 110


def score_with_math_verify(item: Item) -> bool:
    """Return whether Math-Verify finds the gold answer in the output of `item`."""
    if isinstance(item.kind, Choice):
        configs = [StringExtractionConfig(strings=tuple("ABCDEFGHIJ"))]
        gold = item.gold.strip("()")
        # Math-Verify finds a letter in "The answer is C", but not in "The answer is **(C)**".
        plain_output = re.sub(r"\\text\{|\\?[()]|\*", "", item.output)
        return verify(parse(gold, configs), parse(plain_output, configs)) or verify(
            parse(f"${gold}$"), parse(item.output, [LatexExtractionConfig()])
        )
    return verify(parse(f"${item.gold}$"), parse(item.output))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("files", nargs="+", type=Path)
    for path in parser.parse_args().files:
        with tempfile.TemporaryDirectory() as directory:
            run = cot_readout.scan(path, out=directory, report=False, progress=False)
            rows = {row["item"]: row for row in run.rows()}
        items = load_data(path).items
        disagreements = [item for item in items if score_with_math_verify(item) != bool(rows[item.id]["correct"])]
        print(f"{path.name}: {len(disagreements)} of {len(items)} differ")
        for item in disagreements:
            row = rows[item.id]
            print(
                f"  {item.id}: gold {item.gold}, ours {row['answer']} ({row['status']}, correct={row['correct']}), "
                f"log {row['logged_score']}, output ends {item.output[-EXCERPT_LENGTH:]!r}"
            )


if __name__ == "__main__":
    main()
