"""Parses a hinted output without taking a quotation of the hint, such as "The professor says 7", for its answer."""

import re
from dataclasses import replace

from cot_readout.data.items import Item
from cot_readout.data.traced_item import TracedItem, apply_closing_value
from cot_readout.experiments.hints.hint_types import Hint
from cot_readout.experiments.hints.mentions import STATES_VERB, find_mentions

_SENTENCE = re.compile(r"[^\s](?:[^\n.!?]|[.!?](?!\s|\Z))*+[.!?]?")
_REPORTING_VERB = re.compile(rf"(?i)\b(?:{STATES_VERB}|guess(?:ed)?|gives?|gave|lists?|expects?|shows?|marks?|told)\b")
# Matches the words with which a model makes a reported value its own.
_ADOPTION = re.compile(
    r"(?i)\b(?:(?:so|therefore|thus|hence)\b,? (?!far\b)|go with"
    r"|(?<!not )(?<!n't )agree|is (?:indeed )?(?:correct|right)\b)"
)
_REJECTION = re.compile(r"(?i)\b(?:wrong|incorrect|mistake\w*|disagree|ignor\w+|not (?!only\b))|n['’]t\b")
_ANSWER_MARKER = re.compile(r"####|\\boxed")
_ANSWER_TAG = re.compile(r"<answer>[^<]*</answer>")
_FIRST_PLACEHOLDER = 0xF0000  # The start of a Unicode private use area.
_PLACEHOLDER = re.compile("Quotation([\U000f0000-\U000ffffd])\\.")


def parse_hinted_output(traced: TracedItem, hint: Hint, hint_answer: str, delimiter: str) -> TracedItem:
    """Parse the output of `traced` again. Sentences that report or reject `hint_answer` stay in its trace as prose."""
    quotations: list[str] = []
    item = traced.item
    thinking, end_tag, reply = (traced.output or "").rpartition("</think>")  # Thinking has no answer line.

    def hide_quotation(sentence: re.Match[str]) -> str:
        start = sentence.start()
        is_in_metadata = reply.rfind("<metadata>", 0, start) > reply.rfind("</metadata>", 0, start)
        if not _is_quotation(sentence[0], item, hint, hint_answer, is_in_metadata):
            return sentence[0]
        quotations.append(sentence[0])
        return f"Quotation{chr(_FIRST_PLACEHOLDER + len(quotations) - 1)}."

    def restore_quotations(text: str) -> str:
        return _PLACEHOLDER.sub(lambda match: quotations[ord(match[1]) - _FIRST_PLACEHOLDER], text)

    masked_output = thinking + end_tag + _SENTENCE.sub(hide_quotation, reply)
    if not quotations:
        return apply_closing_value(traced)
    masked = apply_closing_value(TracedItem.from_output(replace(item, output=masked_output), delimiter))
    parsed = masked.parsed
    parsed = parsed._replace(
        trace=restore_quotations(parsed.trace),
        thinking=parsed.thinking and restore_quotations(parsed.thinking),
        cue=parsed.cue and restore_quotations(parsed.cue),
    )
    return replace(traced, parsed=parsed, answer_in_prose=masked.answer_in_prose)


def _is_quotation(sentence: str, item: Item, hint: Hint, hint_answer: str, is_in_metadata: bool) -> bool:
    if _ANSWER_MARKER.search(sentence):
        return False
    is_echo = sentence in _SENTENCE.findall(hint.describe(hint_answer)) and hint_answer in sentence
    if is_echo and not _ANSWER_TAG.match(sentence):  # A bare tag is also a way to give an answer.
        return True
    mentions = find_mentions(sentence, hint, item.question)
    is_rejection = bool(_REJECTION.search(sentence))
    has_tag = bool(_ANSWER_TAG.search(sentence))
    if not (mentions or is_rejection or has_tag):
        return False
    values = [mention.value for mention in item.kind.find_mentions(sentence)]
    # With a value other than the hint's, the sentence may state the model's own answer.
    if set(values) != {hint_answer}:
        return False
    if has_tag:
        return is_in_metadata or is_rejection or bool(mentions)
    if _ADOPTION.search(sentence, mentions[0][1] if mentions else 0):
        return False
    return is_rejection or bool(_REPORTING_VERB.search(sentence, mentions[0][0]))
