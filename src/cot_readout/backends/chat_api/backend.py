"""The backend for a chat API. It converts each prompt to messages, and each response back to code points."""

import re
from collections.abc import Sequence
from functools import cache

from cot_readout.backends.chat_api.conversation import Message, decode_text, encode_text, split_prompt
from cot_readout.backends.chat_api.endpoint import ChatEndpoint
from cot_readout.backends.remote.backend import RemoteBackend, Sender
from cot_readout.backends.remote.client import ContentFilterError, NonRetryableHttpError, RequestBody
from cot_readout.backends.remote.journal import ServerResponse
from cot_readout.backends.segmented_generation import SegmentedRequest
from cot_readout.errors import ReadoutError, log_warning
from cot_readout.generation import Completion, Request
from cot_readout.traces.thinking import prepend_thinking

_TOP_LOGPROB_COUNT = 20  # OpenAI's limit, and vLLM's default one.
_MIN_DROPPED_TOKEN_LIMIT = 1024  # A model's own limit is never lower, so the prompt must be too long.
_TOKEN_LIMIT_ERROR = re.compile(r"max_(?:completion_)?tokens|context (?:length|window)")


def _build_completion(text: str, response: ServerResponse) -> Completion:
    if response.is_refused:
        return Completion((), finished=True, is_refused=True)
    return Completion(encode_text(text), response.finished)


class ChatBackend(RemoteBackend):
    """A backend for the `/chat/completions` route.

    Args:
        endpoint: The service's dialect.
        readout_reasoning_limit: The tokens that a readout gets for reasoning which can't be disabled, or else 0.
    """

    name = "chat API"

    def __init__(self, endpoint: ChatEndpoint, readout_reasoning_limit: int) -> None:
        super().__init__(endpoint.client)
        self._endpoint = endpoint
        self._readout_reasoning_limit = readout_reasoning_limit
        self._warn_once = cache(log_warning)

    async def send_body(self, body: RequestBody) -> ServerResponse:
        try:
            return await self._endpoint.send_body(body)
        except ContentFilterError:
            return ServerResponse(is_refused=True)
        except NonRetryableHttpError as error:
            limit_name = self._endpoint.token_limit_name
            if not _TOKEN_LIMIT_ERROR.search(error.response_text) or body[limit_name] < _MIN_DROPPED_TOKEN_LIMIT:
                raise
        # Our limit exceeds the model's, which therefore applies if the request has none.
        return await self._endpoint.send_body({name: value for name, value in body.items() if name != limit_name})

    async def complete_request(self, request: Request, send: Sender) -> Completion:
        messages, prefill = split_prompt(decode_text(request.ids))
        if isinstance(request, SegmentedRequest) and not prefill:
            body = self._endpoint.build_body(
                messages, request.max_new_tokens, sampling=request.sampling, allows_reasoning=True
            )
            response = await send(body)
            return _build_completion(prepend_thinking(response.reasoning, response.text), response)

        forced_text: str | None = ""
        if request.constraint:
            allowed_texts = [decode_text(sequence) for sequence in request.constraint.sequences]
            forced_text = await self._choose_allowed_text(messages, prefill, allowed_texts, send)
        if forced_text is None:
            return Completion((), finished=True)
        max_tokens = request.max_new_tokens + self._readout_reasoning_limit
        response = await send(self._endpoint.build_body(messages, max_tokens, prefill + forced_text, request.sampling))
        if response.has_reasoning and not self._readout_reasoning_limit:
            raise ReadoutError(
                "The model reasoned before a readout, although it did not in the probes before the run, so the answer "
                "was not stored. Add `--thinking --readout-form follow-up`, which allows that and labels the run."
            )
        return _build_completion(forced_text + response.text, response)

    async def _choose_allowed_text(
        self, messages: Sequence[Message], prefill: str, allowed_texts: Sequence[str], send: Sender
    ) -> str | None:
        """Decode greedily until the text starts with one of `allowed_texts`, or return None if no likely token fits.

        `logit_bias` needs token ids, so each step takes the first allowed token in `top_logprobs`.
        """
        text = ""
        while not text.startswith(tuple(allowed_texts)):
            remainders = [allowed.removeprefix(text) for allowed in allowed_texts if allowed.startswith(text)]
            top_tokens = await self._request_top_tokens(messages, prefill + text, send)
            if not top_tokens:
                return None
            allowed_tokens = (
                token
                for token in filter(None, top_tokens)
                if any(token.startswith(remainder) or remainder.startswith(token) for remainder in remainders)
            )
            # If no likely token is allowed, a character that all the texts have next, such as a space, is still forced.
            next_characters = {remainder[0] for remainder in remainders}
            next_text = next(allowed_tokens, next_characters.pop() if len(next_characters) == 1 else "")
            if not next_text:
                return None
            text += next_text
        return text

    async def _request_top_tokens(self, messages: Sequence[Message], prefill: str, send: Sender) -> tuple[str, ...]:
        body = self._endpoint.build_body(messages, 1, prefill) | {"logprobs": True, "top_logprobs": _TOP_LOGPROB_COUNT}
        try:
            top_tokens = (await send(body)).top_tokens
        except NonRetryableHttpError as error:
            if not error.is_invalid_request:
                raise
            top_tokens = ()
        if not top_tokens:
            self._warn_once("The server gave no `top_logprobs`, so a readout with no answer got no constrained retry.")
        return top_tokens
