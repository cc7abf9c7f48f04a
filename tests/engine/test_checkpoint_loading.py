import pytest
import torch
from support.engine import build_prompts, complete_requests, load_backend
from support.tiny_models import (
    VOCABULARY_SIZE,
    create_tiny_model,
    create_tiny_tokenizer,
    decode_greedily,
    save_checkpoint,
)

from cot_readout.generation import Request, Stop


@pytest.mark.parametrize("backend_name", ["auto", "plain"])
@pytest.mark.parametrize("family", ["llama", "gemma2"])
def test_checkpoint_sampling_and_penalty_settings_are_ignored(family, backend_name, tmp_path):
    model = create_tiny_model(family)
    model.generation_config.update(do_sample=True, temperature=2.0, repetition_penalty=5.0, no_repeat_ngram_size=1)
    backend = load_backend(save_checkpoint(tmp_path, model), backend=backend_name)
    stop_ids = frozenset(range(0, VOCABULARY_SIZE, 9))
    expected = [decode_greedily(model, ids, 12, lambda output: output[-1] in stop_ids) for ids in build_prompts()]
    assert complete_requests(backend, [Request(ids, 12, Stop(stop_ids)) for ids in build_prompts()]) == expected


def test_sharded_bfloat16_checkpoint_loads_exactly(tmp_path):
    model = create_tiny_model().bfloat16()
    model.save_pretrained(tmp_path, max_shard_size="50KB")
    create_tiny_tokenizer().save_pretrained(tmp_path)
    loaded_model = load_backend(tmp_path, backend="plain").model
    torch.testing.assert_close(loaded_model.state_dict(), model.float().state_dict(), rtol=0, atol=0)
