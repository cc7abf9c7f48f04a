"""Builds the `ModelSpec` for `--server`, after checking that the server accepts token ids and has the right model."""

import hashlib
import re
from contextlib import suppress
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

from transformers import AutoConfig, PreTrainedTokenizerBase

from cot_readout.backends.base import ModelSpec
from cot_readout.backends.completions_server.backend import ServerBackend
from cot_readout.backends.completions_server.endpoint import ServerEndpoint, select_stop_ids, sum_logprobs
from cot_readout.backends.remote.client import NonRetryableHttpError, RequestBody, ServerClient
from cot_readout.backends.remote.journal import ServerResponse
from cot_readout.backends.remote.sampling import SEED_PROBE_TEXT, SEED_PROBE_TOKEN_COUNT, is_seed_honoured
from cot_readout.config import ModelConfig
from cot_readout.errors import ReadoutError, log_warning
from cot_readout.generation import Request, Sampling, Stop
from cot_readout.models.checkpoints import load_tokenizer

type _ModelCard = dict[str, Any]  # An entry of the server's `/models` response.

# A server's model is identified by its responses to test requests built from the next three constants.
# Changing a constant changes that identity, so stored runs could no longer be resumed.
_TOKENIZER_PROBE_TEXT = "Mia's café sold 1,234 teas.\n\nSo 56 * 7 = 392"
_PROBE_PROMPTS = ("My favourite thing about", "In the morning, the", "The committee decided", "One surprising")
_PROBE_MAX_NEW_TOKENS = 8
_CHAT_ADVICE = "add `--api chat` to an audit, which then needs no tokenizer"
# Matches the file format and precision at the end of a lowercase model name, such as "-f16.gguf" or ":q8_0".
_FORMAT_SUFFIX = re.compile(r"(?:[-_.:](?:gguf|b?fp?(?:16|32)|i?q\d\w*))+\Z")


def describe_served_model(name: str, config: ModelConfig) -> ModelSpec:
    """Check that `config.server` serves the model `name`, and return that model's `ModelSpec`.

    Args:
        name: The Hub id or directory that provides the model's tokenizer.
        config: The options of the run.

    Raises:
        ReadoutError: The server is unreachable, does not accept token ids, or serves another model or tokenizer.
    """
    client = ServerClient(config)
    cards = _list_models(client)
    card = _select_model_card(client, cards, name, config.served_model)
    served_name = card["id"]
    metadata = card.get("meta") or {}  # Only llama.cpp servers report this model metadata.

    load_options: dict[str, Any] = {"revision": config.revision, "trust_remote_code": config.trust_remote_code}
    try:
        tokenizer = load_tokenizer(name, **load_options)
    except ReadoutError as error:
        raise ReadoutError(f"{error} If the server has only a chat API, {_CHAT_ADVICE}.") from None
    model_config = None
    with suppress(OSError, ValueError):  # A served model's local directory may lack config.json.
        model_config = AutoConfig.from_pretrained(name, **load_options).get_text_config()

    probe_ids = tokenizer.encode(_TOKENIZER_PROBE_TEXT, add_special_tokens=False)
    mismatch = _find_shape_mismatch(metadata, model_config) or _find_tokenizer_mismatch(client, served_name, probe_ids)
    if mismatch:
        raise ReadoutError(
            f"The server at {client.address.url} does not serve {name}: {mismatch}. Pass the served model as MODEL."
        )

    context_length = _find_context_length(client, card, cards, model_config)
    special_tokens = {token_id: token.content for token_id, token in tokenizer.added_tokens_decoder.items()}
    is_llama_cpp = "n_vocab" in metadata
    endpoint = ServerEndpoint(client, served_name, frozenset(), special_tokens if is_llama_cpp else {})
    probe_completions = _request_probe_completions(endpoint, tokenizer)
    weights_details = [
        card.get("root", served_name),
        *(metadata[key] for key in ("n_params", "size") if key in metadata),
    ]
    tokenizer_details = f"{len(tokenizer)} {probe_ids} {tokenizer.chat_template}"
    model = ModelSpec(
        name=name,
        identity={
            "served_model": served_name,
            "weights": "served from " + ", ".join(map(str, weights_details)),
            "tokenizer": hashlib.sha256(tokenizer_details.encode()).hexdigest(),
            # The context length affects results: it decides which problems are skipped and where traces are cut.
            "context_length": str(context_length),
        },
        tokenizer=tokenizer,
        context_length=context_length,
        backend_factory=partial(ServerBackend, endpoint),
        probe_completions=probe_completions,
        can_score=config.score and _can_score_prompts(endpoint, probe_ids),
    )
    vocabulary_size = getattr(model_config, "vocab_size", tokenizer.vocab_size)
    endpoint = replace(endpoint, accepted_stop_ids=select_stop_ids(model, vocabulary_size))
    return replace(
        model, backend_factory=partial(ServerBackend, endpoint), ignores_seeds=not _check_sampling(endpoint, model)
    )


def _get_json(client: ServerClient, route: str, body: RequestBody | None = None, max_retries: int = 0) -> Any:
    return client.run_until_complete(client.fetch_json(route, body, max_retries))


def _send_probe(endpoint: ServerEndpoint, body: RequestBody) -> ServerResponse:
    return endpoint.client.run_until_complete(endpoint.send_body(body))


