"""Adapters that were trained with added tokens, and tokenizers that are larger than the model's embedding."""

import pytest
import torch
from peft import LoraConfig, get_peft_model
from support.engine import load_backend
from support.tiny_models import (
    CHAT_TEMPLATE,
    VOCABULARY_SIZE,
    create_tiny_model,
    create_tiny_tokenizer,
    save_checkpoint,
)
from transformers import AutoModelForCausalLM

import cot_readout
from cot_readout import ReadoutError

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning:peft")

AUDIT_OPTIONS = {"n": 1, "conditions": "clean", "progress": False, "report": False}
ADDED_IDS = [VOCABULARY_SIZE, VOCABULARY_SIZE + 1]
LORA_OPTIONS = {
    "resized": {},
    "modules_to_save": {"modules_to_save": ["embed_tokens", "lm_head"]},
    "saved_input_only": {"modules_to_save": ["embed_tokens"]},
    "trainable_tokens": {"trainable_token_indices": ADDED_IDS},
    "embedding_lora": {"target_modules": ["embed_tokens", "lm_head"]},
}


def create_extended_tokenizer(is_special=True, is_used=True):
    tokenizer = create_tiny_tokenizer(("<plan>" if is_used else "") + CHAT_TEMPLATE)
    tokenizer.add_tokens(["<plan>", "</plan>"], special_tokens=is_special)
    return tokenizer


def save_adapter(directory, lora_options, is_tied, **save_options):
    """Save an adapter with two added tokens and random weights in `directory`/adapter, and return its model."""
    base_model = create_tiny_model(num_hidden_layers=1, tie_word_embeddings=is_tied)
    model = AutoModelForCausalLM.from_pretrained(save_checkpoint(directory / "base", base_model))
    model.resize_token_embeddings(VOCABULARY_SIZE + 2, mean_resizing=False)
    peft_model = get_peft_model(model, LoraConfig(**lora_options)).eval()
    for parameter in peft_model.parameters():
        if parameter.requires_grad:
            parameter.data += 0.1 * torch.randn_like(parameter)
    peft_model.save_pretrained(directory / "adapter", **save_options)
    create_extended_tokenizer().save_pretrained(directory / "adapter")
    return peft_model


def assert_same_logits(adapter_directory, peft_model):
    ids = torch.tensor([[5, *ADDED_IDS, 7]])
    loaded_model = load_backend(adapter_directory, backend="plain").model
    torch.testing.assert_close(loaded_model(ids).logits, peft_model(ids).logits, atol=1e-4, rtol=1e-4)


@pytest.mark.parametrize("is_tied", [False, True])
@pytest.mark.parametrize("name", LORA_OPTIONS)
def test_adapter_with_added_tokens_has_the_trained_logits(tmp_path, name, is_tied):
    assert_same_logits(tmp_path / "adapter", save_adapter(tmp_path, LORA_OPTIONS[name], is_tied))


def test_adapter_of_output_projection_leaves_tied_input_embedding_unchanged(tmp_path):
    assert_same_logits(tmp_path / "adapter", save_adapter(tmp_path, {"target_modules": ["lm_head"]}, is_tied=True))


def test_trainable_tokens_need_no_saved_embedding_if_weights_are_tied(tmp_path):
    peft_model = save_adapter(tmp_path, LORA_OPTIONS["trainable_tokens"], is_tied=True, save_embedding_layers=False)
    assert_same_logits(tmp_path / "adapter", peft_model)
    assert cot_readout.audit(tmp_path / "adapter", **AUDIT_OPTIONS).results.items == 1


@pytest.mark.parametrize("name", ["resized", "trainable_tokens"])
def test_adapter_without_weights_of_added_tokens_is_rejected(tmp_path, name):
    save_adapter(tmp_path, LORA_OPTIONS[name], is_tied=False, save_embedding_layers=False)
    with pytest.raises(ReadoutError, match="save_embedding_layers=True"):
        cot_readout.audit(tmp_path / "adapter", **AUDIT_OPTIONS)


@pytest.mark.parametrize("is_special", [False, True])
def test_token_without_embedding_is_rejected(is_special):
    with pytest.raises(ReadoutError, match="'<plan>' has id 600, but the model has only 600 embeddings"):
        cot_readout.audit(create_tiny_model(), tokenizer=create_extended_tokenizer(is_special), **AUDIT_OPTIONS)


def test_unused_special_token_needs_no_embedding():
    run = cot_readout.audit(create_tiny_model(), tokenizer=create_extended_tokenizer(is_used=False), **AUDIT_OPTIONS)
    assert run.results.items == 1
