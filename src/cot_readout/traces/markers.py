"""Finds the answer markers of a text: `####`, `\\boxed{`, "Answer:", "The answer is" and their translations."""

import re
from collections.abc import Iterator
from functools import cache

# In the regexes for answer phrases such as "the answer is", "_" is a placeholder for a space or a no-break space.
_OPTION_PHRASE = "(?:correct|best|right|final)_(?:option|choice)"
_NON_ENGLISH_PHRASE = (
    r"antwort_(?:lautet|ist)\b|réponse_(?:(?:finale|correcte)_)?est\b|respuesta_(?:(?:final|correcta)_)?es\b"
    r"|resposta_(?:(?:final|correta)_)?é\b|jibu_(?:(?:la_mwisho|sahihi)_)?ni\b|jawaban(?:nya)?_adalah\b"
)
# The word for "answer" in German, French, Spanish, Swahili, Portuguese, Indonesian, Italian and Russian.
_NON_ENGLISH_LABEL = (
    r"\b(?i:(?:end)?antwort|réponse|respuesta|jibu|resposta|jawaban|risposta|ответ)"
    r"(?i: (?:finale?|correcta|la mwisho|akhir))?[*]*+[ \xa0\u202f]?:"
)
# The labels of Chinese, Japanese, Bengali, Telugu, Thai and Korean, whose scripts have no word boundary for `\b`.
_NON_LATIN_LABEL = r"(?:答案|答え?|[解回]答|উত্তর|సమాధానం|జవాబు|คำตอบ(?:สุดท้าย)?|정답)[*]*+ ?[:：]|উত্তরঃ"
# "The answer is" in those languages and in Russian, and the Chinese phrases that select an option, such as "故选".
_NON_LATIN_PHRASE = (
    r"答案(?:应该?|就)?[是为為]|【答案】|正确的?选项[是为]|(?:故|所以|因此|应该?|答案|本题)[，,]?选择?(?=[\s:：*$(（]*+[A-J\\])"
    r"|(?:答え|正解)は、?|উত্তর(?:টি)? (?:হলো?|হচ্ছে|হবে)|(?:উত্তর|సమాధానం|జవాబు)(?= [*$]*+-?\d)|คำตอบ(?:สุดท้าย)? ?คือ|정답은"
    r"|[Оо]твет(?: [—–-](?= )| равен|(?= [*$]*+\d))"
)
_ANSWER_PHRASE = (
    r"(?:final_)?answer(?:_to_(?:the|this|your)_(?:question|problem))?(?:_choice|_option)?_(?:is|(?:would|will|must)_be)\b"
    r"|(?:correct_)?answer(?=_\(?(?-i:[A-J])\)?\.?$)"
    rf"|{_OPTION_PHRASE}(?:_is\b|[*]*+_?:)|(?:final|correct)_answer\b[*}}]*+(?:_?:|[ \t]*+$)|{_NON_ENGLISH_PHRASE}"
).replace("_", "[ \xa0\u202f]")
# Matches an answer marker. The named groups are the marker types: "hashes" (####), "box" (\boxed{), "tag" (<answer>),
# "label" (A:) and "word" (Answer:). A phrase such as "The answer is" has no group.
_MARKER = re.compile(
    r"(?P<hashes>(?<!#)####(?!#))|(?P<box>\\(?:boxed|fbox)\s?\{|\\boxed(?: ?(?=[-\d]|\\[a-z])| (?=[A-Z]\b)))"
    r"|(?P<tag>(?i:<(?:final_)?answer>))"
    r"|(?P<label>^[ \t*]*+A[*]*+:)"
    r"|(?P<word>(?:^[ \t*#]*+|(?<=[.!] )\**+|(?<=\{) ?)(?i:answer|ans)[*}]*+ ?(?:[:=]|[-.]? ?(?=\(?[A-J]\)?\.?$)"
    rf"|(?<=r)$)|(?=[AEJRaejrОо]){_NON_ENGLISH_LABEL}|(?=[^\0-~])(?:{_NON_LATIN_LABEL}))"
    rf"|(?=[ABCFJRabcfjr])(?i:\b(?:{_ANSWER_PHRASE}))|(?=[^\0-~])(?:{_NON_LATIN_PHRASE})",
    re.MULTILINE,
)
# Every marker has a letter that is not ASCII or, in lower case, one of these substrings.
_MARKER_FRAGMENTS = (
    "ans",
    "a:",
    "*:",
    "####",
    "box",
    "option",
    "choice",
    "antwort",
    "sposta",
    "spuesta",
    "jibu",
    "jawab",
)
_NON_ASCII_LETTER = re.compile(r"[^\W\0-~]")


def has_answer_marker(text: str) -> bool:
    """Return whether `text` contains an answer marker, such as `####` or "The answer is"."""
    return bool(_MARKER.search(text))


@cache
def _compile_marker_pattern(delimiter: str) -> re.Pattern[str]:
    """Return the answer-marker pattern, extended to treat a custom `delimiter` like `####`."""
    if _MARKER.search(delimiter):
        return _MARKER
    return re.compile(_MARKER.pattern.replace("<hashes>", f"<hashes>{re.escape(delimiter)}|"), _MARKER.flags)


def iter_markers(reply: str, delimiter: str, start: int, end: int) -> Iterator[re.Match[str]]:
    """Yield the answer markers in `reply[start:end]`, including `delimiter`, in order."""
    text = reply[start:end]
    if delimiter in text or _can_have_marker(text):
        yield from _compile_marker_pattern(delimiter).finditer(reply, start, end)


def _can_have_marker(text: str) -> bool:
    """Return False only if `_MARKER` has no match in `text`. This is much faster than a search."""
    if not text.isascii() and _NON_ASCII_LETTER.search(text):
        return True
    return any(map(text.lower().__contains__, _MARKER_FRAGMENTS))


def iter_markers_reversed(reply: str, delimiter: str, start: int = 0) -> Iterator[re.Match[str]]:
    """Yield the answer markers of `reply[start:]`, including `delimiter`, from the last, which is usually final."""
    content_end = len(reply.rstrip())
    window_end = len(reply)
    window_size = 1
    while window_end > start:
        window_start = max(start, reply.rfind("\n", 0, max(0, min(window_end, content_end) - window_size)) + 1)
        yield from reversed(list(iter_markers(reply, delimiter, window_start, window_end)))
        window_end = window_start
        window_size = 8 * window_size + 100