def _list_models(client: ServerClient) -> list[_ModelCard]:
    with suppress(NonRetryableHttpError, LookupError, TypeError):  # Not every server has the `/models` route.
        cards = _get_json(client, "models", max_retries=2)["data"]
        return [card for card in cards if isinstance(card["id"], str)]
    return []


def _select_model_card(
    client: ServerClient, cards: list[_ModelCard], name: str, served_model: str | None
) -> _ModelCard:
    requested_name = served_model or name
    if not cards:
        return {"id": requested_name}
    for card in cards:
        if card["id"] == requested_name:
            return card
    # The served model's name must match too, because different models of one family have the same tokenizer.
    if len(cards) == 1 and not served_model and _normalize_model_name(cards[0]["id"]) == _normalize_model_name(name):
        return cards[0]
    available_names = ", ".join(card["id"] for card in cards[:10])
    raise ReadoutError(
        f"The server at {client.address.url} serves {available_names}, but not {requested_name}. If it serves the "
        "same model under another name, pass that name as `--served-model`. Otherwise change MODEL."
    )


def _normalize_model_name(name: str) -> str:
    """Normalize a model name for comparison, so that "org/My-Model-f16.gguf" becomes "mymodel"."""
    return re.sub(r"[-_.: ]", "", _FORMAT_SUFFIX.sub("", Path(name).name.lower()))


def _find_shape_mismatch(metadata: dict[str, Any], model_config: Any) -> str | None:
    """Compare the dimensions that llama.cpp reports in `metadata` with `model_config`, and describe any difference."""
    for metadata_key, attribute in (("n_embd", "hidden_size"), ("n_vocab", "vocab_size")):
        if metadata_key in metadata:
            actual = metadata[metadata_key]
            expected = getattr(model_config, attribute, actual)
            if actual != expected:
                return f"the served model's {attribute} is {actual}, not {expected}"
    return None


def _find_tokenizer_mismatch(client: ServerClient, served_name: str, expected_ids: list[int]) -> str | None:
    text = _TOKENIZER_PROBE_TEXT
    body = {"model": served_name, "prompt": text, "content": text, "add_special_tokens": False}
    with suppress(ReadoutError, LookupError, TypeError):  # Not every server has the `/tokenize` route.
        actual_ids = _get_json(client, "../tokenize", body)["tokens"]
        if actual_ids[-len(expected_ids) + 1 :] != expected_ids[1:]:
            return "the server's tokenizer produces different token ids"
    return None


def _find_context_length(
    client: ServerClient, card: _ModelCard, cards: list[_ModelCard], model_config: Any
) -> int | None:
    """Return the smallest context length that the model's configuration or the server reports."""
    lengths = [getattr(model_config, "max_position_embeddings", None), card.get("max_model_len")]
    # For a LoRA adapter, the server lists the context length only in the base model's `/models` entry.
    lengths += [parent.get("max_model_len") for parent in cards if parent["id"] == card.get("parent")]
    lengths.append((card.get("meta") or {}).get("n_ctx"))
    # When memory is limited, SGLang's real input limit is below the context length in its `/models` response.
    for route in ("../server_info", "../get_server_info"):
        with suppress(ReadoutError, LookupError, TypeError):
            lengths.append(_get_json(client, route)["max_req_input_len"])
    return min((length for length in lengths if isinstance(length, int)), default=None)


def _request_probe_completions(endpoint: ServerEndpoint, tokenizer: PreTrainedTokenizerBase) -> tuple[str, ...]:
    """Return the server's continuations of fixed prompts, which identify its weights. Raise if it rejects them."""
    prompts = [tuple(tokenizer.encode(text, add_special_tokens=False)) for text in _PROBE_PROMPTS]
    try:
        bodies = [endpoint.build_body(Request(ids, _PROBE_MAX_NEW_TOKENS)) for ids in prompts]
        return tuple(_send_probe(endpoint, body).text for body in bodies)
    except NonRetryableHttpError as error:
        if error.status_code == 200:
            raise
        if error.status_code in (404, 405) or "chat" in error.response_text.lower():
            advice = "Check the `--server` URL"
        else:
            advice = "The server does not accept token ids, as vLLM, SGLang and llama.cpp do"
        raise ReadoutError(f"{error} {advice}. For a chat-only service, {_CHAT_ADVICE}.") from None


def _check_sampling(endpoint: ServerEndpoint, model: ModelSpec) -> bool:
    """Send requests with every field and stop id of a run's, and return whether the server honours their seeds."""

    def sample_text(sampling: Sampling) -> str:
        request = Request(
            model.encode(SEED_PROBE_TEXT), SEED_PROBE_TOKEN_COUNT, Stop(model.stop_ids), sampling=sampling
        )
        return _send_probe(endpoint, endpoint.build_body(request)).text

    return is_seed_honoured(sample_text)


def _can_score_prompts(endpoint: ServerEndpoint, probe_ids: list[int]) -> bool:
    with suppress(NonRetryableHttpError):
        response = _send_probe(endpoint, endpoint.build_scoring_body(probe_ids))
        if sum_logprobs(response, len(probe_ids) - 2, 2) is not None:
            return True
    log_warning("The server can't score prompts, so this run has no `margin`, `logprob` or `answer_logprob`.")
    return False
