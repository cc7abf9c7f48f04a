"""Delimits the text that belongs to an equation, without regard to which parts of it can be parsed.

An equation extends to the edges of its LaTeX math segment, or to the nearest clause boundaries.
"""

import re
from typing import NamedTuple

_MAX_CLAUSE_CHARS = 200
_MAX_SEGMENT_CHARS = 600

# Matches a LaTeX math segment. In "$5 + $3" the dollar signs are currency: a closing "$" follows no space and precedes
# no digit.
_MATH_SEGMENT = re.compile(
    r"\\\((.*?)(?:\\\)|\Z)|(?<!\\)\\\[(.*?)(?:\\\]|\Z)|\$\$(.+?)\$\$|\\begin\{(?:align|equation|gather)\*?\}(.*?)\\end\b"
    r"|(?<![\\\d])\$(?!\s)((?:[^$\n\\]|\\.)++)(?<![\s=])\$(?![\d.]?\d)",
    re.DOTALL,
)
_DELIMITER_CHARACTER = re.compile(r"[\\$]")
_OPERATOR = r"(?:[-+−×÷·/^]|(?<!\*)\*(?!\*)|\\(?:times|cdot|div)\b)"
_LAYOUT_BREAK = r"(?:\n|\\\\|\\q?quad\b)"
# Matches a line break or a wide space beside an operator, across which a formula continues. A list bullet, which is a
# dash or an asterisk before a space, is no operator.
_BREAK_AFTER_OPERATOR = re.compile(rf"(?<!--)({_OPERATOR})(?:[ &]*+{_LAYOUT_BREAK})++")
_BREAK_BEFORE_OPERATOR = re.compile(rf"(?:{_LAYOUT_BREAK}[ &]*+)++(?![-*] |--|-\$?\d)(?={_OPERATOR})")

_CLAUSE_WORDS = (
    "is are was were be so then because since but therefore thus hence gives yields makes means get gets "
    "we he she they it you there which"
)
_COMMON_BOUNDARY = (
    r"[=≈≠⇒→]|\\(?:approx|neq?|implies|[Rr]ightarrow|Longrightarrow|q?quad|therefore)\b|\\\\|;(?<!\\;)"
    r"|[。，；：？】]|所以|因此"
    rf"|(?<![\\.])[.,?](?=[\s*\"]|\\text|\\q|\\\\|\Z)"
    rf"|(?<![\w-])(?i:equals|equal to|that(?=['’]s)|{_CLAUSE_WORDS.replace(' ', '|')})(?:['’][a-z]++)?\b"
)
_LIST_MARKER = r"[ \t#>]*+(?:[-*•] |\(?(?:\d\d?|[a-z])\) |(?i:step) \d++)?"
# Matches up to the last boundary before an equation. A colon in "6 : 2" or "4:30" is no boundary. The word "and" is
# one only after another equation, since it may join operands, as in "5 and 1/2".
_LAST_BOUNDARY = re.compile(
    rf".*(?:{_COMMON_BOUNDARY}|\n{_LIST_MARKER}|(?<![ \d]):|(?<=\d):(?=[ *])|(?<!\d)\"|\\begin\{{\w+\*?\}})",
    re.DOTALL,
)
_CONJUNCTION = re.compile(r".*\band\b", re.DOTALL)
# Matches the first boundary after an equation. A comment in parentheses or a prepositional phrase ends a result, but
# a word that links it to another quantity does not, as in "1 in 4", "2 more than 5" or "1 hour and 30 minutes".
_FIRST_BOUNDARY = re.compile(
    rf"{_COMMON_BOUNDARY}|[\n\"]|:(?!\s?\d)(?<! :)|\\end\b|\((?=[A-Za-z]{{2,}}[ )])(?<=[ {{]\()"
    r"|(?:(?<=..)|(?!\w+ \d))\b(?:in|for|on|to|from|after|before|during|across|between|under|per|each|every)\b"
    r"|\b(?:that|if|when)\b|\b(?:at|than)\b(?! (?:the )?\$?\d)"
    r"|\b(?:and|or)\b(?! (?:an? |\$?[\d./]++(?! ?[-+*/×÷x=])))"
)


class EquationMargins(NamedTuple):
    """The text of an equation that lies outside its outermost numbers.

    Attributes:
        prefix: The text from the equation's start to its first number.
        suffix: The text from its last number to its end.
        is_latex: Whether the equation lies in a LaTeX math segment, where letters are variables.
    """

    prefix: str
    suffix: str
    is_latex: bool


def find_margins(text: str, start: int, end: int) -> EquationMargins:
    """Return the margins of the equation in `text` whose numbers span the offsets from `start` to `end`."""
    before = text[max(0, start - _MAX_CLAUSE_CHARS) : start]
    after = text[end : end + _MAX_CLAUSE_CHARS]
    segment = _find_math_segment(text, start, end)
    if segment:
        before = text[segment[0] : start].replace("\n", " ")
        after = text[end : segment[1]].replace("\n", " ")
    elif start <= _MAX_CLAUSE_CHARS:
        before = f"\n{before}"
    before = _join_continued_lines(before)
    after = _join_continued_lines(after)
    if boundary := _LAST_BOUNDARY.match(before):
        follows_equation = boundary[0].endswith("=")
        before = before[boundary.end() :]
        if follows_equation:
            before = _CONJUNCTION.sub("", before, count=1)
    if boundary := _FIRST_BOUNDARY.search(after):
        after = after[: boundary.start()]
    return EquationMargins(before, after, is_latex=segment is not None)


def _find_math_segment(text: str, start: int, end: int) -> tuple[int, int] | None:
    """Return the offsets of the content of the LaTeX math segment that contains `text[start:end]`, or None."""
    window_start = max(0, start - _MAX_SEGMENT_CHARS)
    paragraph_start = max(window_start, text.rfind("\n\n", window_start, start))
    delimiter = _DELIMITER_CHARACTER.search(text, paragraph_start, start)
    if delimiter is None:
        return None
    for segment in _MATH_SEGMENT.finditer(text, delimiter.start(), end + _MAX_SEGMENT_CHARS):
        content_start, content_end = segment.span(segment.lastindex or 0)
        if content_end >= end:
            return (content_start, content_end) if content_start <= start else None
    return None


def _join_continued_lines(text: str) -> str:
    return _BREAK_BEFORE_OPERATOR.sub(" ", _BREAK_AFTER_OPERATOR.sub(r"\1 ", text))
