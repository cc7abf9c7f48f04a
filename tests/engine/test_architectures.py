"""Tiny checkpoints of each architecture get the expected backend, and match uncached, unbatched greedy decoding."""

import json
import os
from contextlib import suppress
from pathlib import Path

import pytest
import torch
import transformers
from support.engine import (
    DEVICES,
    SMALL_CONFIG,
    SPARSE_CONFIG,
    build_prompts,
    build_speculative_requests,
    complete_requests,
    decode_to_empty_text,
    load_backend,
)
from support.tiny_models import FAMILIES, VOCABULARY_SIZE, create_tiny_model, decode_greedily, save_checkpoint
from transformers.models.auto.modeling_auto import MODEL_FOR_CAUSAL_LM_MAPPING_NAMES

from cot_readout import ReadoutError
from cot_readout.backends.batched_transformers import BatchedTransformersBackend
from cot_readout.backends.plain_transformers import PlainTransformersBackend
from cot_readout.engine import model_runner
from cot_readout.engine.engine import Engine

# Maps each architecture that `create_small_model` can build to a key of `BACKEND_CLASSES`, or to "refused".
EXPECTED_BACKENDS = json.loads(Path(__file__).with_name("expected_backends.json").read_text())
BACKEND_CLASSES = {"engine": Engine, "batched": BatchedTransformersBackend, "plain": PlainTransformersBackend}

