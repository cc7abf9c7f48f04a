"""Tests of `ReadoutCallback` with the `transformers` Trainer."""

import torch
from support.tiny_models import create_tiny_model, create_tiny_tokenizer
from transformers import Trainer, TrainerCallback, TrainingArguments, default_data_collator

import cot_readout


class LogRecorder(TrainerCallback):
    def __init__(self):
        self.entries = []

    def on_log(self, args, state, control, logs, **kwargs):
        self.entries.append({**logs, "step": state.global_step})

    @property
    def losses(self):
        return [entry["loss"] for entry in self.entries if "loss" in entry]


class StopAfterTwoSteps(TrainerCallback):
    def on_step_end(self, args, state, control, **kwargs):
        control.should_training_stop = state.global_step == 2


def train_tiny_model(output_directory, callbacks, **training_options):
    """Train a seeded model with dropout for up to five steps, and return it."""
    model = create_tiny_model(attention_dropout=0.2)
    sequences = torch.randint(2, 500, (8, 12), generator=torch.Generator().manual_seed(0))
    arguments = TrainingArguments(
        output_directory,
        max_steps=5,
        logging_steps=1,
        per_device_train_batch_size=2,
        use_cpu=True,
        save_strategy="no",
        **training_options,
    )
    Trainer(
        model,
        arguments,
        default_data_collator,
        train_dataset=[{"input_ids": token_ids, "labels": token_ids} for token_ids in sequences],
        processing_class=create_tiny_tokenizer(),
        callbacks=callbacks,
    ).train()
    return model


def test_callback_logs_metrics_without_changing_training(tmp_path):
    baseline_logs = LogRecorder()
    baseline_model = train_tiny_model(tmp_path, [baseline_logs])
    audited_logs = LogRecorder()
    callback = cot_readout.ReadoutCallback(every=2, n=3, conditions="clean,replace")
    audited_model = train_tiny_model(tmp_path, [audited_logs, callback])

    assert len(baseline_logs.losses) == 5
    assert audited_logs.losses == baseline_logs.losses
    assert torch.equal(audited_model.lm_head.weight, baseline_model.lm_head.weight)
    assert [entry["step"] for entry in audited_logs.entries if "readout/pressed_share" in entry] == [0, 2, 4, 5]
    assert (tmp_path / "readout" / "report.html").exists()


def test_callback_uses_engine_under_autocast_and_audits_after_early_stop(tmp_path):
    callback = cot_readout.ReadoutCallback(n=1, conditions="replace")
    train_tiny_model(tmp_path, [callback, StopAfterTwoSteps()], bf16=True)
    assert [point.step for point in callback.points] == [0, 2]
    assert callback.points[-1].run.metadata.environments[0]["backend"] == "prefix tree on cpu"
