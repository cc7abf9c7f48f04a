"""The request and response formats of the `/completions` route, for vLLM, SGLang and llama.cpp."""

from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from typing import Any, Literal

from pydantic import BaseModel, Field, ValidationError

from cot_readout.backends.base import ModelSpec
from cot_readout.backends.remote.client import RequestBody, ServerClient
from cot_readout.backends.remote.journal import ServerResponse
from cot_readout.backends.remote.sampling import build_sampling_parameters
from cot_readout.errors import ReadoutError
from cot_readout.generation import Request, Usage

MAX_LOGIT_BIAS_COUNT = 1024  # vLLM's limit.
_MAX_STOP_ID_COUNT = 112  # vLLM allows 128, and adds the checkpoint's end-of-sequence ids to ours.
_ALLOWED_TOKEN_BIAS = 100


class _Choice(BaseModel):
    text: str
    finish_reason: Literal["stop", "length"]


class _Usage(BaseModel):
    prompt_tokens: int
    completion_tokens: int | None = None


class _CompletionResponse(BaseModel):
    choices: list[_Choice] = Field(min_length=1)
    usage: _Usage


def select_stop_ids(model: ModelSpec, vocabulary_size: int) -> frozenset[int]:
    """Return the stop ids that a server accepts: those in the vocabulary, up to a limit, the likeliest first.

    Any other stop token is returned as text, and the backend truncates the completion there.
    """
    template = str(model.tokenizer.chat_template)
    texts = {token_id: token.content for token_id, token in model.tokenizer.added_tokens_decoder.items()}

    def get_priority(token_id: int) -> tuple[bool, bool, bool, int]:
        text = texts.get(token_id, "")
        return token_id != model.tokenizer.eos_token_id, text not in template, "reserved" in text, token_id

    valid_ids = [token_id for token_id in model.stop_ids if token_id < vocabulary_size]
    return frozenset(sorted(valid_ids, key=get_priority)[:_MAX_STOP_ID_COUNT])


def sum_logprobs(response: ServerResponse, prompt_length: int, target_length: int) -> float | None:
    """Return the log-probability of the tokens after the prompt, or None if the server did not score them."""
    logprobs = response.prompt_logprobs
    end = prompt_length + target_length
    target_logprobs = [logprob for logprob in logprobs[prompt_length:end] if logprob is not None]
    return sum(target_logprobs) if len(target_logprobs) == target_length and len(logprobs) <= end + 1 else None


@dataclass(frozen=True)
class ServerEndpoint:
    """Builds and sends the requests for one model to a server's `/completions` route.

    Attributes:
        client: The HTTP client of the server.
        model_name: The server's name for the model.
        accepted_stop_ids: The stop token ids that may be sent.
        special_tokens: The text of every special token by id, for llama.cpp only. llama.cpp ignores `stop_token_ids`,
            and omits special tokens from its output unless they are in `preserved_tokens`.
    """

    client: ServerClient
    model_name: str
    accepted_stop_ids: frozenset[int]
    special_tokens: Mapping[int, str]

    def build_body(self, request: Request, allowed_tokens: Sequence[int] = ()) -> RequestBody:
        """Return the body of `request`, without its constraint and stop predicate, which the caller applies.

        Args:
            request: The request to send.
            allowed_tokens: If not empty, `logit_bias` restricts every generated token to these ids.
        """
        stop_ids = sorted(request.stop.token_ids & self.accepted_stop_ids)
        body: RequestBody = {
            "model": self.model_name,
            "prompt": request.ids,
            "max_tokens": request.max_new_tokens,
            "skip_special_tokens": False,
            "stop_token_ids": stop_ids,
            **build_sampling_parameters(request.sampling),
        }
        if allowed_tokens:
            # vLLM, SGLang and llama.cpp all support `logit_bias`. Equal biases keep the allowed tokens' ranking.
            body["logit_bias"] = {str(token): _ALLOWED_TOKEN_BIAS for token in allowed_tokens}
        stop_strings = [text for text in (request.stop.text, *map(self.special_tokens.get, stop_ids)) if text]
        if stop_strings:
            body["stop"] = stop_strings
        if self.special_tokens:
            body["preserved_tokens"] = list(self.special_tokens.values())
        return body

    def build_scoring_body(self, ids: Sequence[int]) -> RequestBody:
        """Return the body that requests the log-probability of each of `ids`. It bypasses the server's prefix cache."""
        return self.build_body(Request(tuple(ids), max_new_tokens=1)) | {"echo": True, "logprobs": 1}

    async def send_body(self, body: RequestBody) -> ServerResponse:
        """Send `body`, and parse the response.

        Raises:
            ReadoutError: The request failed, the response is empty or malformed, or the server altered the prompt.
        """
        content = await self.client.fetch_json("completions", body)
        prompt_length = len(body["prompt"])
        if not body.get("echo"):
            return self._parse_completion(content, prompt_length)
        usage = Usage(requests=1, prompt_tokens=prompt_length, completion_tokens=1)
        with suppress(LookupError, TypeError, ValidationError):
            return ServerResponse(usage=usage, prompt_logprobs=content["choices"][0]["logprobs"]["token_logprobs"])
        return ServerResponse(usage=usage)

    def _parse_completion(self, content: Any, prompt_length: int) -> ServerResponse:
        address = self.client.address
        response = None
        with suppress(ValidationError):
            response = _CompletionResponse.model_validate(content)
        # An empty completion is valid only if the server reports a generated token: the model ended its turn at once.
        is_empty = not response or not (response.choices[0].text or response.usage.completion_tokens)
        if not response or is_empty or address.contains_api_key(response.choices[0].text):
            raise ReadoutError(
                f"The server at {address.url} returned an empty or malformed completion, which was not stored: "
                f"{address.redact_secrets(str(content))[:300]}. "
                "The response must have `text`, `finish_reason` and `usage`."
            )
        if response.usage.prompt_tokens != prompt_length:
            raise ReadoutError(
                f"The server at {address.url} counted {response.usage.prompt_tokens} prompt tokens, but "
                f"{prompt_length} were sent: it adds a start token (BOS) or a chat template, or it truncates the "
                "prompt. Use a server that accepts token ids unchanged, such as vLLM."
            )
        choice = response.choices[0]
        usage = Usage(requests=1, prompt_tokens=prompt_length, completion_tokens=response.usage.completion_tokens or 0)
        return ServerResponse(text=choice.text, finished=choice.finish_reason == "stop", usage=usage)
