"""Estimates what a run will send to a chat API, which may charge for it, before the run starts."""

from collections.abc import Iterable
from contextlib import suppress

from cot_readout.backends.base import ModelSpec
from cot_readout.backends.segmented_generation import SegmentedRequest
from cot_readout.data.items import Item
from cot_readout.errors import Skip
from cot_readout.execution.session import Session
from cot_readout.execution.trace_collection import find_items_without_output
from cot_readout.generation import Request, Usage
from cot_readout.progress import format_rough_count
from cot_readout.prompts.requests import FreeGenerationRequest

_TYPICAL_TRACE_TOKEN_COUNT = 300


def estimate_usage(model: ModelSpec, requests: Iterable[Request]) -> Usage:
    """Return the usage of `requests`, with a typical length for a generated trace and the limit for a readout."""
    usage = Usage()
    for request in requests:
        completion_tokens = request.max_new_tokens
        if isinstance(request, SegmentedRequest):
            completion_tokens = min(completion_tokens, _TYPICAL_TRACE_TOKEN_COUNT)
        usage += Usage(1, model.estimate_token_count(request.ids), completion_tokens)
    return usage


def estimate_generation_usage(session: Session, items: list[Item]) -> Usage:
    """Return the usage of generating the outputs of `items` that are not stored. It is zero except for a chat API."""
    usage = Usage()
    if session.setup.model.chat_service:
        for item in find_items_without_output(session.store, items):
            with suppress(Skip):
                request = FreeGenerationRequest.from_item(session.setup.prompt_builder, item).request
                usage += estimate_usage(session.setup.model, [request])
    return usage


def print_usage_estimate(session: Session, usage: Usage, subject: str = "This run", remark: str = "") -> None:
    """Print the estimated `usage` of the remaining work of `subject`, unless it has none, and then `remark`."""
    if not usage.requests:
        return
    service = session.setup.model.chat_service
    limit = session.setup.config.max_requests
    sentences = (
        f"{subject} sends about {usage.requests:,} requests, with about {format_rough_count(usage.prompt_tokens)} "
        f"prompt tokens and {format_rough_count(usage.completion_tokens)} completion tokens.",
        "Reasoning adds to both, often many times over." if service and service.has_reasoning else "",
        remark,
        f"It stops at {limit:,} requests." if limit else "`--max-requests` sets a hard limit.",
    )
    session.print_message(" ".join(filter(None, sentences)))
