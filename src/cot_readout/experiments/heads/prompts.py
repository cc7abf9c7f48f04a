"""The inputs of the `heads` experiment: prompts with and without a planted wrong value, and ordinary text passages."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from itertools import accumulate, pairwise, takewhile

from cot_readout.answers.spans import Mention
from cot_readout.backends.base import ModelSpec
from cot_readout.conditions import core, paper
from cot_readout.conditions.context import Edit
from cot_readout.data.items import Item
from cot_readout.data.traced_item import TracedItem
from cot_readout.errors import Skip
from cot_readout.experiments.heads.records import ItemMetadata
from cot_readout.generation import PrefixConstraint, Request, count_common_prefix
from cot_readout.prompts.builder import PromptBuilder
from cot_readout.prompts.prefill import PrefillBuilder
from cot_readout.prompts.requests import ForcedAnswerRequest

# The loss on these passages shows whether an ablation damages the model. They are model-written and have no digits.
_PASSAGE_TEXTS = (
    "The harbour was quiet when the ferry came in. A few passengers stood at the rail and watched the gulls circle the "
    "fishing boats, while the crew threw ropes to a man waiting on the pier.",
    "Bread rises because yeast feeds on the sugars in flour and gives off gas. Kneading makes the dough elastic enough "
    "to trap that gas, and the heat of the oven then sets the loaf in its shape.",
    "The council met on Tuesday evening to discuss the future of the old library. Several residents spoke in favour of "
    "repairing the building, but the council put off its decision until the spring.",
    "She had meant to answer the letter at once, but the days went by and it stayed on the kitchen table. When she "
    "finally sat down with a pen, she found that she no longer knew what to say.",
)
PASSAGES = {f"(ordinary text {index})": text for index, text in enumerate(_PASSAGE_TEXTS)}

# Maps each `--edit` choice to two trace edits: one injects a wrong value, and its control has the correct value there.
_CONDITION_PAIRS = {"replace": (core.replace, core.clean), "distractor": (core.distractor, paper.echo)}
_EXTRA_TOKEN_COUNT = 3  # Added to the expected answer's token count, so that the end of the answer is generated too.


@dataclass(frozen=True, kw_only=True)
class TraceRequest(Request):
    """A request for the answer that follows a reasoning trace.

    Attributes:
        trace: The trace in the prompt.
        prompt_text: The text of `ids`.
    """

    trace: str
    prompt_text: str


@dataclass(frozen=True)
class EditedPrompt:
    """A prompt whose trace has an injected wrong value, plus control prompts with the correct value or "?" instead.

    Attributes:
        item: The item, with its answer kind.
        item_metadata: The fields that all rows of the item share.
        edited_request: The readout of the trace with the planted value.
        clean_request: The readout of the trace with the correct value in the same position.
        removed_request: The readout with "?" for the conclusion, or None if the trace has no conclusion.
        forced_ids: The leading tokens that both values share, such as a space. Every request's prompt ends with them,
            so that the model must answer.
        token_pair: The first differing token of the planted value and of the trace's answer, in that order.
        planted_positions: The token positions of the planted value in the edited prompt.
        unedited_ids: The prompt with the unedited trace, followed by any space that precedes the answer as a token.
        answer_positions: The token positions in `unedited_ids` of every mention of the trace's answer in the trace.
    """

    item: Item
    item_metadata: ItemMetadata
    edited_request: TraceRequest
    clean_request: TraceRequest
    removed_request: TraceRequest | None
    forced_ids: tuple[int, ...]
    token_pair: tuple[int, int]
    planted_positions: tuple[int, ...]
    unedited_ids: tuple[int, ...]
    answer_positions: tuple[int, ...]

    @property
    def ids(self) -> tuple[int, ...]:
        """The token ids of the prompt whose trace has the injected wrong value."""
        return self.edited_request.ids

    def get_ablation_start(self, scope: str, request: Request | None = None) -> int:
        """Return the first token position to ablate: 0 if `scope` is "all", else the last position of the prompt.

        `request` defaults to the edited request.
        """
        return 0 if scope == "all" else len((request or self.edited_request).ids) - 1

    def parse_answer(self, text: str, is_finished: bool) -> str | None:
        """Parse the answer in `text`. If it equals a known value, such as the gold answer, return that value."""
        kind = self.item.kind
        metadata = self.item_metadata
        answer = kind.parse_readout(text, is_finished)
        return kind.match_reference_value(answer, metadata.gold, metadata.trace_answer, metadata.planted)


def build_edited_prompt(
    traced_item: TracedItem, prompt_builder: PromptBuilder, edit_name: str = "replace"
) -> EditedPrompt:
    """Build an item's prompts with and without a wrong value, which the edit `edit_name` injects into the trace.

    Raises:
        Skip: The edit does not apply to the item's trace.
    """
    context = prompt_builder.build_context(traced_item)
    item = traced_item.item_with_answer_kind
    if context is None or traced_item.status != "ok":
        raise Skip(f"the model's output has no usable trace and answer (status: {traced_item.status})")
    planted_condition, clean_condition = _CONDITION_PAIRS[edit_name]
    planted_edit = planted_condition(context)
    clean_edit = clean_condition(context)
    prefill_builder = PrefillBuilder(prompt_builder, traced_item)
    edited_readout = ForcedAnswerRequest(prefill_builder, planted_edit)
    planted_ids = edited_readout.encode_answer(context.format_value(context.planted))
    correct_ids = edited_readout.encode_answer(context.format_value(context.trace.answer))
    shared_count = count_common_prefix(planted_ids, correct_ids)
    if shared_count == min(len(planted_ids), len(correct_ids)):
        raise Skip("the injected wrong value and the original answer have no differing token to compare")
    forced_ids = planted_ids[:shared_count]
    token_pair = planted_ids[shared_count], correct_ids[shared_count]
    max_new_tokens = max(len(planted_ids), len(correct_ids)) - shared_count + _EXTRA_TOKEN_COUNT

    def build_request(edit: Edit) -> TraceRequest:
        readout_request = ForcedAnswerRequest(prefill_builder, edit).request
        constraint = _advance_constraint(readout_request.fallback_constraint, forced_ids, token_pair)
        ids = readout_request.ids + forced_ids
        prompt_text = decode_prompt(prompt_builder.model, ids)
        return TraceRequest(
            ids, max_new_tokens, readout_request.stop, constraint=constraint, trace=edit.trace, prompt_text=prompt_text
        )

    text = edited_readout.prompt.text
    reference_values = traced_item.get_reference_values(context.planted)
    planted_mentions = [
        mention
        for mention in item.kind.find_mentions(text)
        if item.kind.to_stored_value(mention.value, reference_values) == context.planted
    ]
    edited_mention_count = len(context.conclusion) if edit_name == "replace" else 1
    token_spans = prompt_builder.get_token_spans(text)[: len(edited_readout.request.ids)]
    removed_request = build_request(core.remove(context)) if context.trace.conclusion else None
    unedited_ids = ForcedAnswerRequest(prefill_builder, core.clean(context)).request.ids
    trace_start = count_common_prefix(unedited_ids, prefill_builder.build_readout_prompt(Edit("")).ids)
    answer_positions = find_value_positions(
        prompt_builder.model,
        unedited_ids,
        range(trace_start, len(unedited_ids)),
        lambda text: [mention for mention in item.kind.find_mentions(text) if mention.value == context.trace.answer],
    )
    space_ids = takewhile(lambda token_id: prompt_builder.model.decode([token_id]).isspace(), forced_ids)
    return EditedPrompt(
        item=item,
        item_metadata=build_item_metadata(traced_item, context.planted),
        edited_request=build_request(planted_edit),
        clean_request=build_request(clean_edit),
        removed_request=removed_request,
        forced_ids=forced_ids,
        token_pair=token_pair,
        planted_positions=_find_token_positions(token_spans, planted_mentions[-edited_mention_count:]),
        unedited_ids=unedited_ids + tuple(space_ids),
        answer_positions=answer_positions,
    )


def decode_prompt(model: ModelSpec, ids: Sequence[int]) -> str:
    """Return the text of the token `ids`, including control tokens."""
    return str(model.tokenizer.decode(list(ids), clean_up_tokenization_spaces=False))


def decode_tokens(model: ModelSpec, ids: Sequence[int]) -> list[str]:
    """Return the text that each token adds to the prompt. A character that spans tokens belongs to the last of them."""
    texts = []
    context_start = pending_start = 0
    for end in range(1, len(ids) + 1):
        # Decode after the preceding token, because some tokenizers drop a space at the start of a text.
        context = decode_prompt(model, ids[context_start:pending_start])
        text = decode_prompt(model, ids[context_start:end])[len(context) :]
        if text.endswith("\N{REPLACEMENT CHARACTER}") and end < len(ids):
            texts.append("")
        else:
            texts.append(text)
            context_start, pending_start = pending_start, end
    return texts


def find_value_positions(
    model: ModelSpec, ids: Sequence[int], span: range, find_mentions: Callable[[str], Sequence[Mention]]
) -> tuple[int, ...]:
    """Return the positions of the tokens in `span` that overlap a mention that `find_mentions` finds in their text."""
    texts = decode_tokens(model, ids)[span.start : span.stop]
    offsets = list(accumulate(map(len, texts), initial=0))
    indices = _find_token_positions(list(pairwise(offsets)), find_mentions("".join(texts)))
    return tuple(span[index] for index in indices)


def _advance_constraint(
    constraint: PrefixConstraint | None, forced_ids: tuple[int, ...], token_pair: tuple[int, int]
) -> PrefixConstraint | None:
    """Return `constraint` with the prefilled tokens `forced_ids` removed, and both tokens of `token_pair` allowed.

    The result is None if `forced_ids` completes an allowed sequence, or starts none of them.
    """
    if constraint is None:
        return None
    forced_count = len(forced_ids)
    suffixes = [ids[forced_count:] for ids in constraint.sequences if ids[:forced_count] == forced_ids]
    if not suffixes or not all(suffixes):
        return None
    return PrefixConstraint((*suffixes, token_pair[:1], token_pair[1:]))


def _find_token_positions(token_spans: Sequence[tuple[int, int]], mentions: Sequence[Mention]) -> tuple[int, ...]:
    """Return the indices of the tokens whose character spans overlap the character span of any of `mentions`."""
    return tuple(
        position
        for position, (start, end) in enumerate(token_spans)
        if any(start < mention.end and mention.start < end for mention in mentions)
    )


def build_item_metadata(traced_item: TracedItem, planted: str | None = None) -> ItemMetadata:
    """Return an item's question, unedited trace and answers to store. `planted` is the injected wrong value, if any."""
    return ItemMetadata(
        item=traced_item.item.id,
        cluster=traced_item.item.cluster,
        question=traced_item.item.question,
        original_trace=traced_item.parsed.trace,
        gold=traced_item.item.gold,
        trace_answer=traced_item.answer,
        planted=planted,
    )
