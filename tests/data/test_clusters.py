"""Ids that restart in each shard, within one file and across pooled files."""

import pytest
from support.scans import CORRECT_ROWS, load_outputs, run_quiet_scan


def build_shard(rows, fields=("question", "gold", "trace")):
    return [{"id": index} | {name: row[name] for name in fields} for index, row in enumerate(rows)]


FIRST_ROWS = CORRECT_ROWS[:4]
SECOND_ROWS = CORRECT_ROWS[4:8]


@pytest.mark.parametrize("fields", [("question", "gold", "trace"), ("gold", "trace")])
def test_restarted_ids_in_one_file_are_independent_items(fields):
    items = load_outputs(build_shard(FIRST_ROWS, fields) + build_shard(SECOND_ROWS, fields)).items
    assert len({item.id for item in items}) == 8
    assert {item.cluster for item in items} == {None}


@pytest.mark.parametrize(
    ("first_shard", "second_shard", "expected_cluster_count"),
    [
        (build_shard(FIRST_ROWS), build_shard(SECOND_ROWS), 8),
        (build_shard(FIRST_ROWS), build_shard(FIRST_ROWS), 4),
        (build_shard(FIRST_ROWS), build_shard(CORRECT_ROWS[2:6]), 6),
        (build_shard(FIRST_ROWS) * 2, build_shard(SECOND_ROWS) * 2, 8),
        (build_shard(FIRST_ROWS) * 2, build_shard(FIRST_ROWS), 4),
        (build_shard(FIRST_ROWS), build_shard(FIRST_ROWS, ("gold", "trace")), 4),
        (build_shard(FIRST_ROWS, ("gold", "trace")), build_shard(SECOND_ROWS, ("gold", "trace")), 8),
    ],
    ids=["disjoint", "same", "overlapping", "repeated", "one-repeated", "one-without-questions", "no-questions"],
)
def test_pooled_scan_has_one_cluster_per_problem(first_shard, second_shard, expected_cluster_count):
    estimate = run_quiet_scan(first_shard, second_shard).results.effects["free_copy"]
    assert (estimate.clusters or estimate.n) == expected_cluster_count