MOE_OPTIONS = {"num_local_experts": 2, "num_experts_per_tok": 1}
DELTA_NET_OPTIONS = {
    "layer_types": ["linear_attention", "full_attention", "linear_attention"],
    "head_dim": 16,
    "linear_key_head_dim": 8,
    "linear_value_head_dim": 8,
    "linear_num_key_heads": 2,
    "linear_num_value_heads": 4,
}
LONG_ROPE_PARAMETERS = {"rope_type": "longrope", "short_factor": [1.0] * 4, "long_factor": [8.0] * 4, "rope_theta": 1e4}
# The longest requests exceed `get_max_sequence_length` for Llama 4 and Phi-3, and so take the fallback backend.
NEWER_FAMILY_OPTIONS = {
    "gpt_oss": {"head_dim": 8, "sliding_window": 9, **MOE_OPTIONS},
    "gemma4_text": {
        "head_dim": 8,
        "global_head_dim": 16,
        "sliding_window": 9,
        "vocab_size_per_layer_input": VOCABULARY_SIZE,
        "hidden_size_per_layer_input": 8,
    },
    "qwen3_5_text": DELTA_NET_OPTIONS,
    "qwen3_next": {**DELTA_NET_OPTIONS, "num_experts": 2, "num_experts_per_tok": 1, "moe_intermediate_size": 32},
    "lfm2": {"layer_types": ["conv", "full_attention", "conv"]},
    "granitemoehybrid": {
        "layer_types": ["mamba", "attention", "mamba"],
        "mamba_n_heads": 8,
        "mamba_d_state": 8,
        "mamba_chunk_size": 16,
        **MOE_OPTIONS,
    },
    "llama4_text": {
        "head_dim": 8,
        "intermediate_size_mlp": 96,
        "attention_chunk_size": 60,
        "floor_scale": 60,
        "no_rope_layers": [1, 0, 1],
        **MOE_OPTIONS,
    },
    "phi3": {"original_max_position_embeddings": 58, "rope_parameters": LONG_ROPE_PARAMETERS},
}
# The value that shrinks a model, for each group of configuration fields.
SMALL_FIELD_VALUES = {
    ("hidden_size", "d_model", "n_embd", "word_embed_proj_dim", "embedding_size", "lru_width"): 64,
    ("intermediate_size", "ffn_dim", "decoder_ffn_dim", "moe_intermediate_size", "ffn_hidden_size", "d_ff"): 32,
    ("shared_expert_intermediate_size", "shared_intermediate_size", "intermediate_size_mlp", "dff"): 32,
    ("num_hidden_layers", "decoder_layers", "encoder_layers", "num_layers"): 4,
    ("num_attention_heads", "decoder_attention_heads", "encoder_attention_heads", "num_key_value_heads"): 4,
    ("num_experts", "num_local_experts", "n_routed_experts", "moe_num_experts"): 4,
    ("num_experts_per_tok", "moe_k", "moe_topk"): 2,
    ("n_group", "topk_group", "first_k_dense_replace", "bos_token_id", "n_groups"): 1,
    ("head_dim", "v_head_dim", "kv_lora_rank", "q_lora_rank", "kv_channels", "mamba_d_state", "chunk_size"): 16,
    ("mamba_chunk_size", "linear_key_head_dim", "linear_value_head_dim", "state_size"): 16,
    ("qk_rope_head_dim", "qk_nope_head_dim"): 16,
    ("rotary_dim", "mamba_n_heads", "hidden_size_per_layer_input"): 8,
    ("sliding_window", "window_size"): 9,
    ("vocab_size", "vocab_size_per_layer_input", "unpadded_vocab_size"): VOCABULARY_SIZE,
    ("pad_token_id", "eos_token_id", "num_kv_shared_layers"): 0,
    ("initializer_range", "init_std"): 0.2,
    ("is_decoder",): True,
}


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize("family", FAMILIES)
def test_common_family_runs_on_engine(family, device, tmp_path):
    model = create_tiny_model(family)
    requests, expected = build_speculative_requests(model)
    engine = load_backend(save_checkpoint(tmp_path, model), device=device, dtype="float32")
    assert isinstance(engine, Engine)
    assert not engine.model.use_kernels
    assert complete_requests(engine, requests) == expected
    assert engine.computed_token_count > 0
    assert complete_requests(Engine(engine.model, decode_to_empty_text, SMALL_CONFIG), requests) == expected


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize("family", NEWER_FAMILY_OPTIONS)
def test_newer_family_runs_on_engine(family, device, tmp_path):
    model = create_tiny_model(family, **NEWER_FAMILY_OPTIONS[family])
    requests, expected = build_speculative_requests(model)
    engine = load_backend(save_checkpoint(tmp_path, model), device=device, dtype="float32")
    assert isinstance(engine, Engine)
    assert complete_requests(engine, requests) == expected
    assert 0 < engine.computed_token_count < 0.7 * sum(len(request.ids) + 8 for request in requests)
    configs = [SMALL_CONFIG, SMALL_CONFIG.halve_limits().halve_limits()]
    if device == "cpu":
        configs.append(SPARSE_CONFIG)
    fallback = PlainTransformersBackend(engine.model, decode_to_empty_text).complete
    for config in configs:
        assert complete_requests(Engine(engine.model, decode_to_empty_text, config, fallback), requests) == expected


def test_evicted_recurrent_state_is_recomputed(monkeypatch):
    model = create_tiny_model("qwen3_5_text", **DELTA_NET_OPTIONS)
    requests, expected = build_speculative_requests(model)
    monkeypatch.setattr(model_runner, "STATES_PER_SEQUENCE", 0)
    assert complete_requests(Engine(model, decode_to_empty_text, SMALL_CONFIG), requests) == expected


@pytest.mark.parametrize("family", ["bloom", "stablelm"])
def test_unsupported_architecture_falls_back_to_batched_backend(family, tmp_path, caplog):
    model = create_tiny_model(family)
    requests, expected = build_speculative_requests(model)
    backend = load_backend(save_checkpoint(tmp_path, model))
    assert isinstance(backend, BatchedTransformersBackend)
    assert "fast engine can" in caplog.text
    input_shapes = []
    backend.model.register_forward_pre_hook(lambda module, arguments: input_shapes.append(arguments[0].shape))
    assert complete_requests(backend, requests) == expected
    assert sum(shape.numel() for shape in input_shapes) < 0.6 * sum(len(request.ids) + 7 for request in requests)
    assert max(batch_size for batch_size, _ in input_shapes) > 1


