"""Finds where each mathematical expression of a text starts and ends, without evaluating it."""

import re
from collections.abc import Iterator

from cot_readout.answers.latex import (
    FUNCTION_NAMES,
    MAX_EXPRESSION_CHARS,
    SPACING_COMMAND,
    TEXT_COMMAND,
    find_closing_brace,
    find_math_spans,
)
from cot_readout.answers.spans import Span

# Matches one token of a math expression. The regex group name is the token type: an "atom" is a number, a matrix or a
# symbol such as π, and a "stop" is a relation or a delimiter that ends an expression.
_TOKEN = re.compile(
    rf"""(?P<atom>\\begin\{{[pb]matrix\}}.{{1,400}}?\\end\{{[pb]matrix\}}
        | \d++(?:(?:,|,\\!|\{{,\}})\d{{3}})*+(?:\.\d++)?
        | (?<![A-Za-z.])\.\d++ | [√π∞∪°²³%!|] | \\[%$])
    | (?P<stop>\\\\ | \\(?:approx|[lg]eq?|neq?|equiv|in|to|implies|iff|[A-Za-z]*arrow|boxed|q?quad)(?![a-zA-Z])
        | \\(?:begin|end)\{{[a-z*]*+\}} | \\[()\[\]] | \*\*)
    | (?P<text>{TEXT_COMMAND}\{{[^{{}}]*+\}}) | (?P<space>[ \t\xa0]++|{SPACING_COMMAND})
    | (?P<open>[(\[{{]|\\\{{) | (?P<close>[)\]}}]|\\\}}) | (?P<comma>,) | (?P<operator>[-−+*/^_×·±]|:(?=\d))
    | (?P<command>\\[a-zA-Z]++|(?:{FUNCTION_NAMES})(?![a-zA-Z])) | (?P<word>[A-Za-z][A-Za-z'’]*+) | (?P<other>.)""",
    re.VERBOSE | re.DOTALL,
)


def find_expressions(text: str) -> Iterator[Span]:
    """Yield each whole math expression of `text` in order. Each side of an equation is a separate expression."""
    offset = 0
    for math_span in find_math_spans(text):
        yield from _scan_region(text, offset, math_span.start, is_math_mode=False)
        yield from _scan_region(text, math_span.start, math_span.end, is_math_mode=True)
        offset = math_span.end
    yield from _scan_region(text, offset, len(text), is_math_mode=False)


def _scan_region(text: str, start: int, end: int, is_math_mode: bool) -> Iterator[Span]:
    is_list = is_math_mode and "=" not in text[start:end]
    tokens: list[re.Match[str]] = []
    depth = 0
    for token in _TOKEN.finditer(text, start, end):
        match token.lastgroup:
            case "open":
                is_in_expression = True
                depth += 1
            case "close":
                is_in_expression = depth > 0
                depth -= 1
            case "comma":
                is_in_expression = depth > 0 or is_list or not text[token.end() : token.end() + 1].isspace()
            case "text":
                is_in_expression = depth > 0
            case "word":
                is_in_expression = is_math_mode or _is_variable(text, token)
            case "atom":
                is_in_expression = is_math_mode or token[0] != "!"
            case token_type:
                is_in_expression = token_type not in ("stop", "other")
        if is_in_expression:
            tokens.append(token)
            continue
        if expression := _trim_expression(text, tokens, is_math_mode):
            yield expression
        tokens = []
        depth = 0
    if expression := _trim_expression(text, tokens, is_math_mode):
        yield expression


def _is_variable(text: str, word: re.Match[str]) -> bool:
    """Return whether `word` is an algebraic variable: a single letter other than the English words "a" and "I"."""
    is_english_word = word[0] in "aAI" and re.match(" [a-z]{2}", text[word.end() : word.end() + 3])
    return len(word[0]) == 1 and not is_english_word


def _trim_expression(text: str, tokens: list[re.Match[str]], is_math_mode: bool) -> Span | None:
    """Trim outer punctuation and unclosed brackets from `tokens`, and return the math expression's span, or None."""
    token_types = [token.lastgroup for token in tokens]
    unclosed_count = token_types.count("open") - token_types.count("close")
    end_index = len(tokens)
    while end_index:
        token_type = token_types[end_index - 1]
        if unclosed_count and token_type == "open":
            unclosed_count -= 1
        elif token_type not in ("space", "comma", "operator"):
            break
        end_index -= 1
    start_index = 0
    while start_index < end_index and tokens[start_index][0] != "\\left":
        token_type = token_types[start_index]
        is_bullet = tokens[start_index][0] in "-*" and not is_math_mode and token_types[start_index + 1] == "space"
        if unclosed_count and token_type == "open":
            unclosed_count -= 1
        elif not is_bullet and token_type not in ("space", "comma"):
            break
        start_index += 1
    operand_types = {"atom", "command", "word"} if is_math_mode else {"atom", "command"}
    if operand_types.isdisjoint(token_types[start_index:end_index]):
        return None
    start = tokens[start_index].start()
    end = tokens[end_index - 1].end()
    if text[start] == "{" and find_closing_brace(text, start + 1) == end - 1:  # Strip enclosing braces.
        start += 1
        end -= 1
    return Span(start, end, text[start:end]) if end - start <= MAX_EXPRESSION_CHARS else None
