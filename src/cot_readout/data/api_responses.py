"""Converts saved responses of the OpenAI, Anthropic and Ollama APIs to rows with standard fields."""

from dataclasses import replace
from typing import Any, NamedTuple

from cot_readout.data.columns import ColumnMap, find_role_fields
from cot_readout.data.field_inference import infer_columns
from cot_readout.data.formats import Fields, Row
from cot_readout.data.messages import Message, is_thinking_hidden

# Every supported API response has at least one of these fields.
_API_FIELD_NAMES = frozenset(("choices", "output", "stop_reason", "done_reason"))
# Fields in which a response repeats its request's settings as an object. Their names are also column aliases.
_SETTINGS_FIELD_NAMES = ("reasoning", "thinking", "prompt", "conversation")
_FAILED_REQUEST = "the request failed"


class _Reply(NamedTuple):
    message: Message
    finish_reason: str | None
    has_reasoning_tokens: bool = False


def convert_api_row(row: Row, columns: ColumnMap) -> list[Row]:
    """Return one row for each reply in an API response, or an empty list if `row` is not an API response.

    The response body may be the row itself, an object in one of its fields, or the result in a line of batch API
    output. If `columns` names the trace field, only the first reply is converted.
    """
    fields = row.fields
    if "custom_id" in fields:
        if _is_failed_batch_request(fields):
            return [Row(row.source_location, {}, skip_reason=_FAILED_REQUEST)]
        fields = {**fields, "id": fields["custom_id"]}
    body = _find_body(fields)
    if body is None:
        return []
    if _is_failed_response(body):
        return [Row(row.source_location, {}, skip_reason=_FAILED_REQUEST)]
    replies = _parse_replies(body)[: 1 if "trace" in columns else None]
    settings = [name for name in _SETTINGS_FIELD_NAMES if isinstance(fields.get(name), dict)]
    explicit_names = [name.partition(".")[0] for name in columns.values()]
    fields = {name: value for name, value in fields.items() if name not in settings or name in explicit_names}
    message_defaults = {"role": "assistant", "model": body.get("model")}
    return [
        replace(
            row,
            fields={"trace": [message_defaults | reply.message], "finish_reason": reply.finish_reason, **fields},
            columns={role: name for role, name in infer_columns(fields).items() if role != "trace"},
            is_thinking_stripped=is_thinking_hidden(reply.message, reply.has_reasoning_tokens),
        )
        for reply in replies
    ]


def is_api_response(fields: Fields) -> bool:
    """Return whether `fields` is the body of an API response, or contains one."""
    return _find_body(fields) is not None


def _find_body(fields: Fields) -> Fields | None:
    match fields:
        case {"custom_id": _, "result": {"message": dict() as body}}:  # A line of the Anthropic Message Batches API.
            candidates = [body]
        case {"response": {"body": dict() as body}}:  # A result line of the OpenAI Batch API.
            candidates = [body]
        case {"response": dict() as body}:
            candidates = [body]
        case _:
            candidates = [value for value in fields.values() if isinstance(value, dict)]
            # A row that also has its output as text needs no nested body, and several bodies are ambiguous.
            candidates = list(filter(_is_body, candidates))
            if len(candidates) != 1 or any(isinstance(fields[name], str) for name in find_role_fields(fields, "trace")):
                candidates = []
    return next(filter(_is_body, [*candidates, fields]), None)


def _is_body(value: Fields) -> bool:
    if _API_FIELD_NAMES.isdisjoint(value):
        return False
    match value:
        case {"choices": [{"finish_reason": _} | {"message": dict()}, *_]} | {"output": [{"type": _}, *_]}:
            return True
        case {"role": "assistant", "content": _, "stop_reason": _} | {"object": "response", "output": list()}:
            return True
        case {"message": {"role": "assistant"}, "done_reason": _}:
            return True
    return _is_failed_response(value)


def _is_failed_response(body: Fields) -> bool:
    return bool(body.get("error")) and (body.get("choices") == [] or body.get("output") == [])


def _is_failed_batch_request(fields: Fields) -> bool:
    match fields:
        case {"result": {"type": outcome}}:  # A result line of the Anthropic Message Batches API.
            return bool(outcome != "succeeded")
        case {"response": dict() | None as response}:  # A result line of the OpenAI Batch API.
            return response is None or bool(fields.get("error")) or str(response.get("status_code", 200)) != "200"
    return False


def _parse_replies(body: Fields) -> list[_Reply]:
    match body:
        case {"choices": [dict(), *_] as choices}:  # A response of OpenAI's (Chat) Completions API.
            has_reasoning_tokens = _has_reasoning_tokens(body, "completion_tokens_details")
            return [_parse_choice(choice, has_reasoning_tokens) for choice in choices]
        case {"output": list()}:  # A response body of the OpenAI Responses API.
            return [_parse_responses_api_body(body)]
        case {"content": content, "stop_reason": finish_reason}:  # An Anthropic API reply.
            return [_Reply({"content": content}, finish_reason)]
    return [_Reply(body["message"], body["done_reason"])]  # An Ollama chat API reply.


def _parse_choice(choice: dict[str, Any], has_reasoning_tokens: bool) -> _Reply:
    message = choice.get("message") or {"content": choice["text"]}
    # EvalScope and Inspect name the finish reason `stop_reason`. In vLLM's replies, that field is the stop token.
    finish_reason = choice.get("finish_reason", choice.get("stop_reason"))
    return _Reply(message, finish_reason, has_reasoning_tokens)


def _parse_responses_api_body(body: Fields) -> _Reply:
    """Convert an OpenAI Responses API body to one chat message, keeping raw reasoning but not reasoning summaries."""
    entries = body["output"]
    content = [
        {"reasoning": part["text"]} if part.get("type") == "reasoning_text" else part
        for entry in entries
        for part in entry.get("content") or []
    ]
    has_reasoning_tokens = _has_reasoning_tokens(body, "output_tokens_details") or any(
        entry["type"] == "reasoning" for entry in entries
    )
    finish_reason = "length" if body.get("status") == "incomplete" else None
    return _Reply({"content": content}, finish_reason, has_reasoning_tokens)


def _has_reasoning_tokens(body: Fields, details_key: str) -> bool:
    usage = body.get("usage") or {}
    token_details = usage.get(details_key) or {}
    return int(token_details.get("reasoning_tokens") or 0) > 0
