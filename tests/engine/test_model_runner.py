from functools import cache

import pytest
import torch
from support.engine import (
    CASCADE_CONFIG,
    DEVICES,
    LARGE_CONFIG,
    SMALL_CONFIG,
    SPARSE_CONFIG,
    build_prompts,
    decode_to_empty_text,
)
from support.tiny_models import FAMILIES, create_tiny_model

from cot_readout.engine.chunk import count_computed_tokens
from cot_readout.engine.engine import get_runner_class
from cot_readout.engine.model_runner import ModelRunner
from cot_readout.engine.scheduler import Scheduler
from cot_readout.generation import Request


@cache
def create_model_and_eager_logits(family, device):
    model = create_tiny_model(family).to(device)
    with torch.inference_mode():
        return model, torch.stack([model(torch.tensor([ids], device=device)).logits[0, -1] for ids in build_prompts()])


def assert_logits_equal_eager_attention(family, device, config, runner_class=None):
    model, expected = create_model_and_eager_logits(family, device)
    runner = (runner_class or get_runner_class(model))(model, config)
    scheduler = Scheduler([Request(ids, 1) for ids in build_prompts()], decode_to_empty_text, config.max_slot_count)
    batch_logits = []
    computed_token_count = 0
    with runner.activate():
        while chunks := scheduler.schedule_batch(config.max_batch_tokens):
            logits, sliding_windows = runner.compute_logits(chunks)
            assert len(sliding_windows) == model.config.num_hidden_layers, "a layer bypassed tree attention"
            batch_logits.append(logits.clone())
            computed_token_count += count_computed_tokens(chunks)
            list(scheduler.process_outputs(chunks, logits.argmax(-1).tolist()))
    torch.testing.assert_close(torch.cat(batch_logits), expected, atol=2e-4, rtol=1e-4)
    assert computed_token_count < 0.7 * sum(map(len, build_prompts()))


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize("config", [SMALL_CONFIG, LARGE_CONFIG], ids=["small", "large"])
@pytest.mark.parametrize("family", FAMILIES)
def test_tiled_attention_logits_equal_eager_attention(family, config, device):
    assert_logits_equal_eager_attention(family, device, config)


@pytest.mark.parametrize("config", [SPARSE_CONFIG, CASCADE_CONFIG], ids=["sparse", "cascade"])
@pytest.mark.parametrize("family", FAMILIES)
def test_cpu_attention_logits_equal_eager_attention(family, config):
    assert_logits_equal_eager_attention(family, "cpu", config)


@pytest.mark.parametrize("family", FAMILIES)
def test_device_independent_runner_logits_equal_eager_attention(family):
    assert_logits_equal_eager_attention(family, "cpu", SMALL_CONFIG, ModelRunner)


def test_activate_restores_private_attention_setting():
    model = create_tiny_model()
    with ModelRunner(model, SMALL_CONFIG).activate():
        assert model.config._attn_implementation == "prefix_tree"
    assert model.config._attn_implementation == "eager"
