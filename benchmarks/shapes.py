"""Saves a randomly initialized model for timing: the shape of one of the paper's models, or a small newer model."""

import argparse
from typing import NamedTuple

import torch
from transformers import AutoConfig, AutoModelForCausalLM, AutoTokenizer, PreTrainedModel


class Dimensions(NamedTuple):
    """The size of a model. The field names are those of a `transformers` config."""

    vocab_size: int
    hidden_size: int
    intermediate_size: int
    num_hidden_layers: int
    num_attention_heads: int
    num_key_value_heads: int
    head_dim: int


_SMALL_DIMENSIONS = Dimensions(49152, 512, 1536, 8, 8, 2, 64)
_MOE_OPTIONS = {"num_local_experts": 4, "num_experts_per_tok": 2}
_DELTA_NET_OPTIONS = {
    "linear_key_head_dim": 64,
    "linear_value_head_dim": 64,
    "linear_num_key_heads": 8,
    "linear_num_value_heads": 8,
}
_LONG_ROPE_OPTIONS = {"rope_type": "longrope", "short_factor": [1.0] * 32, "long_factor": [4.0] * 32, "rope_theta": 1e4}
FAMILY_OPTIONS = {
    "gemma4_text": {"global_head_dim": 128, "hidden_size_per_layer_input": 0},
    "gpt_oss": _MOE_OPTIONS,
    "granitemoehybrid": {
        "layer_types": ["mamba", "mamba", "mamba", "attention"] * 2,
        "mamba_n_heads": 16,
        "mamba_d_state": 64,
        "mamba_chunk_size": 64,
        **_MOE_OPTIONS,
    },
    "lfm2": {"layer_types": ["conv", "conv", "conv", "full_attention"] * 2},
    "llama4_text": {"intermediate_size_mlp": 1536, **_MOE_OPTIONS},
    "phi3": {"original_max_position_embeddings": 4096, "rope_parameters": _LONG_ROPE_OPTIONS},
    "qwen3_5_text": _DELTA_NET_OPTIONS,
    "qwen3_next": {"num_experts": 4, "num_experts_per_tok": 2, **_DELTA_NET_OPTIONS},
}
SHAPES = {  # Maps each command-line name to a `transformers` model type and its dimensions.
    "qwen2.5-1.5b": ("qwen2", Dimensions(151936, 1536, 8960, 28, 12, 2, 128)),
    "qwen2.5-7b": ("qwen2", Dimensions(152064, 3584, 18944, 28, 28, 4, 128)),
    "llama-3.2-1b": ("llama", Dimensions(128256, 2048, 8192, 16, 32, 8, 64)),
    "gemma-2-2b": ("gemma2", Dimensions(256000, 2304, 9216, 26, 8, 4, 256)),
    "tiny": ("qwen2", Dimensions(151936, 64, 64, 2, 2, 1, 32)),  # For trying a benchmark without a GPU.
    **{family: (family, _SMALL_DIMENSIONS) for family in FAMILY_OPTIONS},
}


def create_random_model(shape: str) -> PreTrainedModel:
    """Return a bfloat16 model with random weights and the dimensions `SHAPES[shape]`, on a GPU if there is one."""
    model_type, dimensions = SHAPES[shape]
    config_options = dimensions._asdict() | FAMILY_OPTIONS.get(shape, {})
    config = AutoConfig.for_model(
        model_type, **config_options, max_position_embeddings=8192, tie_word_embeddings=True, pad_token_id=0
    )
    torch.manual_seed(0)
    with torch.device("cuda" if torch.cuda.is_available() else "cpu"):
        return AutoModelForCausalLM.from_config(config, dtype=torch.bfloat16).eval().requires_grad_(False)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("shape", choices=SHAPES)
    parser.add_argument("tokenizer", help="Any tokenizer whose vocabulary is no larger than the model's.")
    parser.add_argument("output_directory")
    options = parser.parse_args()

    create_random_model(options.shape).save_pretrained(options.output_directory)
    AutoTokenizer.from_pretrained(options.tokenizer).save_pretrained(options.output_directory)


if __name__ == "__main__":
    main()
