"""Exports a SmolLM2 checkpoint as a GGUF file for llama.cpp."""

import json
from pathlib import Path

import gguf
import torch
from transformers import AutoModelForCausalLM, AutoTokenizer, PreTrainedTokenizerBase


def export_gguf(model_name: str, path: Path, precision: str = "F16") -> Path:
    """Write the model `model_name` to `path`, with matrices in the GGML type named `precision`, and return `path`."""
    model = AutoModelForCausalLM.from_pretrained(model_name, dtype=torch.bfloat16)
    config = model.config
    writer = gguf.GGUFWriter(path, "llama")
    writer.add_block_count(config.num_hidden_layers)
    writer.add_context_length(config.max_position_embeddings)
    writer.add_embedding_length(config.hidden_size)
    writer.add_feed_forward_length(config.intermediate_size)
    writer.add_head_count(config.num_attention_heads)
    writer.add_head_count_kv(config.num_key_value_heads)
    writer.add_rope_freq_base(config.rope_parameters["rope_theta"])
    writer.add_layer_norm_rms_eps(config.rms_norm_eps)
    _add_vocabulary(writer, AutoTokenizer.from_pretrained(model_name))
    gguf_names = gguf.get_tensor_name_map(gguf.MODEL_ARCH.LLAMA, config.num_hidden_layers)
    for parameter_name, tensor in model.named_parameters():
        if parameter_name.endswith(("q_proj.weight", "k_proj.weight")):
            # llama.cpp's RoPE rotates adjacent dimensions, whereas transformers pairs the two halves of each head.
            tensor = tensor.unflatten(0, (-1, 2, config.head_dim // 2)).transpose(1, 2).flatten(0, 2)
        quantization_type = gguf.GGMLQuantizationType[precision if tensor.ndim == 2 else "F32"]
        data = gguf.quantize(tensor.detach().float().numpy(), quantization_type)
        writer.add_tensor(
            gguf_names.get_name(parameter_name, try_suffixes=(".weight",)), data, raw_dtype=quantization_type
        )
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()
    return path


def _add_vocabulary(writer: gguf.GGUFWriter, tokenizer: PreTrainedTokenizerBase) -> None:
    tokens = tokenizer.convert_ids_to_tokens(range(len(tokenizer)))
    added_tokens = tokenizer.added_tokens_decoder
    writer.add_tokenizer_model("gpt2")
    writer.add_tokenizer_pre("smollm")
    writer.add_token_list(tokens)
    writer.add_token_types(
        [
            gguf.TokenType.CONTROL if token_id in added_tokens else gguf.TokenType.NORMAL
            for token_id in range(len(tokens))
        ]
    )
    merges = json.loads(tokenizer.backend_tokenizer.to_str())["model"]["merges"]
    writer.add_token_merges([" ".join(pair) for pair in merges])
    writer.add_bos_token_id(tokenizer.bos_token_id)
    writer.add_eos_token_id(tokenizer.eos_token_id)
    writer.add_add_bos_token(False)
    writer.add_chat_template(tokenizer.chat_template)
