"""The backend for a completions server, which receives token ids and returns text."""

from dataclasses import replace
from functools import cache
from itertools import batched

from cot_readout.backends.base import ModelSpec
from cot_readout.backends.completions_server.endpoint import MAX_LOGIT_BIAS_COUNT, ServerEndpoint, sum_logprobs
from cot_readout.backends.remote.backend import RemoteBackend, Sender
from cot_readout.backends.remote.client import NonRetryableHttpError, RequestBody
from cot_readout.backends.remote.journal import ServerResponse
from cot_readout.errors import log_warning
from cot_readout.generation import Completion, Request

_CONTEXT_TOKEN_COUNT = 8  # How many final prompt tokens serve as context when the server's output is tokenized.


class ServerBackend(RemoteBackend):
    """A backend for the `/completions` route of vLLM, SGLang or llama.cpp."""

    name = "completions server"

    def __init__(self, endpoint: ServerEndpoint, model: ModelSpec) -> None:
        super().__init__(endpoint.client)
        self.endpoint = endpoint
        self._model = model
        self._token_texts: dict[int, str] = {}
        self._warn_once = cache(log_warning)

    async def send_body(self, body: RequestBody) -> ServerResponse:
        return await self.endpoint.send_body(body)

    async def complete_request(self, request: Request, send: Sender) -> Completion:
        completion = await self._generate_tokens(request, send)
        if not request.score:
            return completion
        response = await send(self.endpoint.build_scoring_body([*request.ids, *request.speculative_ids]))
        logprob = sum_logprobs(response, len(request.ids), len(request.speculative_ids))
        return replace(completion, speculative_logprob=logprob)

    async def _generate_tokens(self, request: Request, send: Sender) -> Completion:
        """Send `request` to the server, tokenize the returned text, and truncate it at the first stop condition."""
        prefix_ids = await self._generate_constrained_prefix(request, send)
        if prefix_ids is None:
            return Completion((), finished=True)
        remainder = replace(
            request, ids=(*request.ids, *prefix_ids), max_new_tokens=request.max_new_tokens - len(prefix_ids)
        )
        response = await send(self.endpoint.build_body(remainder))
        context = self._model.decode(remainder.ids[-_CONTEXT_TOKEN_COUNT:])
        generated_ids: list[int] = []
        for token in (*prefix_ids, *self._model.encode_continuation(context, response.text)):
            generated_ids.append(token)
            if request.stop.is_reached(generated_ids, self._model.decode):
                return Completion(tuple(generated_ids), finished=True)
        return Completion(tuple(generated_ids), response.finished)

    async def _generate_constrained_prefix(self, request: Request, send: Sender) -> list[int] | None:
        """Generate the tokens that `request.constraint` restricts. Return None if the server ignores `logit_bias`.

        Every token takes a separate HTTP request, because a `logit_bias` applies to all the tokens of a request.
        """
        prefix_ids: list[int] = []
        while request.constraint and (allowed_tokens := request.constraint.get_allowed_tokens(prefix_ids)):
            token = await self._choose_token((*request.ids, *prefix_ids), allowed_tokens, send)
            if token is None:
                self._warn_once(
                    "The server does not apply `logit_bias`, so readouts with no answer get no constrained retry."
                )
                return None
            prefix_ids.append(token)
        return prefix_ids

    async def _choose_token(self, prompt_ids: tuple[int, ...], allowed_tokens: list[int], send: Sender) -> int | None:
        """Return the most probable of `allowed_tokens`, or None if the server rejects or ignores `logit_bias`."""
        best_tokens: list[int] = []
        # The best token so far competes in each later batch, so the result is the best of all the tokens.
        for batch in batched(allowed_tokens, MAX_LOGIT_BIAS_COUNT - 1, strict=False):
            candidates = [*best_tokens, *batch]
            if len(candidates) == 1:
                return candidates[0]
            try:
                response = await send(self.endpoint.build_body(Request(prompt_ids, max_new_tokens=1), candidates))
            except NonRetryableHttpError as error:
                if not error.is_invalid_request:
                    raise
                return None
            best_tokens = [token for token in candidates if self._decode_token(token) == response.text][:1]
            if not best_tokens:
                return None
        return best_tokens[0]

    def _decode_token(self, token: int) -> str:
        """Decode `token` after another token, because some tokenizers drop a space at the start of a text."""
        if token not in self._token_texts:
            decode = self._model.decode
            self._token_texts[token] = decode([token, token])[len(decode([token])) :]
        return self._token_texts[token]
