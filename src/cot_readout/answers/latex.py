"""Lexical helpers for LaTeX and plain-text mathematics: braces, math delimiters and separators."""

import re
from collections.abc import Iterator

from cot_readout.answers.spans import Span

MAX_EXPRESSION_CHARS = 400

TEXT_COMMAND = r"\\(?:text(?:bf|it|rm|normal)?|mbox|math(?:rm|bf|it)|operatorname) ?"
SPACING_COMMAND = r"(?<!\\)\\[,;:! ]|~|\\(?:left|right|[bB]igg?[lr]?|displaystyle|q?quad)(?![a-zA-Z])"
FUNCTION_NAMES = "sqrt|pi|sin|cos|tan|cot|sec|csc|log|ln|exp"
# Matches a text command and its argument, which may contain the exponent of a unit: "\mathrm{m^{2}}".
_TEXT_COMMAND_CALL = re.compile(rf"({TEXT_COMMAND}\{{)((?:\^\{{-?\d\}}|[^{{}}])*+)\}}")
# Matches math mode, which may be unclosed at the end of the text: $$...$$, \[...\], \(...\), an environment or $...$.
_MATH_MODE = re.compile(
    r"(?<!\\)(?:\$\$(.{1,2000}?)(?:\$\$|\Z)|\\\[(.{1,2000}?)(?:\\\]|\Z)|\\\((.{1,2000}?)(?:\\\)|\Z)"
    r"|\\begin\{(?:align|equation|eqnarray|gather)\*?\}(.{1,2000}?)(?:\\end\{[aeg]|\Z)"
    # The lookahead excludes dollar signs that mark prices, as in "$5 and $7".
    r"|\$(?![\d,.]++(?:\s+[A-Za-z]{2}|\s*\Z)|\d[^$\\]*+(?:\$\d|\Z))((?:[^$\\]|\\.){1,2000}+)(?:\$|\Z))",
    re.DOTALL,
)
# Matches one or more words, of which the first has at least two letters: "east", "north-west".
_WORDS = re.compile(r"[^\W\d_]{2,}[^\W\d_]*(?:[-'’ ]+[^\W\d_]+)*")

# Matches a word of prose or a Chinese character, but not a function name or a LaTeX command.
_PROSE_WORD = re.compile(
    r"(?<![\\A-Za-z{])(?!(?:sqrt|sin|cos|tan|cot|log|and)\b)[^\W\d_]{3,}|\b(?:is|of|to)\b|[\u4e00-\u9fff]"
)


def find_closing_brace(text: str, start: int) -> int | None:
    """Return the offset of the `}` that closes the `{` open at offset `start`, or None if it is missing or too far."""
    depth = 1
    for token in re.finditer(r"\\.|[{}]", text[start : start + 5 * MAX_EXPRESSION_CHARS]):
        if token[0] == "{":
            depth += 1
        elif token[0] == "}":
            depth -= 1
            if depth == 0:
                return start + token.start()
    return None


def find_math_spans(text: str) -> Iterator[Span]:
    """Yield the content of each math-mode region of `text`, without delimiters such as `$`."""
    for match in _MATH_MODE.finditer(text):
        content_group = match.lastindex or 0
        yield Span(*match.span(content_group), match[content_group])


def unwrap_text_commands(text: str) -> str:
    r"""Replace each command such as `\text{cm}` with its argument, padded with spaces to preserve offsets."""
    return _TEXT_COMMAND_CALL.sub(lambda match: f"{' ' * len(match[1])}{match[2]} ", text)


def split_top_level(value: str, separator: str) -> list[str]:
    """Split `value` at each `separator` that is outside all brackets, and strip the parts."""
    parts = []
    depth = 0
    start = 0
    for match in re.finditer(rf"{re.escape(separator)}(?!(?<=[a-z])[a-z])|[(\[{{]|[)\]}}]", value):
        if match[0] != separator:
            depth += 1 if match[0] in "([{" else -1
        elif depth == 0:
            parts.append(value[start : match.start()].strip())
            start = match.end()
    return [*parts, value[start:].strip()]


def is_number(value: str) -> bool:
    """Return whether `value` is a number in canonical form, such as `-3`, `1250.5` or `1/3`, but not `1/0`."""
    return value.isdecimal() or bool(re.fullmatch(r"-?\d+(?:\.\d+|/(?!0+\Z)\d+)?", value))


def is_sentence(text: str) -> bool:
    """Return whether `text` is prose, not a bare answer: it has no `=`, and a word before or between its numbers."""
    unwrapped = unwrap_text_commands(text)
    first_digit = re.search(r"\d", unwrapped)
    if not first_digit or "=" in text:
        return False
    if _PROSE_WORD.search(strip_commands(unwrapped[: first_digit.start()])):
        return True
    return bool(re.search(r"\d.*[a-z]{3} .*(?<![\^{])(?<![\^{]-)\d", strip_commands(unwrapped)))


def strip_commands(text: str) -> str:
    """Replace each LaTeX command, function name and "and" in `text` with a space."""
    return re.sub(rf"\\(?:begin|end)\{{\w+\}}|\\[a-zA-Z]+|(?<![A-Za-z])(?:and|{FUNCTION_NAMES})(?![A-Za-z])", " ", text)


def is_words(value: str) -> bool:
    """Return whether `value` consists only of words, such as `east`. A single letter does not count."""
    return bool(_WORDS.fullmatch(value))
