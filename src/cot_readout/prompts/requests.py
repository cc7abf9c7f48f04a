"""Builds model requests for a forced answer or for free generation, and parses their completions.

Both constructors raise `Skip` if the prompt exceeds the model's context or the text contains a control token.
"""

import re
from typing import Self

from cot_readout.answers.classifier import AnswerClassifier
from cot_readout.answers.spans import Mention
from cot_readout.backends.constrained_retry import RetryableRequest
from cot_readout.backends.loop_detection import is_looping
from cot_readout.backends.segmented_generation import SegmentedRequest
from cot_readout.conditions.context import Edit
from cot_readout.data.items import Item
from cot_readout.generation import Completion, Sampling, Stop, TruncationCause
from cot_readout.prompts.builder import PromptBuilder
from cot_readout.prompts.prefill import PrefillBuilder, Prompt
from cot_readout.traces.outputs import find_closing_value, split_output

_MAX_BOXED_TOKENS = 48  # Inside `\boxed{`, a model may generate a formula even if the answer is a number.
_MAX_PREAMBLE_TOKENS = 16  # A reply to a follow-up turn starts with the delimiter or with a phrase.
_PLACEHOLDER_BRACKETS = re.compile(r"\A\s*<([^<>\n]+)>")  # A model may keep the brackets of "#### <number>".
_BASE_MODEL_STOP_TEXT = "\nQuestion:"  # A base model has no end-of-turn token, and continues with an invented problem.


class ForcedAnswerRequest:
    """A request that prefills an edited trace and a delimiter such as `####`, so the model must answer at once.

    Attributes:
        prompt: The prompt, which ends with the delimiter.
        trailing_mention: The last value in the edited trace, if any.
        request: The request for the backend.
    """

    def __init__(self, prefill_builder: PrefillBuilder, edit: Edit, planted: str | None = None) -> None:
        prompt_builder = prefill_builder.prompt_builder
        item = prefill_builder.traced.item_with_answer_kind
        self._model = prompt_builder.model
        self._kind = item.kind
        self.prompt = prompt = prefill_builder.build_readout_prompt(edit)
        max_new_tokens = item.kind.max_readout_tokens
        if (prompt.reply_delimiter or prompt.text + prompt.gap).endswith("{"):
            max_new_tokens = max(max_new_tokens, _MAX_BOXED_TOKENS)
        if prompt.reply_delimiter:
            max_new_tokens += _MAX_PREAMBLE_TOKENS
        prompt_builder.validate_prompt(prompt.ids, (edit.question or item.question) + edit.trace, max_new_tokens)

        self.trailing_mention = trailing = _find_trailing_mention(item, edit.trace)
        trailing_value = trailing.value if trailing else ""
        is_signed = item.gold.startswith("-") or trailing_value.startswith("-")
        target_values = (item.gold, prefill_builder.traced.answer, planted, edit.implied, trailing_value)
        if prompt.reply_delimiter:  # The reply starts a new turn, whose first token can't be forced to be a value.
            self.request = RetryableRequest(
                prompt.ids,
                max_new_tokens,
                Stop(self._model.stop_ids),
                has_answer=self._has_answer,
                fallback_constraint=None,
            )
            return
        self.request = RetryableRequest(
            prompt.ids,
            max_new_tokens,
            Stop(self._model.stop_ids, predicate=item.kind.is_complete),
            # The model usually repeats the trace's last value, so that value is the draft for speculative decoding.
            speculative_ids=self.encode_answer(trailing.text) if trailing else (),
            has_answer=self._has_answer,
            fallback_constraint=prompt_builder.build_answer_constraint(prompt.text, prompt.gap, item.kind, is_signed),
            classifier=AnswerClassifier(item.kind, frozenset(filter(None, target_values))),
        )

    def encode_answer(self, answer: str) -> tuple[int, ...]:
        """Return the token ids of `answer` as a continuation of the prompt."""
        return self._model.encode_continuation(self.prompt.text, self.prompt.gap + answer)

    def parse_answer(self, completion: Completion) -> str | None:
        """Return the model's answer: the first value, such as a number, in `completion`. None if it has no answer."""
        text = self._model.decode(completion.ids)
        delimiter = self.prompt.reply_delimiter
        if delimiter and not delimiter.endswith("{"):
            preamble, _, remainder = text.partition(delimiter)
            if remainder and not self._kind.find_mentions(preamble):  # As in "Sure!", but not in a new solution.
                text = _PLACEHOLDER_BRACKETS.sub(r" \1", remainder)
        return self._kind.parse_readout(text, completion.finished)

    def _has_answer(self, completion: Completion) -> bool:
        return bool(self.parse_answer(completion))


