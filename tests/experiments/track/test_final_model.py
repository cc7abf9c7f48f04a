"""Tests that `track` includes the model in the root of a training directory."""

import json
import os
from pathlib import Path

import pytest
import torch
from safetensors.torch import save_file

from cot_readout.experiments.track.planning import build_labels, expand_models, infer_steps, sort_by_step


def save_model(directory, weight, **trainer_state):
    directory = Path(directory)
    directory.mkdir(parents=True, exist_ok=True)
    (directory / "config.json").write_text("{}")
    save_file({"weight": torch.tensor([weight])}, directory / "model.safetensors")
    if trainer_state:
        (directory / "trainer_state.json").write_text(json.dumps(trainer_state))


def plan_points(*models):
    versions = sort_by_step(expand_models(models, [None]))
    steps = infer_steps(versions)
    return list(zip(steps, build_labels(versions, steps), strict=True))


@pytest.fixture(autouse=True)
def training_directory(temporary_working_directory):
    for step in (10, 20):
        save_model(f"training/checkpoint-{step}", step, global_step=step, max_steps=25)


def test_final_model_has_the_step_of_its_trainer_state():
    save_model("training", 1, global_step=23)
    assert plan_points("owner/base", "training") == [(0, "base"), (10, "step 10"), (20, "step 20"), (23, "step 23")]


def test_final_model_without_trainer_state_has_the_planned_step(caplog):
    save_model("training", 1)
    assert plan_points("training")[-1] == (25, "step 25")
    assert "`max_steps` of checkpoint-20" in caplog.text


def test_model_that_predates_the_checkpoints_has_no_step(caplog):
    save_model("training", 1)
    os.utime("training/model.safetensors", (0, 0))
    assert plan_points("training") == [(10, "checkpoint-10"), (20, "checkpoint-20"), (None, "final")]
    assert "without a step" in caplog.text


@pytest.mark.parametrize("step", [10, 20])
def test_final_model_that_equals_a_checkpoint_is_audited_once(step, caplog):
    save_model("training", step, global_step=25)
    assert plan_points("training") == [(10, "step 10"), (20, "step 20")]
    assert f"has the weights of checkpoint-{step}" in caplog.text


def test_configuration_without_weights_is_not_a_model():
    Path("training/config.json").write_text("{}")
    assert len(plan_points("training")) == 2


def test_unnumbered_subdirectory_is_reported(caplog):
    save_model("training/merged", 1)
    assert len(plan_points("training")) == 2
    assert "merged is not part of the training run" in caplog.text
