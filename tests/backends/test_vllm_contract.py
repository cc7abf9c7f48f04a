"""Passes the bodies of real audits through vLLM's own validation. `make test-vllm` installs vLLM and runs this."""

import json
import os
import subprocess
from pathlib import Path

import pytest
from support.files import get_shared_path
from transformers import AutoTokenizer, LlamaConfig

pytestmark = pytest.mark.skipif("VLLM_PYTHON" not in os.environ, reason="run `make test-vllm`")

VOCABULARY_SIZES = {"llama-3.2": 128_256, "qwen2.5": 151_936, "HuggingFaceTB/SmolLM3-3B": 128_256}


def find_vllm_errors(bodies, vocabulary_size):
    Path("bodies.json").write_text(json.dumps({"bodies": bodies, "vocabulary_size": vocabulary_size}))
    script = Path(__file__).with_name("validate_with_vllm.py")
    subprocess.run([os.environ["VLLM_PYTHON"], script, "bodies.json", "errors.json"], check=True)
    return json.loads(Path("errors.json").read_text())


@pytest.mark.parametrize("name", VOCABULARY_SIZES)
def test_vllm_accepts_every_completions_request(server, name):
    server.tokenizer = AutoTokenizer.from_pretrained(name if "/" in name else get_shared_path(f"tokenizers/{name}"))
    server.checkpoint = server.model_name = "model"
    server.tokenizer.save_pretrained("model")
    LlamaConfig(vocab_size=VOCABULARY_SIZES[name], max_position_embeddings=32_768).save_pretrained("model")
    server.scores_prompts = True
    server.generate_text = lambda prompt: ""
    server.run_audit(n=1, conditions="replace,masked,mistake_free", temperature=0.6, top_k=20)
    server.run_audit(n=1, conditions="clean", traces="own", chat=False, out="base")
    bodies = [request.body for request in server.requests]
    assert all(any(field in body for body in bodies) for field in ("logit_bias", "echo", "seed", "stop"))

    # The last two bodies are controls, which exceed vLLM's limits.
    bodies.append(bodies[-1] | {"stop_token_ids": list(range(250))})
    bodies.append(bodies[-2] | {"logit_bias": dict.fromkeys(map(str, range(1025)), 100)})
    *errors, stop_error, bias_error = find_vllm_errors(bodies, VOCABULARY_SIZES[name])
    assert set(errors) == {None}
    assert "stop_token_ids" in stop_error
    assert "logit" in bias_error


def test_vllm_accepts_every_chat_request(chat_server):
    chat_server.prefill = "flag"
    chat_server.reasoning = "field"
    chat_server.is_reasoning_disabled = lambda body: "chat_template_kwargs" in body
    chat_server.generate_text = lambda messages: "Hmm"
    chat_server.run_audit(n=1, traces="own", temperature=0.6)
    bodies = [request.body for request in chat_server.requests]
    assert all(any(field in body for body in bodies) for field in ("continue_final_message", "top_logprobs", "seed"))
    assert set(find_vllm_errors(bodies, 151_936)) == {None}
