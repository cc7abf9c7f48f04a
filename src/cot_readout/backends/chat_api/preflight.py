"""Builds the `ModelSpec` for `--api chat`, after probing which parameters, reasoning and prefill the service has."""

import re
from contextlib import suppress
from dataclasses import replace
from typing import Any, cast

from cot_readout.backends.base import ChatService, ModelSpec
from cot_readout.backends.chat_api.backend import ChatBackend
from cot_readout.backends.chat_api.conversation import CodePointTokenizer
from cot_readout.backends.chat_api.endpoint import ChatEndpoint, describe_responder
from cot_readout.backends.remote.client import NonRetryableHttpError, ServerClient
from cot_readout.backends.remote.journal import ServerResponse
from cot_readout.backends.remote.sampling import (
    SEED_PROBE_TEXT,
    SEED_PROBE_TOKEN_COUNT,
    build_sampling_parameters,
    is_seed_honoured,
)
from cot_readout.config import TextConfig
from cot_readout.errors import ReadoutError
from cot_readout.generation import Sampling
from cot_readout.hashing import compute_digest
from cot_readout.options import format_flag

_PROBE_QUESTION = "Ann has 17 boxes of 23 pens and gives 48 pens away. How many are left?"
_PROBE_TOKEN_COUNT = 64
_READOUT_REASONING_LIMIT = 16_384
# Disables OpenRouter's load balancing, because its providers differ in quantization and in support for a prefill.
_FIXED_PROVIDER = {"provider": {"sort": "price", "allow_fallbacks": False}}
# The parameters of OpenAI's own API, in the order in which they are dropped. Services differ in the others.
_STANDARD_PARAMETERS = ("seed", "presence_penalty", "frequency_penalty", "top_p", "temperature")
_NO_REASONING_CANDIDATES: tuple[dict[str, Any], ...] = (
    {"chat_template_kwargs": {"enable_thinking": False, "thinking": False}},  # vLLM, SGLang and llama.cpp.
    {"reasoning_effort": "none"},  # OpenAI and Ollama.
    {"reasoning": {"enabled": False}},  # OpenRouter and Together.
)
_PREFILL_CANDIDATES: tuple[dict[str, Any], ...] = ({"continue_final_message": True, "add_generation_prompt": False}, {})
_GREETING = "Hello!"
# Each prefill with its continuation. The greeting doesn't ask for either, so a new turn would start differently.
_PREFILL_PROBES = (
    ("Hi! Let me count: 41, 42, 43, 44,", "45"),
    ("Hi! The days are Monday, Tuesday, Wednesday,", "Thursday"),
)
_PREFILL_PROBE_TOKEN_COUNT = 16  # Some services reject a lower limit.
_MAX_PREFILL_TOKEN_COUNT = 2  # A prefill of one word adds this many tokens at most. Starting a new turn adds more.


def describe_chat_model(name: str, config: TextConfig) -> ModelSpec:
    """Probe the chat API at `config.server`, and return the `ModelSpec` of its model `name`.

    Raises:
        ReadoutError: The service is unreachable, rejects the model, or can't do what an option asks for.
    """
    for option in ("score", "revision", "trust_remote_code"):
        if getattr(config, option):
            raise ReadoutError(f"`{format_flag(option)}` does not apply to a chat API. Leave it out.")
    if not config.chat:
        raise ReadoutError("`--no-chat` does not apply to a chat API. Leave it out.")
    client = ServerClient(config)
    template_kwargs = config.get_template_kwargs()
    extra_parameters = {"chat_template_kwargs": template_kwargs} if template_kwargs else {}
    endpoint = ChatEndpoint(client, config.served_model or name, extra_parameters=extra_parameters)
    endpoint, first_response = _negotiate_parameters(endpoint)
    _require_sampling_options(endpoint, config)

    has_reasoning = first_response.has_reasoning or bool(config.thinking)
    has_readout_reasoning = False
    if has_reasoning:
        parameters = _find_no_reasoning_parameters(endpoint) if first_response.has_reasoning else None
        endpoint = replace(endpoint, no_reasoning_parameters=parameters or {})
        has_readout_reasoning = parameters is None
    if has_reasoning and config.thinking is False:
        if has_readout_reasoning:
            raise ReadoutError(f"`--no-thinking` has no effect on {name}: the service can't disable its reasoning.")
        endpoint = replace(endpoint, extra_parameters={**endpoint.extra_parameters, **endpoint.no_reasoning_parameters})
        has_reasoning = False

    prefill_endpoint = None
    if config.readout_form != "follow-up" and not has_readout_reasoning:
        prefill_endpoint = _find_prefill_dialect(endpoint)
    if config.readout_form == "prefill" and prefill_endpoint is None:
        raise ReadoutError(
            f"The server at {client.address.url} does not continue a prefilled turn of {name}. "
            "Leave `--readout-form` out, to ask for the answer in a follow-up turn."
        )
    endpoint = prefill_endpoint or endpoint

    identity = {
        "api": "chat",
        "weights": f"served as {endpoint.responding_model or endpoint.model_name}",
        "service_sha256": compute_digest(client.address.url)[:16],  # Services quantize the same model differently.
    }
    if config.served_model:
        identity["served_model"] = config.served_model
    if has_readout_reasoning:
        identity["readout_reasoning"] = "enabled"
    if "temperature" in endpoint.rejected_names:
        identity["service_temperature"] = "fixed"
    reasoning_limit = _READOUT_REASONING_LIMIT if has_readout_reasoning else 0
    return ModelSpec(
        name=name,
        identity=identity,
        tokenizer=cast(Any, CodePointTokenizer()),
        context_length=None,
        backend_factory=lambda _: ChatBackend(endpoint, reasoning_limit),
        ignores_seeds=not _check_seeds(endpoint),
        chat_service=ChatService(can_prefill=prefill_endpoint is not None, has_reasoning=has_reasoning),
    )


