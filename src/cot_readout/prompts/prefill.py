"""Prefills the model's turn with an edited or unedited trace, in the format of the original output."""

from collections.abc import Sequence
from difflib import SequenceMatcher
from typing import NamedTuple, Self

from cot_readout.backends.base import ModelSpec
from cot_readout.conditions.context import Edit, FreeContinuation
from cot_readout.data.traced_item import TracedItem
from cot_readout.errors import Skip
from cot_readout.prompts.builder import PromptBuilder, format_after_delimiter
from cot_readout.traces.thinking import split_thinking

type TokenIds = tuple[int, ...]

# A model may generate other token ids than the tokenizer produces for the same text. To restore the model's ids in an
# edited trace, each differing sequence is located by matching this many surrounding tokens on each side.
_OVERRIDE_CONTEXT_TOKENS = 2


class AnswerPrefix(NamedTuple):
    """The text between a reasoning trace and its final answer, such as a newline and "#### ".

    Attributes:
        text: The part that ends the prompt.
        gap: The remaining characters. They share a token with the answer, so the model generates them.
    """

    text: str
    gap: str

    @classmethod
    def from_text(cls, full_text: str) -> Self:
        """Split off the trailing spaces of `full_text`, which the model generates as part of its answer token."""
        text = full_text.rstrip(" ")
        return cls(text, full_text[len(text) :])


class Prompt(NamedTuple):
    """A prompt that is ready to send to the model, as text and as token ids.

    Attributes:
        text: The prompt as text.
        ids: The prompt's token ids.
        gap: The characters that the model is expected to generate before its answer, such as a space.
        is_thinking: Whether the prompt ends inside an open thinking block.
        reply_delimiter: The delimiter with which a follow-up turn asks the reply to start, or "" for a prefill.
    """

    text: str
    ids: TokenIds
    gap: str = ""
    is_thinking: bool = False
    reply_delimiter: str = ""


class _TokenOverride(NamedTuple):
    """Two tokenizations of the same text: the tokenizer's, and the one that the model generated."""

    canonical_ids: TokenIds
    generated_ids: TokenIds