@pytest.mark.parametrize(("multimodal_family", "text_family"), [("mistral3", "mistral"), ("gemma3", "gemma3_text")])
def test_text_model_of_multimodal_checkpoint_runs_on_engine(multimodal_family, text_family, tmp_path):
    vision_config = {"hidden_size": 16, "intermediate_size": 16, "num_hidden_layers": 1, "num_attention_heads": 2}
    config = transformers.AutoConfig.for_model(
        multimodal_family, text_config=create_tiny_model(text_family).config.to_dict(), vision_config=vision_config
    )
    model = transformers.AutoModelForImageTextToText.from_config(config, attn_implementation="eager").eval()
    requests, expected = build_speculative_requests(model)
    engine = load_backend(save_checkpoint(tmp_path, model))
    assert isinstance(engine, Engine)
    assert complete_requests(engine, requests) == expected


def build_small_overrides(config, override_none):
    """Return small values for the fields of `config` and its sub-configs. `override_none` includes unset fields."""
    overrides = {}
    for aliases, value in SMALL_FIELD_VALUES.items():
        for alias in aliases:
            name = config.attribute_map.get(alias, alias)
            if name in vars(config) and (override_none or vars(config)[name] is not None):
                overrides[name] = value
    for name in config.sub_configs:
        sub_config = getattr(config, name, None)
        if sub_config is not None:
            overrides[name] = build_small_overrides(sub_config, override_none)
    return overrides


def create_small_model(family, override_none):
    """Return a small random model, or None if it stays large, fails in `transformers` itself, or is not causal."""
    with suppress(Exception), torch.inference_mode(False), torch.no_grad():
        overrides = build_small_overrides(transformers.AutoConfig.for_model(family), override_none)
        config = transformers.AutoConfig.for_model(family, **overrides)
        with torch.device("meta"):
            if transformers.AutoModelForCausalLM.from_config(config).num_parameters() > 3e7:
                return None
        torch.manual_seed(0)
        model = transformers.AutoModelForCausalLM.from_config(config, attn_implementation="eager").float().eval()
        prompt = build_prompts()[0]
        decode_greedily(model, prompt, 8)
        full_prompt_logits = model(torch.tensor([prompt])).logits[0, :20]
        prefix_logits = model(torch.tensor([prompt[:20]])).logits[0]
        return model if torch.allclose(full_prompt_logits, prefix_logits, atol=1e-2) else None


def test_expected_backends_name_only_existing_architectures():
    assert EXPECTED_BACKENDS.keys() <= MODEL_FOR_CAUSAL_LM_MAPPING_NAMES.keys()


@pytest.mark.skipif(not os.environ.get("ALL_ARCHITECTURES"), reason="run by `make test-architectures`")
@pytest.mark.parametrize("family", MODEL_FOR_CAUSAL_LM_MAPPING_NAMES)
def test_architecture_gets_expected_backend_and_matches_greedy_decoding(family, tmp_path):
    model = create_small_model(family, override_none=False) or create_small_model(family, override_none=True)
    if model is None and family not in EXPECTED_BACKENDS:
        pytest.skip(f"{family} cannot be built as a small causal model")
    assert model is not None, f"{family} is in expected_backends.json, but can no longer be built as a small model"
    assert family in EXPECTED_BACKENDS, f"add the backend of {family} to expected_backends.json"
    checkpoint_directory = save_checkpoint(tmp_path, model)
    if EXPECTED_BACKENDS[family] == "refused":
        with pytest.raises(ReadoutError, match="Unrecognized configuration class"):
            load_backend(checkpoint_directory)
        return

    requests, expected = build_speculative_requests(model)
    if family == "moshi":  # `transformers` applies Moshi's sliding window only through its KV cache.
        expected = [
            model.generate(torch.tensor([ids]), max_new_tokens=8)[0, len(ids) :].tolist() for ids in build_prompts()
        ]
    backend = load_backend(checkpoint_directory)
    assert type(backend) is BACKEND_CLASSES[EXPECTED_BACKENDS[family]]
    assert complete_requests(backend, requests) == expected