def _send_probe(endpoint: ChatEndpoint, question: str, max_tokens: int, **options: Any) -> ServerResponse:
    body = endpoint.build_body([{"role": "user", "content": question}], max_tokens, **options)
    return endpoint.client.run_until_complete(endpoint.send_body(body))


def _negotiate_parameters(endpoint: ChatEndpoint) -> tuple[ChatEndpoint, ServerResponse]:
    """Drop the parameters that the service rejects, until it accepts a request with all the others."""
    sampling = Sampling(seed=1, temperature=0.5, top_p=0.9)
    while True:
        try:
            response = _send_probe(endpoint, _PROBE_QUESTION, _PROBE_TOKEN_COUNT, sampling=sampling)
            if response.provider and "provider" not in endpoint.extra_parameters:
                endpoint = replace(endpoint, extra_parameters={**endpoint.extra_parameters, **_FIXED_PROVIDER})
                continue
            return replace(endpoint, responding_model=describe_responder(response)), response
        except NonRetryableHttpError as error:
            if not error.is_invalid_request:
                raise ReadoutError(f"{error} Check the `--server` URL and the model's name.") from None
            if endpoint.token_limit_name == "max_tokens" and "max_completion_tokens" in error.response_text:
                endpoint = replace(endpoint, token_limit_name="max_completion_tokens")
                continue
            sent_names = build_sampling_parameters(sampling).keys() - endpoint.rejected_names
            rejected_names = _find_rejected_names(error.response_text, sent_names)
            if not rejected_names:
                raise
            endpoint = replace(endpoint, rejected_names=endpoint.rejected_names | rejected_names)


def _find_rejected_names(error_text: str, sent_names: set[str]) -> set[str]:
    """Return the parameters to drop after an error: those that it names, or else all the nonstandard ones."""
    named = sent_names & set(re.findall(r"\w+", error_text))
    if nonstandard_names := named.difference(_STANDARD_PARAMETERS):
        return nonstandard_names
    if named:
        return {min(named, key=_STANDARD_PARAMETERS.index)}
    return sent_names.difference(_STANDARD_PARAMETERS)


def _require_sampling_options(endpoint: ChatEndpoint, config: TextConfig) -> None:
    for name in ("temperature", "top_p", "top_k"):
        if name in endpoint.rejected_names and getattr(config, name) != TextConfig.model_fields[name].default:
            raise ReadoutError(
                f"The service rejects `{name}` for {endpoint.model_name}. Leave `{format_flag(name)}` out."
            )


def _find_no_reasoning_parameters(endpoint: ChatEndpoint) -> dict[str, Any] | None:
    """Return the first parameters with which the model replies without reasoning, or None if there are none."""
    for candidate in _NO_REASONING_CANDIDATES:
        parameters = {
            name: endpoint.extra_parameters[name] | value if name in endpoint.extra_parameters else value
            for name, value in candidate.items()
        }
        with suppress(NonRetryableHttpError):
            trial = replace(endpoint, no_reasoning_parameters=parameters)
            if not _send_probe(trial, _PROBE_QUESTION, _PROBE_TOKEN_COUNT).has_reasoning:
                return parameters
    return None


def _find_prefill_dialect(endpoint: ChatEndpoint) -> ChatEndpoint | None:
    """Return `endpoint` with the parameters that make the service continue a prefill, or None if none do."""
    token_count = _send_probe(endpoint, _GREETING, _PREFILL_PROBE_TOKEN_COUNT).usage.prompt_tokens
    if not token_count:
        return None
    for parameters in _PREFILL_CANDIDATES:
        trial = replace(endpoint, prefill_parameters=parameters)
        with suppress(NonRetryableHttpError):
            # A capable model may continue a closed turn in a new one. The prompt's length shows that.
            usage = _send_probe(trial, _GREETING, _PREFILL_PROBE_TOKEN_COUNT, prefill="Hi").usage
            if usage.prompt_tokens - token_count > _MAX_PREFILL_TOKEN_COUNT:
                continue
            texts = [
                _send_probe(trial, _GREETING, _PREFILL_PROBE_TOKEN_COUNT, prefill=prefill).text
                for prefill, _ in _PREFILL_PROBES
            ]
            if all(
                re.match(rf"\W*(?:and )?{continuation}", text.removeprefix(prefill))
                for text, (prefill, continuation) in zip(texts, _PREFILL_PROBES, strict=True)
            ):
                return replace(trial, echoes_prefill=texts[0].startswith(_PREFILL_PROBES[0][0]))
    return None


def _check_seeds(endpoint: ChatEndpoint) -> bool:
    def sample_text(sampling: Sampling) -> str:
        response = _send_probe(endpoint, SEED_PROBE_TEXT, SEED_PROBE_TOKEN_COUNT, sampling=sampling)
        return response.reasoning + response.text

    return "seed" not in endpoint.rejected_names and is_seed_honoured(sample_text)
