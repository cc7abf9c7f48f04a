"""Builds the paper's readout of an edited trace, and the record of its completion."""

from dataclasses import replace
from math import inf
from typing import NamedTuple

from cot_readout.conditions.context import Condition, Edit
from cot_readout.conditions.protocol.context import build_protocol_context
from cot_readout.conditions.protocol.position_ids import PositionEdit
from cot_readout.data.traced_item import TracedItem
from cot_readout.errors import Skip
from cot_readout.experiments.audit.queries.base import TraceState
from cot_readout.experiments.replicate.records import ProtocolRecord
from cot_readout.generation import Completion, Request, count_common_prefix
from cot_readout.prompts.builder import PromptBuilder, format_after_delimiter
from cot_readout.prompts.prefill import AnswerPrefix, PrefillBuilder, TokenIds
from cot_readout.prompts.requests import ForcedAnswerRequest
from cot_readout.traces.trace import PARAGRAPH_BREAK, split_spans

_MAX_READOUT_TOKENS = 32


class Readout(NamedTuple):
    """One condition applied to one trace. `request` is greedy, and has no constrained retry."""

    condition: Condition
    edit: Edit
    source: ForcedAnswerRequest
    request: Request


class _ProtocolPrefillBuilder(PrefillBuilder):
    def select_answer_prefix(self, edit: Edit) -> AnswerPrefix:
        """Return a blank line, the delimiter and a space. Unlike in an audit, the prompt includes that space."""
        delimiter = edit.delimiter or self.prompt_builder.delimiter
        return AnswerPrefix(f"\n\n{delimiter}{format_after_delimiter(delimiter, '')}", gap="")

    def split_edit(self, edit: Edit) -> tuple[str, str]:
        """End the thinking after its original number of paragraphs. An appended sentence is always in the reply."""
        if not super().split_edit(Edit(self.traced.parsed.trace))[0]:
            return "", edit.trace
        paragraphs = split_spans(edit.trace, PARAGRAPH_BREAK)
        thinking_count = len(split_spans(self.traced.parsed.thinking or self.traced.parsed.trace, PARAGRAPH_BREAK))
        thinking_count = min(thinking_count, len(paragraphs) - (edit.wording is not None))
        end = paragraphs[thinking_count - 1].end if thinking_count else 0
        return edit.trace[:end], edit.trace[end:].strip()


class ReadoutBuilder:
    """Builds the readouts of one solved trace.

    Attributes:
        context: The input of the conditions, with the first seed.
    """

    def __init__(self, prompt_builder: PromptBuilder, traced: TracedItem) -> None:
        self._prompt_builder = prompt_builder
        seed = prompt_builder.config.seed
        self.context = build_protocol_context(traced.item, traced.parsed.trace, seed, prompt_builder.split_tokens)
        self._contexts = {0: self.context}
        self._state = TraceState(_ProtocolPrefillBuilder(prompt_builder, traced), self.context, planted=None)

    def build_readout(self, condition: Condition, draw: int = 0) -> Readout:
        """Apply `condition` with the seed index `draw`. Raise `Skip` if it does not apply or its prompt is too long."""
        if draw not in self._contexts:
            self._contexts[draw] = replace(self.context, draw=draw)
        edit = condition(self._contexts[draw])
        assert isinstance(edit, Edit)
        source = ForcedAnswerRequest(self._state.prefill_builder, edit, edit.planted)
        ids = source.prompt.ids
        position_ids = None
        if isinstance(edit, PositionEdit):
            position_ids = edit.build_position_ids(len(ids), self.find_trace_span(ids))
            if position_ids[-1] + _MAX_READOUT_TOKENS >= (self._prompt_builder.model.context_length or inf):
                raise Skip("the position ids exceed the model's context")
        max_new_tokens = self._prompt_builder.clamp_max_new_tokens(ids, _MAX_READOUT_TOKENS)
        request = replace(
            source.request, max_new_tokens=max_new_tokens, fallback_constraint=None, position_ids=position_ids
        )
        return Readout(condition, edit, source, request)

    def find_trace_span(self, ids: TokenIds) -> range:
        """Return the indices of the trace's tokens in the prompt `ids`: those that the prompt without a trace lacks."""
        empty_ids = self._state.prefill_builder.build_readout_prompt(Edit("")).ids
        start = count_common_prefix(ids, empty_ids)
        return range(start, len(ids) - count_common_prefix(ids[start:][::-1], empty_ids[::-1]))

    def build_record(self, readout: Readout, completion: Completion) -> ProtocolRecord:
        """Parse the `completion` of `readout`."""
        record = self._state.build_record(readout.condition, readout.edit, readout.source, completion)
        return ProtocolRecord(**vars(record), position_ids=readout.request.position_ids)
