"""Tiny random models and their tokenizer."""

from functools import cache

import torch
import transformers
from tokenizers import Tokenizer, decoders, models, pre_tokenizers, trainers

from cot_readout.data.builtin import load_builtin_items

CHAT_TEMPLATE = (
    "{% for m in messages %}<|start|>{{ m.role }}\n{{ m.content | trim }}<|end|>\n{% endfor %}"
    "{% if add_generation_prompt %}<|start|>assistant\n{% endif %}"
)
VOCABULARY_SIZE = 600


@cache
def _train_tokenizer_json():
    tokenizer = Tokenizer(models.BPE())
    tokenizer.pre_tokenizer = pre_tokenizers.ByteLevel(add_prefix_space=False)
    tokenizer.decoder = decoders.ByteLevel()
    trainer = trainers.BpeTrainer(
        vocab_size=VOCABULARY_SIZE,
        special_tokens=["<|end|>", "<|start|>"],
        initial_alphabet=pre_tokenizers.ByteLevel.alphabet(),
        show_progress=False,
    )
    tokenizer.train_from_iterator((f"{item.question} {item.reference}" for item in load_builtin_items()[::10]), trainer)
    return tokenizer.to_str()


def create_tiny_tokenizer(chat_template=CHAT_TEMPLATE):
    return transformers.PreTrainedTokenizerFast(
        tokenizer_object=Tokenizer.from_str(_train_tokenizer_json()), eos_token="<|end|>", chat_template=chat_template
    )


# The windows are small, the soft caps low and the weights large, so that a parity test fails when one is ignored.
_BASE_CONFIG = {
    "vocab_size": VOCABULARY_SIZE,
    "hidden_size": 64,
    "intermediate_size": 96,
    "num_hidden_layers": 3,
    "num_attention_heads": 8,
    "num_key_value_heads": 2,
    "initializer_range": 0.2,
    "max_position_embeddings": 2048,
    "bos_token_id": 1,
    "eos_token_id": 0,
    "pad_token_id": 0,
}
_ALTERNATING_WINDOWS = {
    "sliding_window": 9,
    "layer_types": ["sliding_attention", "full_attention", "sliding_attention"],
}
FAMILIES = {
    "llama": {},
    "qwen2": {"use_sliding_window": True, **_ALTERNATING_WINDOWS},
    "qwen3": {"head_dim": 16},
    "mistral": {"sliding_window": 9},
    "gemma2": {
        "head_dim": 16,
        "query_pre_attn_scalar": 4,
        "attn_logit_softcapping": 2.0,
        "final_logit_softcapping": 5.0,
        **_ALTERNATING_WINDOWS,
    },
    "gemma3_text": {"head_dim": 16, "query_pre_attn_scalar": 4, **_ALTERNATING_WINDOWS},
    "gpt2": {"scale_attn_by_inverse_layer_idx": True},
}


def create_tiny_model(family="llama", seed=0, **overrides):
    settings = {**_BASE_CONFIG, **FAMILIES.get(family, {}), **overrides}
    if family == "gpt2":
        del settings["num_key_value_heads"], settings["intermediate_size"]
    torch.manual_seed(seed)
    config = transformers.AutoConfig.for_model(family, **settings)
    return transformers.AutoModelForCausalLM.from_config(config, attn_implementation="eager").eval()


@torch.no_grad()
def create_terse_model():
    """Return a tiny model that always prefers to end its turn, so the constrained retry gives a one-number answer."""
    model = create_tiny_model()
    model.model.embed_tokens.weight[:, 0] = 30
    model.lm_head.weight[model.config.eos_token_id, 0] = 2
    return model


def save_checkpoint(directory, model, chat_template=CHAT_TEMPLATE):
    model.save_pretrained(directory)
    create_tiny_tokenizer(chat_template).save_pretrained(directory)
    return directory


@torch.inference_mode()
def decode_greedily(model, ids, steps, stop=lambda generated_ids: False):
    """Reference greedy decoding, with no cache, no batching and none of the package's code."""
    generated_ids = []
    for _ in range(steps):
        logits = model(torch.tensor([[*ids, *generated_ids]], device=model.device)).logits
        generated_ids.append(int(logits[0, -1].argmax()))
        if stop(generated_ids):
            break
    return generated_ids
