"""The request and response formats of the `/chat/completions` route."""

from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any

from pydantic import BaseModel, Field, ValidationError

from cot_readout.backends.chat_api.conversation import Message
from cot_readout.backends.remote.client import RequestBody, ServerClient
from cot_readout.backends.remote.journal import ServerResponse
from cot_readout.backends.remote.sampling import build_sampling_parameters
from cot_readout.data.messages import get_message_text, has_thinking_summary, is_thinking_hidden
from cot_readout.errors import ReadoutError
from cot_readout.generation import Sampling, Usage
from cot_readout.traces.thinking import split_thinking

# Together reports the end of a turn as "eos", and older text-generation-inference servers as "eos_token".
_STOP_REASONS = ("stop", "eos", "eos_token", "end_turn")


class _TokenDetails(BaseModel):
    reasoning_tokens: int | None = None


class _Usage(BaseModel):
    prompt_tokens: int | None = None
    completion_tokens: int | None = None
    completion_tokens_details: _TokenDetails | None = None


class _Choice(BaseModel):
    message: dict[str, Any]
    finish_reason: str
    logprobs: Any = None


class _ChatResponse(BaseModel):
    choices: list[_Choice] = Field(min_length=1)
    usage: _Usage | None = None
    model: str | None = None
    provider: str | None = None


@dataclass(frozen=True)
class ChatEndpoint:
    """Builds and sends the requests for one model to a chat API, in the dialect that the preflight found.

    Attributes:
        client: The HTTP client of the service.
        model_name: The name by which requests select the model.
        responding_model: The name in the service's responses, such as a dated version. A response with another name is
            an error.
        token_limit_name: "max_tokens", or "max_completion_tokens" for OpenAI's reasoning models.
        rejected_names: The sampling parameters that the service refuses.
        extra_parameters: The fields that every request has.
        no_reasoning_parameters: The fields that disable the model's reasoning.
        prefill_parameters: The fields that make the service continue a final assistant message.
        echoes_prefill: Whether a response repeats the prefilled text before its continuation.
    """

    client: ServerClient
    model_name: str
    responding_model: str = ""
    token_limit_name: str = "max_tokens"
    rejected_names: frozenset[str] = frozenset()
    extra_parameters: Mapping[str, Any] = field(default_factory=dict)
    no_reasoning_parameters: Mapping[str, Any] = field(default_factory=dict)
    prefill_parameters: Mapping[str, Any] = field(default_factory=dict)
    echoes_prefill: bool = False

    def build_body(
        self,
        messages: Sequence[Message],
        max_tokens: int,
        prefill: str = "",
        sampling: Sampling | None = None,
        allows_reasoning: bool = False,
    ) -> RequestBody:
        """Return the body that requests the assistant's next turn after `messages`, or its rest after `prefill`."""
        parameters = build_sampling_parameters(sampling)
        return {
            "model": self.model_name,
            "messages": [*messages, {"role": "assistant", "content": prefill}] if prefill else list(messages),
            self.token_limit_name: max_tokens,
            **{name: value for name, value in parameters.items() if name not in self.rejected_names},
            **self.extra_parameters,
            **({} if allows_reasoning else self.no_reasoning_parameters),
            **(self.prefill_parameters if prefill else {}),
        }

    async def send_body(self, body: RequestBody) -> ServerResponse:
        """Send `body`, and parse the response. Its text excludes any prefill.

        Raises:
            ReadoutError: The request failed, or the response is empty, malformed or from another model.
        """
        content = await self.client.fetch_json("chat/completions", body)
        address = self.client.address
        response = None
        with suppress(ValidationError, ReadoutError):
            response = self._parse_response(_ChatResponse.model_validate(content), body["messages"][-1])
        if response is None or address.contains_api_key(
            response.text + response.reasoning + describe_responder(response)
        ):
            raise ReadoutError(
                f"The server at {address.url} returned an empty or malformed chat completion, which was not stored: "
                f"{address.redact_secrets(str(content))[:300]}. The response must have `message` and `finish_reason`."
            )
        if self.responding_model and describe_responder(response) != self.responding_model:
            raise ReadoutError(
                f"The server at {address.url} responded as {self.responding_model!r} and then as "
                f"{describe_responder(response)!r}. "
                "A run measures one model: pass a fixed version as MODEL."
            )
        return response

    def _parse_response(self, response: _ChatResponse, last_message: Message) -> ServerResponse | None:
        choice = response.choices[0]
        usage = response.usage or _Usage()
        message = choice.message
        finished = choice.finish_reason in _STOP_REASONS
        responder = ServerResponse(model=response.model or "", provider=response.provider or "")
        if choice.finish_reason == "content_filter":
            return responder.model_copy(update={"is_refused": True})
        if not finished and choice.finish_reason != "length":
            return None
        is_summary = has_thinking_summary(message, response.model or self.model_name)
        text = get_message_text(message, include_reasoning=False) or str(message.get("refusal") or "")
        full_text = text if is_summary else get_message_text(message) or text
        if not full_text and not usage.completion_tokens:
            return None
        if self.echoes_prefill and last_message["role"] == "assistant":
            prefill = last_message["content"]
            # A service may trim the prefill's whitespace.
            echo = next((echo for echo in (prefill, prefill.lstrip(), prefill.strip()) if text.startswith(echo)), None)
            if echo is None:
                return None
            text = full_text = text.removeprefix(echo)
        sections = split_thinking(full_text, finished)
        has_reasoning_tokens = bool(
            usage.completion_tokens_details and usage.completion_tokens_details.reasoning_tokens
        )
        return ServerResponse(
            text=full_text if sections.thinking is None else (sections.reply or "").lstrip(),
            finished=finished,
            usage=Usage(1, usage.prompt_tokens or 0, usage.completion_tokens or 0),
            reasoning=sections.thinking or "",
            has_reasoning=bool(sections.thinking) or is_summary or is_thinking_hidden(message, has_reasoning_tokens),
            model=responder.model,
            provider=responder.provider,
            top_tokens=_parse_top_tokens(choice.logprobs),
        )


def describe_responder(response: ServerResponse) -> str:
    """Return the name of the model that responded, with its provider if the service routes between several."""
    return f"{response.model} via {response.provider}" if response.provider else response.model


def _parse_top_tokens(logprobs: Any) -> tuple[str, ...]:
    with suppress(LookupError, TypeError):
        candidates = sorted(logprobs["content"][0]["top_logprobs"], key=lambda candidate: -candidate["logprob"])
        return tuple(candidate["token"] for candidate in candidates)
    return ()
