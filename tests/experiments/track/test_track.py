"""Tests of `track`, and of the adapter checkpoints that training produces."""

import json

import pytest
from peft import LoraConfig, get_peft_model
from support.tiny_models import create_tiny_model, save_checkpoint
from transformers import AutoModelForCausalLM
from typer.testing import CliRunner

import cot_readout
from cot_readout import ReadoutError
from cot_readout.cli.application import create_app
from cot_readout.experiments.track.planning import ModelVersion, infer_steps, sort_by_step

AUDIT_OPTIONS = {"n": 3, "conditions": "clean,replace", "progress": False, "report": False}


def collect_completions(model, **options):
    return [row["completion"] for row in cot_readout.audit(model, **AUDIT_OPTIONS, **options).rows()]


def parse_model_version(text):
    name, _, revision = text.partition("@")
    return ModelVersion(name, revision or None)


def test_adapter_matches_merged_model_and_depends_on_base_weights(tmp_path):
    base_path = save_checkpoint(tmp_path / "base", create_tiny_model())
    adapter_path = tmp_path / "adapter"
    peft_model = get_peft_model(AutoModelForCausalLM.from_pretrained(base_path), LoraConfig(init_lora_weights=False))
    peft_model.save_pretrained(adapter_path)
    merged_completions = collect_completions(save_checkpoint(tmp_path / "merged", peft_model.merge_and_unload()))
    assert collect_completions(adapter_path, out="run") == merged_completions
    assert collect_completions(base_path) != merged_completions

    save_checkpoint(base_path, create_tiny_model(seed=1))
    with pytest.raises(ReadoutError, match="other settings: weights"):
        collect_completions(adapter_path, out="run")


def test_track_orders_checkpoints_by_step_and_audits_only_new_ones(tmp_path):
    training_directory = tmp_path / "training"
    for step in (100, 20):
        save_checkpoint(training_directory / f"checkpoint-{step}", create_tiny_model(seed=step))
    cot_readout.track(training_directory, **AUDIT_OPTIONS)
    save_checkpoint(training_directory / "checkpoint-300", create_tiny_model(seed=300))

    result = CliRunner().invoke(
        create_app(), ["track", str(training_directory), "-n", "3", "--conditions", "clean,replace", "--json"]
    )
    points = json.loads(result.stdout)["points"]
    assert [point["step"] for point in points] == [20, 100, 300]
    assert {"model", "verdict", "effects"} <= points[0].keys()
    assert result.stderr.count("Reading out") == 1
    assert "Report:" in result.stderr
    distinct_edits = {tuple(row["trace"] for row in cot_readout.load(point["run"]).rows()) for point in points}
    assert len(distinct_edits) == 1


@pytest.mark.parametrize(
    ("models", "expected_order", "expected_steps"),
    [
        (["run/checkpoint-1000", "run/checkpoint-500"], [1, 0], [500, 1000]),
        (["owner/base", "run/checkpoint-500"], [0, 1], [0, 500]),
        (["run/final", "run/checkpoint-500"], [0, 1], [None, None]),
        (["m@main", "m@step1000"], [0, 1], [None, None]),
        (["m@stage1-step9000", "m@stage2-step1000"], [0, 1], [None, None]),
    ],
)
def test_steps_are_inferred_only_from_unambiguous_names(models, expected_order, expected_steps):
    versions = [parse_model_version(model) for model in models]
    sorted_versions = sort_by_step(versions)
    assert sorted_versions == [versions[index] for index in expected_order]
    assert infer_steps(sorted_versions) == expected_steps


def test_track_rejects_several_revisions_on_one_server():
    with pytest.raises(ReadoutError, match="every audit would test the same model"):
        cot_readout.track("owner/model", revision="step1,step2", server="http://127.0.0.1:9/v1")