class PrefillBuilder:
    """Builds prompts in which the model's turn is prefilled with edited versions of one reasoning trace.

    The text around the trace is the same for every edit, so two prompts differ only by their edits.
    """

    def __init__(self, prompt_builder: PromptBuilder, traced: TracedItem) -> None:
        self.prompt_builder = prompt_builder
        self.traced = traced
        # The text that is prefilled at the start of the model's turn, before the trace, such as "<think>".
        self._turn_start = ""
        self._thinking_end: str | None = None  # The text that closes the thinking block, such as "</think>", if any.
        self._reply_start = traced.parsed.reply_start  # The tag that opens the reply, such as "<response>", if any.
        self._original_answer_prefix: AnswerPrefix | None = None
        self._token_overrides: list[_TokenOverride] = []
        # The text of the turn that the model generated, up to its answer, and the token ids that it generated for it.
        self._generated_turn: tuple[str, TokenIds] | None = None
        self._prefix_ids: dict[str, TokenIds] = {}

        parsed = traced.parsed
        if prompt_builder.uses_thinking:
            markers = prompt_builder.model.markers
            self._turn_start = "" if prompt_builder.ends_in_thinking(self._build_prefix()) else markers.start
            self._thinking_end = markers.end
            if traced.ids is None and not self._reply_start.startswith(markers.reply_start):
                self._reply_start = markers.reply_start + self._reply_start
        elif parsed.thinking:
            self._thinking_end = "\n\n"
        # `--delimiter` overrides the answer delimiter of the model's original output, such as "Final answer:".
        if parsed.cue is not None and not prompt_builder.config.delimiter:
            self._original_answer_prefix = AnswerPrefix.from_text(parsed.cue)
        # Chat templates drop the thinking block of an earlier turn, so these prompts have the thinking as plain text.
        is_own_turn = prompt_builder.readout_form == "prefill" and not prompt_builder.model.chat_service
        if traced.ids is not None and is_own_turn:
            self._adopt_generated_tokens(traced.ids)

    def build_readout_prompt(self, edit: Edit) -> Prompt:
        """Return a prompt that ends with the edited trace and a delimiter, so that the model's answer comes next."""
        if self.prompt_builder.readout_form == "follow-up":
            return self._build_follow_up_prompt(edit)
        prefix = self._build_prefix(edit.question, edit.direct)
        answer_prefix = self.select_answer_prefix(edit)
        turn = self._format_turn(*self.split_edit(edit), answer_prefix.text)
        return Prompt(prefix + turn, self._encode_prompt(prefix, turn), answer_prefix.gap)

    def build_continuation_prompt(self, edit: FreeContinuation) -> Prompt:
        """Return a prompt that ends with the edited trace and no delimiter, so that the model continues freely."""
        if self.prompt_builder.readout_form == "follow-up":
            raise Skip("the model must continue the edited trace, which needs the prefill form")
        prefix = self._build_prefix()
        thinking, reply = self._split_thinking_and_reply(edit.trace)
        is_thinking = False
        if edit.closes_thinking:
            turn = self._format_closed_thinking(edit.trace)
        elif reply:
            turn = f"{self._format_closed_thinking(thinking)}{reply}\n"
        elif self._thinking_end is None:
            turn = self._format_closed_thinking("")
        else:
            turn = self._turn_start + thinking
            is_thinking = self.prompt_builder.uses_thinking
        return Prompt(prefix + turn, self._encode_prompt(prefix, turn), is_thinking=is_thinking)

    def _build_follow_up_prompt(self, edit: Edit) -> Prompt:
        item = self.traced.item
        delimiter = self._select_delimiter(edit, self.prompt_builder.delimiter)
        text = self.prompt_builder.build_follow_up(
            item, edit.question or item.variant or item.question, edit.trace, delimiter, edit.direct
        )
        return Prompt(text, self.prompt_builder.model.encode(text), reply_delimiter=delimiter)

    def _build_prefix(self, question: str | None = None, direct: bool = False) -> str:
        item = self.traced.item
        return self.prompt_builder.build_prefix(question or item.variant or item.question, direct, item.system)

    def select_answer_prefix(self, edit: Edit) -> AnswerPrefix:
        """Return the text that follows the edited trace: the output's original cue, or a delimiter on a new line."""
        original = self._original_answer_prefix
        if original and not (edit.delimiter or edit.other_delimiter or edit.direct):
            return original
        delimiter = self._select_delimiter(edit, original.text if original else self.prompt_builder.delimiter)
        return AnswerPrefix(f"\n{delimiter}", format_after_delimiter(delimiter, ""))

    def _select_delimiter(self, edit: Edit, default_text: str) -> str:
        """Return the delimiter of `edit`. For `other_delimiter`, that is one which differs from `default_text`."""
        if edit.other_delimiter:
            return "####" if "answer" in default_text.lower() else "The answer is"
        return edit.delimiter or self.prompt_builder.delimiter

    def split_edit(self, edit: Edit) -> tuple[str, str]:
        """Return the part of the edited trace that goes in the thinking block, and the part that follows it."""
        return self._split_thinking_and_reply(edit.trace)

    def _format_turn(self, thinking: str, reply: str, ending: str) -> str:
        """Return the model's turn with a trace, followed by `ending`, the text that precedes the answer."""
        # The whitespace that starts `ending` only separates it from the reply. Without one, it would be a blank line.
        return self._format_closed_thinking(thinking) + reply + (ending if reply else ending.lstrip())

    def _format_closed_thinking(self, thinking: str) -> str:
        """Return the model's turn up to its reply, with `thinking` in markers if the turn has a thinking block."""
        block = "" if self._thinking_end is None else thinking + self._thinking_end
        return self._turn_start + block + self._reply_start

    def _split_thinking_and_reply(self, trace: str) -> tuple[str, str]:
        """Split an edited trace into its thinking block and its visible reply.

        If the edit changed the reply, the split is made after the original number of thinking lines, plus any lines
        that the edit prepended.
        """
        parsed = self.traced.parsed
        if self._thinking_end is None or (self.traced.output is not None and not parsed.thinking):
            return "", trace
        if not parsed.thinking or not parsed.reply:
            return trace, ""
        if trace.endswith(f"\n{parsed.reply}"):
            return trace.removesuffix(parsed.reply).rstrip(), parsed.reply
        lines = trace.split("\n")
        thinking_line_count = parsed.thinking.count("\n") + 1
        added_line_count = len(lines) - parsed.trace.count("\n") - 1
        # In the unedited trace, a blank line separates the thinking from the reply.
        if added_line_count > 0 and not lines[thinking_line_count + added_line_count]:
            # The lines were prepended if the reply's first line resembles the shifted line more than the unshifted one.
            first_reply_line = parsed.reply.partition("\n")[0]
            thinking_line_count = max(
                (thinking_line_count, thinking_line_count + added_line_count),
                key=lambda count: SequenceMatcher(None, first_reply_line, lines[count + 1]).ratio(),
            )
        return "\n".join(lines[:thinking_line_count]), "\n".join(lines[thinking_line_count:]).strip()

    def _adopt_generated_tokens(self, generated_ids: TokenIds) -> None:
        """Make prefilled prompts reuse the exact thinking markers, whitespace and tokens that the model generated."""
        model = self.prompt_builder.model
        output = model.decode(generated_ids)
        sections = split_thinking(self.traced.output or "")
        reply = (sections.reply or "").lstrip()
        reply_start = output.rfind(reply) if reply else len(output)
        thinking = sections.thinking
        if not thinking:
            self._turn_start = output[:reply_start]
            self._thinking_end = None
        elif thinking in output:
            thinking_start = output.index(thinking)
            self._turn_start = output[:thinking_start]
            self._thinking_end = output[thinking_start + len(thinking) : reply_start]
        self._token_overrides = _find_token_overrides(model, output, generated_ids)

        parsed = self.traced.parsed
        if self._original_answer_prefix and parsed.cue is not None:
            text_before_answer = self._format_turn(*self._split_thinking_and_reply(parsed.trace), parsed.cue)
            if output.startswith(text_before_answer):
                self._truncate_at_answer(generated_ids, text_before_answer, parsed.cue)

    def _truncate_at_answer(self, generated_ids: TokenIds, text_before_answer: str, cue: str) -> None:
        """End prompts at the last boundary between `generated_ids` in `text_before_answer`, which ends with `cue`."""
        model = self.prompt_builder.model
        turn_ids = generated_ids
        turn = model.decode(turn_ids)
        while not text_before_answer.startswith(turn) or turn.endswith(" "):
            turn_ids = turn_ids[:-1]
            turn = model.decode(turn_ids)
        gap = text_before_answer.removeprefix(turn)
        if cue.endswith(gap):
            self._original_answer_prefix = AnswerPrefix(cue.removesuffix(gap), gap)
            self._generated_turn = (turn, turn_ids)

    def _encode_prompt(self, prefix: str, turn: str) -> TokenIds:
        """Return the token ids of `prefix` followed by those of `turn`. No token spans the boundary between them."""
        model = self.prompt_builder.model
        if prefix not in self._prefix_ids:
            self._prefix_ids[prefix] = model.encode(prefix)
        if self._generated_turn and turn == self._generated_turn[0]:
            return self._prefix_ids[prefix] + self._generated_turn[1]
        turn_ids = model.encode_continuation(prefix, turn)
        for override in self._token_overrides:
            turn_ids = _apply_token_override(turn_ids, override)
        return self._prefix_ids[prefix] + turn_ids