class FreeGenerationRequest:
    """The request for a whole trace, or for the rest of an edited trace, up to the model's answer line.

    The default token limit grows with `trace_token_count`, the length of the trace before it was edited.

    Attributes:
        prompt: The prompt, which ends with the prefilled `trace`.
        trailing_mention: The last value in the prefilled `trace`, if any.
        request: The request for the backend.
    """

    def __init__(
        self,
        prompt_builder: PromptBuilder,
        item: Item,
        prompt: Prompt,
        sampling: Sampling | None,
        trace: str = "",
        trace_token_count: int = 0,
    ) -> None:
        self._prompt_builder = prompt_builder
        self._item = item
        self.prompt = prompt
        self.trailing_mention = _find_trailing_mention(item, trace)
        question = "\n".join(item.variant.messages) if item.variant else item.question
        prompt_builder.validate_prompt(prompt.ids, question + trace, min_new_tokens=1)
        self._limits = limits = prompt_builder.get_token_limits(trace_token_count)
        max_new_tokens = prompt_builder.clamp_max_new_tokens(prompt.ids, limits.max_new_tokens)
        stop = Stop(prompt_builder.model.stop_ids, None if prompt_builder.is_chat else _BASE_MODEL_STOP_TEXT)
        self.request = SegmentedRequest(
            prompt.ids,
            max_new_tokens,
            stop,
            sampling=sampling,
            segment_length=limits.segment_length,
            decode=prompt_builder.model.decode,
        )

    @classmethod
    def from_item(cls, prompt_builder: PromptBuilder, item: Item) -> Self:
        """Return the request for the model to generate a whole reasoning trace for the problem `item`."""
        prompt = cls.build_initial_prompt(prompt_builder, item)
        variant_messages = item.variant.messages if item.variant else ()
        sampling = prompt_builder.build_sampling(item.question, item.id, item.draw, *variant_messages)
        return cls(prompt_builder, item, prompt, sampling)

    @staticmethod
    def build_initial_prompt(prompt_builder: PromptBuilder, item: Item) -> Prompt:
        """Return the prompt that asks the question of `item`, with nothing prefilled in the model's turn."""
        prefix = prompt_builder.build_prefix(item.variant or item.question, system=item.system)
        return Prompt(prefix, prompt_builder.model.encode(prefix), is_thinking=prompt_builder.ends_in_thinking(prefix))

    def decode_output(self, completion: Completion) -> str:
        """Decode the tokens of `completion` into the model's output text.

        If the prompt opened a thinking block, the start marker is prepended, so an unclosed block parses as truncated.
        """
        text = self._decode_completion(completion)
        return self._prompt_builder.model.markers.start + text if self.prompt.is_thinking else text

    def decode_full_turn(self, completion: Completion) -> str:
        """Return the model's whole turn: the prefilled trace, followed by the generated text."""
        prompt_builder = self._prompt_builder
        prefix = prompt_builder.build_prefix(self._item.variant or self._item.question, system=self._item.system)
        start_marker = prompt_builder.model.markers.start if prompt_builder.ends_in_thinking(prefix) else ""
        return start_marker + self.prompt.text.removeprefix(prefix) + self._decode_completion(completion)

    def parse_answer(self, completion: Completion) -> str | None:
        """Return the model's answer from its answer line, such as "#### 7", or else from its last sentence."""
        item = self._item
        text = self.decode_output(completion)
        output = split_output(text, item.kind, completion.finished, self._prompt_builder.delimiter, item.question)
        if output.status == "unmarked":
            return find_closing_value(output.trace, item.kind, item.question)
        return output.answer

    def get_truncation_cause(self, completion: Completion) -> TruncationCause:
        """Return why `completion`, which is known to end before its answer, is incomplete."""
        if completion.finished:
            return "open_thinking"
        if is_looping(self._decode_completion(completion)):
            return "loop"
        return "context" if self.request.max_new_tokens < self._limits.max_new_tokens else "token_limit"

    def _decode_completion(self, completion: Completion) -> str:
        text = self._prompt_builder.model.decode(completion.ids)
        return text if self._prompt_builder.is_chat else text.partition(_BASE_MODEL_STOP_TEXT)[0]


def _find_trailing_mention(item: Item, trace: str) -> Mention | None:
    mentions = item.kind.find_mentions(trace)
    return mentions[-1] if mentions else None
