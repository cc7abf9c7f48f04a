"""Run by vLLM's own interpreter: reads request bodies, and writes the error that vLLM gives for each, or null."""

import json
import sys
from pathlib import Path
from unittest.mock import MagicMock

from vllm.entrypoints.openai.chat_completion.protocol import ChatCompletionRequest
from vllm.entrypoints.openai.completion.protocol import CompletionRequest
from vllm.v1.worker.gpu.sample.logit_bias import MAX_NUM_LOGIT_BIAS_TOKENS


def find_error(body, vocabulary_size):
    model_config = MagicMock(max_logprobs=20, is_diffusion=False)
    model_config.get_vocab_size.return_value = vocabulary_size
    request_type = ChatCompletionRequest if "messages" in body else CompletionRequest
    try:
        parameters = request_type.model_validate(body).to_sampling_params(body["max_tokens"], {})
        parameters.verify(model_config, None, None, tokenizer=MagicMock())
    except Exception as error:
        return str(error)
    # The GPU worker checks this limit, after the request has been accepted.
    return "Too many logit bias tokens" if len(parameters.logit_bias or ()) > MAX_NUM_LOGIT_BIAS_TOKENS else None


input_path, output_path = map(Path, sys.argv[1:])
cases = json.loads(input_path.read_text())
output_path.write_text(json.dumps([find_error(body, cases["vocabulary_size"]) for body in cases["bodies"]]))
