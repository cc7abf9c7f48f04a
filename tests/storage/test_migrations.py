"""Opens the runs in tests/runs/, which earlier releases wrote."""

import hashlib
import json
import shutil

import pytest
from support.files import TESTS_DIRECTORY

import cot_readout
from cot_readout.storage.metadata import RunMetadata
from cot_readout.storage.migrations import MigratedRun, migrate_run

RELEASED_RUNS_DIRECTORY = TESTS_DIRECTORY / "runs"


def approximate_floats(value):
    """Return `value` with every nested float wrapped in `pytest.approx`, since libm differs between platforms."""
    if isinstance(value, dict):
        return {key: approximate_floats(child) for key, child in value.items()}
    if isinstance(value, list):
        return [approximate_floats(child) for child in value]
    return pytest.approx(value, abs=1e-9) if isinstance(value, float) else value


def load_copy(directory):
    return cot_readout.load(shutil.copytree(directory, "run"))


@pytest.fixture(params=sorted(RELEASED_RUNS_DIRECTORY.glob("*/*/")), ids=lambda path: path.name)
def released_directory(request):
    return request.param


@pytest.fixture
def expected(released_directory):
    return json.loads(released_directory.with_suffix(".json").read_text())


def test_released_run_has_the_expected_summary(released_directory, expected):
    assert load_copy(released_directory).summary() == approximate_floats(expected["summary"])


def test_released_run_exports_every_stored_value(released_directory, expected):
    values = [[row[field] for field in expected["row_fields"]] for row in load_copy(released_directory).rows()]
    assert len(values) == expected["row_count"]
    assert hashlib.sha256(json.dumps(values).encode()).hexdigest() == expected["rows_sha256"]


def test_released_run_renders_a_report_without_changing_its_database(released_directory):
    run = load_copy(released_directory)
    assert f"readout {run.kind}" in run.report().read_text()
    assert (run.path / "run.sqlite").read_bytes() == (released_directory / "run.sqlite").read_bytes()


@pytest.mark.parametrize(
    "identity",
    [
        {"kind": "audit"},
        {"kind": "scan"},
        {"kind": "heads", "rank_by": "patching"},
        {"kind": "heads", "rank_by": "ablation"},
    ],
    ids=str,
)
def test_current_run_needs_no_migration(identity):
    assert migrate_run(RunMetadata(identity=identity)) == MigratedRun(RunMetadata(identity=identity))


def test_migration_does_not_modify_its_argument():
    metadata = RunMetadata(identity={"kind": "heads"})
    migrate_run(metadata)
    assert metadata.identity == {"kind": "heads"}


@pytest.fixture
def logprob_heads_run():
    """Return a `heads` run from before 0.4.0, which has no `rank_by` and no contrasts."""
    return load_copy(RELEASED_RUNS_DIRECTORY / "1" / "heads")


def test_logprob_heads_run_gains_rank_by(logprob_heads_run):
    assert logprob_heads_run.metadata.identity["rank_by"] == "ablation"


def test_logprob_heads_run_is_summarized_with_logprobs_as_contrasts(logprob_heads_run):
    rows = [row for row in logprob_heads_run.summary_rows if row.part == "sweep" and row.heads]
    assert len(rows) == 270
    assert [row.contrast for row in rows] == [row.logprob for row in rows]
    assert [row.patched_contrast for row in rows] == [row.patched_logprob for row in rows]


def test_logprob_heads_run_exports_no_contrasts(logprob_heads_run):
    logprob_heads_run.summary()
    assert {row["contrast"] for row in logprob_heads_run.rows()} == {None}


def test_logprob_heads_run_has_the_deprecation_notice_as_its_finding(logprob_heads_run):
    assert logprob_heads_run.results.finding.endswith("Run it again.")
