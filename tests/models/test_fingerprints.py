"""The content hashes that identify a model."""

import torch
from support.tiny_models import CHAT_TEMPLATE, create_tiny_model, create_tiny_tokenizer, save_checkpoint
from transformers import AutoModelForCausalLM

from cot_readout.backends.loaded_model import describe_loaded_model
from cot_readout.backends.local_checkpoint import describe_checkpoint
from cot_readout.config import ModelConfig


def hash_loaded_weights(model):
    return describe_loaded_model(model, create_tiny_tokenizer(), "auto").identity["weights"]


def test_weights_hash_is_equal_on_disk_and_in_memory_until_a_weight_changes(tmp_path):
    directory = save_checkpoint(tmp_path, create_tiny_model(tie_word_embeddings=True).bfloat16())
    saved_hash = describe_checkpoint(str(directory), ModelConfig()).identity["weights"]
    model = AutoModelForCausalLM.from_pretrained(directory, dtype=torch.float32)
    assert hash_loaded_weights(model) == saved_hash
    model.model.norm.weight.data[0] += 1e-6
    assert hash_loaded_weights(model) != saved_hash


def test_tokenizer_in_the_parent_directory_is_part_of_a_trainer_checkpoint_identity(tmp_path):
    directory = tmp_path / "checkpoint-5"
    create_tiny_model().save_pretrained(directory)
    identities = []
    for template in (CHAT_TEMPLATE, CHAT_TEMPLATE + " "):
        create_tiny_tokenizer(template).save_pretrained(tmp_path)
        identities.append(describe_checkpoint(str(directory), ModelConfig()).identity)
    assert identities[0] != identities[1]