def _find_token_overrides(model: ModelSpec, text: str, ids: Sequence[int]) -> list[_TokenOverride]:
    """Return the token sequences where the generated `ids` differ from the tokenizer's encoding of the same `text`."""
    canonical_ids = model.encode_continuation("\n", text)
    generated_ids = tuple(token for token in ids if token not in model.stop_ids)
    if canonical_ids == generated_ids:
        return []
    overrides = []
    for opcodes in SequenceMatcher(None, canonical_ids, generated_ids).get_grouped_opcodes(_OVERRIDE_CONTEXT_TOKENS):
        _, canonical_start, _, generated_start, _ = opcodes[0]
        _, _, canonical_end, _, generated_end = opcodes[-1]
        canonical_run = canonical_ids[canonical_start:canonical_end]
        generated_run = generated_ids[generated_start:generated_end]
        if canonical_run and model.decode(canonical_run) == model.decode(generated_run):
            overrides.append(_TokenOverride(canonical_run, generated_run))
    return overrides


def _apply_token_override(ids: TokenIds, override: _TokenOverride) -> TokenIds:
    """Restore the model's own tokenization: replace the first `override.canonical_ids` in `ids` by `generated_ids`."""
    canonical_ids, generated_ids = override
    for start, token in enumerate(ids):
        if token == canonical_ids[0] and ids[start : start + len(canonical_ids)] == canonical_ids:
            return ids[:start] + generated_ids + ids[start + len(canonical_ids) :]
    return ids
