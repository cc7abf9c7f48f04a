"""Tests of `ReadoutCallback` with TRL's trainers, which wrap the model's `forward` method."""

import socket

import pytest
import torch
from datasets import Dataset
from peft import LoraConfig
from support.tiny_models import create_tiny_model, create_tiny_tokenizer, save_checkpoint
from transformers import AutoModelForCausalLM, set_seed

import cot_readout

AUDIT_OPTIONS = {"n": 2, "conditions": "clean,replace", "progress": False, "report": False}
PROMPTS = [f"What is {number} + 2?" for number in range(4)]
COLUMNS = {
    "SFT": {"text": PROMPTS},
    "DPO": {"prompt": PROMPTS, "chosen": [" It is 4."] * 4, "rejected": [" No."] * 4},
    "GRPO": {"prompt": PROMPTS},
}
METHOD_OPTIONS = {
    "SFT": {"bf16": True},
    "DPO": {"bf16": False, "disable_dropout": False},
    "GRPO": {"bf16": False, "num_generations": 2, "max_completion_length": 4},
}


@pytest.fixture(autouse=True)
def offline_environment(monkeypatch):
    """Disable TRL's telemetry, and fail the test if anything tries to resolve a host name or to connect."""
    attempts = []

    def reject_connection(*arguments, **options):
        attempts.append(arguments)
        raise OSError("The network is disabled in this test.")

    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_DISABLE_TELEMETRY", True)
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_OFFLINE", True)
    monkeypatch.setattr(socket, "getaddrinfo", reject_connection)
    monkeypatch.setattr(socket.socket, "connect", reject_connection)
    monkeypatch.setattr("cot_readout.experiments.track.results.Track.report", lambda self: None)  # Plots are slow.
    yield
    assert attempts == []


def compute_rewards(completions, **columns):
    return [float(sum(map(ord, completion)) % 17) for completion in completions]


def train_adapter(method, base_directory, output_directory, callbacks):
    """Train a LoRA with dropout for two steps. Return the trainer and the final state of torch's random generator."""
    import trl

    set_seed(0)
    arguments = getattr(trl, f"{method}Config")(
        output_dir=str(output_directory),
        max_steps=2,
        logging_steps=1,
        learning_rate=0.01,
        per_device_train_batch_size=2,
        use_cpu=True,
        save_only_model=True,
        report_to="none",
        disable_tqdm=True,
        **METHOD_OPTIONS[method],
    )
    trainer = getattr(trl, f"{method}Trainer")(
        model=AutoModelForCausalLM.from_pretrained(base_directory),
        args=arguments,
        train_dataset=Dataset.from_dict(COLUMNS[method]),
        processing_class=create_tiny_tokenizer(),
        peft_config=LoraConfig(task_type="CAUSAL_LM", lora_dropout=0.5, init_lora_weights=False),
        callbacks=callbacks,
        **({"reward_funcs": compute_rewards} if method == "GRPO" else {}),
    )
    trainer.train()
    return trainer, torch.get_rng_state()


def get_losses(trainer):
    return [(entry["loss"], entry["grad_norm"]) for entry in trainer.state.log_history if "loss" in entry]


def get_modes(trainer):
    return [module.training for module in trainer.model.modules()]


@pytest.mark.parametrize("method", COLUMNS)
def test_callback_matches_saved_checkpoint_and_leaves_training_unchanged(method, tmp_path):
    base_directory = save_checkpoint(tmp_path / "base", create_tiny_model(num_hidden_layers=1))
    baseline_trainer, baseline_random_state = train_adapter(method, base_directory, tmp_path / "baseline", [])
    callback = cot_readout.ReadoutCallback(every=2, **AUDIT_OPTIONS)
    trainer, random_state = train_adapter(method, base_directory, tmp_path / "audited", [callback])

    assert len(get_losses(trainer)) == 2
    assert get_losses(trainer) == get_losses(baseline_trainer)
    assert torch.equal(random_state, baseline_random_state)
    assert get_modes(trainer) == get_modes(baseline_trainer)
    live_run = callback.points[-1].run
    assert live_run.metadata.environments[0]["backend"] == "prefix tree on cpu"
    saved_run = cot_readout.audit(tmp_path / "audited" / "checkpoint-2", **AUDIT_OPTIONS)
    for live_row, saved_row in zip(live_run.rows(), saved_run.rows(), strict=True):
        for name in ("logprob", "margin"):  # Merging the saved adapter changes the rounding.
            assert live_row.pop(name) == pytest.approx(saved_row.pop(name), abs=1e-3)
        assert live_row == saved_row
