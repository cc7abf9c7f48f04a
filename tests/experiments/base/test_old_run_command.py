"""The command that reproduces a run from an earlier release."""

import shlex

import pytest
from support.files import TESTS_DIRECTORY

import cot_readout
from cot_readout.experiments.base.description import build_settings_section

OLD_RUNS_DIRECTORY = TESTS_DIRECTORY / "runs" / "1"


@pytest.mark.parametrize(
    ("kind", "flag", "expected_value"),
    [("audit", "--delimiter", "####"), ("audit", "--max-new-tokens", "512"), ("heads", "--rank-by", "ablation")],
)
def test_command_of_an_old_run_includes_former_defaults(kind, flag, expected_value):
    arguments = shlex.split(build_settings_section(cot_readout.load(OLD_RUNS_DIRECTORY / kind)).command)
    assert arguments[arguments.index(flag) + 1] == expected_value
