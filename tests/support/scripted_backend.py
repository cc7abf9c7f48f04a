"""A backend whose completions come from a Python function of the prompt."""

from cot_readout.answers.number import Number
from cot_readout.backends.base import ModelSpec
from cot_readout.config import ModelConfig
from cot_readout.generation import Completion
from cot_readout.prompts.builder import PromptBuilder
from support.tiny_models import create_tiny_tokenizer


class ScriptedBackend:
    """Completes each prompt with `reader(prompt_text)`, and records the prompts. It ignores constraints."""

    name = "scripted"

    def __init__(self, reader, tokenizer):
        self.reader = reader
        self.tokenizer = tokenizer
        self.prompts = []

    def complete(self, requests):
        for index, request in enumerate(requests):
            prompt = self.tokenizer.decode(request.ids)
            self.prompts.append(prompt)
            reply_ids = self.tokenizer.encode(self.reader(prompt), add_special_tokens=False)
            yield index, self._truncate_reply([*reply_ids, self.tokenizer.eos_token_id], request)

    def _truncate_reply(self, reply_ids, request):
        reply_ids = tuple(reply_ids[: request.max_new_tokens])
        for length in range(1, len(reply_ids) + 1):
            if request.stop.is_reached(reply_ids[:length], self._decode_ids):
                return Completion(reply_ids[:length], finished=True)
        return Completion(reply_ids, finished=False)

    def _decode_ids(self, ids):
        return self.tokenizer.decode(ids, skip_special_tokens=True)


def create_scripted_model(reader, context_length=None, tokenizer=None, weights="scripted"):
    tokenizer = tokenizer or create_tiny_tokenizer()
    backend = ScriptedBackend(reader, tokenizer)
    return ModelSpec("scripted", {"weights": weights}, tokenizer, context_length, lambda _: backend)


def create_prompt_builder(model, examples=(), **options):
    return PromptBuilder(model, ModelConfig(**options), Number, examples)
