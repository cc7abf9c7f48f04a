"""Reads and writes test data."""

import json
from pathlib import Path

import pytest

TESTS_DIRECTORY = Path(__file__).parents[1]
PROJECT_DIRECTORY = TESTS_DIRECTORY.parent
SHARED_DIRECTORY = PROJECT_DIRECTORY.parent / "shared"


def get_shared_path(path):
    if not (SHARED_DIRECTORY / path).exists():
        pytest.skip(f"the public file {path} is not beside the checkout")
    return SHARED_DIRECTORY / path


def read_json_lines(path):
    return [json.loads(line) for line in Path(path).read_text(encoding="utf-8").split("\n") if line]


def write_json_lines(path, rows):
    path.write_text("".join(json.dumps(row) + "\n" for row in rows))
    return path


def load_cases(name):
    return read_json_lines(TESTS_DIRECTORY / "cases" / f"{name}.jsonl")
