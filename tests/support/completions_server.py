"""A scripted OpenAI-compatible completions server on loopback."""

from random import Random

import cot_readout
from support import fake_models
from support.http_server import JsonHandler, LoopbackServer, serve_in_background
from support.tiny_models import create_tiny_tokenizer

PROBE_REQUEST_COUNT = 7  # The preflight check sends this many prompts before the audit starts.


class MockServer(LoopbackServer):
    """It has one more fault, "extra_bos".

    Attributes:
        generate_text: Receives the prompt's text, and returns the completion's text.
        model_cards: The entries of the `/models` response. None means one entry, for `model_name`.
        get_seed: Receives a request's seed, and returns the one that the server uses.
    """

    def __init__(self, checkpoint):
        super().__init__(_RequestHandler)
        self.checkpoint = checkpoint
        self.tokenizer = create_tiny_tokenizer()
        self.model_name = str(checkpoint)
        self.model_cards = None
        self.server_info = {}
        self.tokenize_response = (404, {})
        self.vocabulary_size = 10**6
        self.applies_logit_bias = True
        self.scores_prompts = False
        self.generate_text = fake_models.copy_last_number
        self.get_seed = lambda seed: seed

    def run_audit(self, **options):
        """Audit the checkpoint through this server. By default, four items go to the directory `run`."""
        defaults = {"server": self.url, "n": 4, "out": "run", "progress": False, "report": False}
        return cot_readout.audit(self.checkpoint, **defaults | options)


def start_mock_server(checkpoint):
    """Return a context manager that yields a `MockServer` for `checkpoint`."""
    return serve_in_background(MockServer(checkpoint))


class _RequestHandler(JsonHandler):
    def do_GET(self):
        if "/models" in self.path:
            self.send_json(200, {"data": self.server.model_cards or [{"id": self.server.model_name}]})
        else:
            self.send_json(200, self.server.server_info)

    def do_POST(self):
        body = self.read_body()
        if self.path.partition("?")[0] != "/v1/completions":
            self.send_json(*self.server.tokenize_response)
        elif max(body["stop_token_ids"], default=0) >= self.server.vocabulary_size:
            self.send_json(400, {"error": "out-of-vocab token id"})
        else:
            prompt = self.server.tokenizer.decode(body["prompt"])
            self.respond_or_fail(prompt, body, lambda fault: (200, self.build_completion(prompt, body, fault)))

    def build_completion(self, prompt, body, fault):
        server = self.server
        if body.get("echo"):  # Every prompt token has the log-probability `-token_id / 100`.
            token_logprobs = [None, *(-token / 100 for token in body["prompt"][1:]), -9]
            return {"choices": [{"logprobs": {"token_logprobs": token_logprobs} if server.scores_prompts else None}]}
        if "unrelated words" in prompt:
            text = f" {Random(server.get_seed(body['seed'])).random()}"
        elif server.applies_logit_bias and "logit_bias" in body:
            text = server.tokenizer.decode(max(map(int, body["logit_bias"])))
        else:
            text = server.generate_text(prompt)
        usage = {"prompt_tokens": len(body["prompt"]) + (fault == "extra_bos"), "completion_tokens": 2}
        return {"choices": [{"text": text, "finish_reason": "stop"}], "usage": usage}
