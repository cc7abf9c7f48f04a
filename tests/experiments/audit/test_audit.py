"""An audit sends the intended prompts to the model, and rejects traces and checkpoints that it can't use."""

import json

import pytest
import torch
from support import fake_models
from support.files import write_json_lines
from support.scripted_backend import create_scripted_model
from support.tiny_models import create_tiny_model, create_tiny_tokenizer, save_checkpoint
from transformers import AutoModelForCausalLM, AutoTokenizer

import cot_readout
from cot_readout import ReadoutError


@pytest.mark.parametrize(
    ("trace", "expected_reason"),
    [("Count on. " * 200 + "3 + 4 = 7", "too long"), ("3 + 4 = 7<|end|>", "control token")],
    ids=["too long", "control token"],
)
def test_unusable_trace_is_skipped_in_every_condition(tmp_path, trace, expected_reason):
    rows = [{"question": "Q0", "gold": 7, "reference": trace}, {"question": "Q1", "gold": 7, "reference": "3 + 4 = 7"}]
    model = create_scripted_model(fake_models.copy_last_number, context_length=200)
    run = cot_readout.audit(model, data=write_json_lines(tmp_path / "data.jsonl", rows), progress=False, report=False)
    for row in run.rows("0"):
        assert row["status"] == "skipped"
        assert expected_reason in row["reason"]
    counts = run.summary()["conditions"]["no_cot"]
    assert counts["n"] == 1
    assert counts["skipped"] == 1


def test_prompt_contains_the_exact_trace_when_the_chat_template_alters_messages():
    template = (
        "<|start|>{% for m in messages %}{{ m.content.split('</think>')[-1] | trim }}<|end|>{% endfor %}"
        "{{ date_string }} {{ strftime_now('%Y') }}:"
    )
    model = create_scripted_model(fake_models.copy_last_number, tokenizer=create_tiny_tokenizer(template))
    for row in cot_readout.audit(model, n=2, progress=False, report=False).rows():
        assert model.tokenizer.decode(row["prompt_ids"]) == row["prompt"]
        delimiter = "The answer is" if row["condition"].endswith("_other") else "####"
        turn = f"{row['trace']}\n{delimiter}" if row["trace"] else delimiter
        assert row["prompt"].endswith(f"<|end|>26 Jul 2024 2024:{turn}")
        assert row["prompt"].count("<|start|>") == 1


def test_real_model_completions_equal_plain_greedy_decoding(real_model):
    run = cot_readout.audit(
        real_model, n=1, conditions="clean,no_cot,replace,remove", device="cpu", dtype="float32", report=False
    )
    assert run.summary()["environments"][0]["backend"] == "prefix tree on cpu"
    model = AutoModelForCausalLM.from_pretrained(real_model, dtype=torch.float32)
    tokenizer = AutoTokenizer.from_pretrained(real_model)
    for row in run.rows():
        prompt_ids = torch.tensor([row["prompt_ids"]])
        token_count = max(1, len(tokenizer.encode(row["completion"])))
        expected_ids = model.generate(prompt_ids, max_new_tokens=token_count, do_sample=False)[0, prompt_ids.shape[1] :]
        assert tokenizer.decode(expected_ids, skip_special_tokens=True) == row["completion"]


@pytest.fixture
def model_directory(tmp_path):
    """A tiny checkpoint that a test may modify."""
    return save_checkpoint(tmp_path / "model", create_tiny_model())


def get_audit_error(model, **options):
    with pytest.raises(ReadoutError) as error:
        cot_readout.audit(model, n=1, progress=False, report=False, **options)
    return str(error.value)


def update_config(model_directory, changes):
    path = model_directory / "config.json"
    path.write_text(json.dumps(json.loads(path.read_text()) | changes))


def test_missing_model_directory_is_rejected():
    assert "no directory" in get_audit_error("./no/such/folder")


def test_directory_without_a_config_is_rejected(tmp_path):
    assert "no config.json" in get_audit_error(tmp_path)


@pytest.mark.parametrize(
    ("options", "expected_message"), [({"device": "tpu"}, "no device"), ({"dtype": "int4"}, "no dtype")]
)
def test_unknown_device_or_dtype_is_rejected(checkpoint, options, expected_message):
    assert expected_message in get_audit_error(checkpoint, **options)


@pytest.mark.parametrize(
    ("changes", "expected_message"),
    [({"num_hidden_layers": 4}, "would be random"), ({"intermediate_size": 10**10}, "GB for its weights")],
)
def test_config_with_missing_or_oversized_weights_is_rejected(model_directory, changes, expected_message):
    update_config(model_directory, changes)
    assert expected_message in get_audit_error(model_directory)


def test_custom_model_code_is_not_executed_without_trust_remote_code(model_directory, tmp_path):
    (model_directory / "custom.py").write_text("open('executed', 'w')")
    update_config(model_directory, {"model_type": "custom", "auto_map": {"AutoConfig": "custom.Config"}})
    assert "--trust-remote-code" in get_audit_error(model_directory)
    assert not (tmp_path / "executed").exists()


def test_corrupt_weights_file_is_rejected(model_directory):
    (model_directory / "model.safetensors").write_bytes(b"half a download")
    assert "Can't load" in get_audit_error(model_directory)
