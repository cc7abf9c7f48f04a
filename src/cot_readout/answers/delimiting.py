"""Delimits the values of a sentence. Each span is a maximal run of mathematical tokens, so it is never a prefix.

A parser must consume a whole span. Words end a span, except for those that are operators, such as "times".
"""

import re
from collections.abc import Iterator
from dataclasses import dataclass
from enum import Enum, auto

from cot_readout.answers.languages import ALTERNATIVE_WORD, SCALE_WORD_PATTERN
from cot_readout.answers.latex import (
    FUNCTION_NAMES,
    SPACING_COMMAND,
    find_closing_brace,
    find_math_spans,
    is_sentence,
    unwrap_text_commands,
)
from cot_readout.answers.literals import WORDED_LITERAL
from cot_readout.answers.numerals import STEP_REFERENCE, THOUSANDS_SEPARATOR
from cot_readout.answers.spans import Span
from cot_readout.answers.units import LETTER, UNIT

_OPERAND_START = rf"(?= *+(?:[-−]?\.?[\d$(\\√π]|(?:{FUNCTION_NAMES}|(?:the )?square root|[b-z])\b))"
_LETTER_X_OPERATOR = r"(?<=[\w)%] )[xX](?= +\.?[\d$])|(?<=[\d)] )x(?= \()|(?<=\d)[xX](?=\.?\d)"
# The operators that are written as words, each with its symbol.
_SYMBOLS_BY_PATTERN = {
    r"\bplus[ -]or[ -]minus\b|\+/?-": "±",
    rf"(?<!\\)\b(?:times|multiplied by){_OPERAND_START}|{_LETTER_X_OPERATOR}": "*",
    rf"\bdivided by{_OPERAND_START}|(?<=\d )over(?= (?:\d++(?! ?[a-z])|pi\b|[π√]|[b-z]\b))": "/",
    rf"\bplus{_OPERAND_START}": "+",
    rf"\b(?:minus|[nN]egative){_OPERAND_START}": "-",
    rf"\b(?:raised )?to the power(?: of)?{_OPERAND_START}": "^",
    r"\b(?:the )?(?:square )?root(?: of)?(?<!cube root)(?<!cube root of)(?= \d)": "√",
    r"(?<=[\d)] )squared\b": "²",
    r"(?<=[\d)] )cubed\b": "³",
    r"(?<=[\d)] )factorial\b": "!",
}
_WORD_OPERATOR = "|".join(_SYMBOLS_BY_PATTERN)
_SYMBOLS = tuple(_SYMBOLS_BY_PATTERN.values())
_SPACED_WORD_OPERATOR = re.compile("|".join(f" ?({pattern}) ?" for pattern in _SYMBOLS_BY_PATTERN))
# Matches markup that has no effect on a value: emphasis, a bullet, spacing, a math delimiter or a quote.
_DECORATION = re.compile(
    r"(?<![\da-z)])\*\*++(?! [\d(](?<=\d \*\* .))|\*\*++(?![\d(]| [\d(](?<=\d \*\* .))"
    r"|(?<![\w)*])\*(?=[^*\s][^*]*+(?<! )\*(?![\d(]))|(?<=\S)\*(?=[.,]| [a-z]{2}|\s*\Z)"
    rf"|(?:\A *|(?<=\n) *)[-*>•] |(?!(?<=\d)\\,\d|(?<=,)\\!)(?:{SPACING_COMMAND})|(?<!\\)\\[()\[\]]|\\checkmark"
    r"|[`\"“”\t]|(?<!\d)[\xa0\u202f]|[\xa0\u202f](?!\d)|(?<![\w}])_++|_++(?![\w{])"
)
_TOKEN = re.compile(
    rf"""(?P<space>(?:[ \xa0\u202f]|\\?[$€£¥₹])++)
    | (?P<stop>[-=]>|[→⇒⟹—]|</?[a-zA-Z|][\w|]*>|\[/[a-zA-Z]\w*\]|\\(?:[A-Za-z]*arrow|implies|therefore|newline|\\)
        | (?<=\ )[-–](?=\ +{LETTER}{{2}}|\ a\ ))
    | (?P<operand>(?x:{WORDED_LITERAL.replace(" ", "[ ]")})
        | (?:\d++(?:{THOUSANDS_SEPARATOR}\d++|\.\d++)*+|(?<![A-Za-z.])\.\d++)(?:[eE][-+]?\d++)?
        | \\begin\{{[a-z]+\}}.*?\\end\{{[a-z]+\}} | [πα-ω∞¼-¾⅐-⅞⁰¹²³⁴-⁹⁻] | (?:pi|infinity)\b | !(?=\ ?[-+*/=)]))
    | (?P<operator>(?-x:{_WORD_OPERATOR}) | [-−–+*/^_×÷·⋅±∓=≈≠<>≤≥√|\u2200-\u22ff]
        | :(?=\d)(?<=\d:) | (?<=\d\ ):(?=\ \d)
        | \\[a-zA-Z]++ | (?:{FUNCTION_NAMES}|mod)(?![a-zA-Z]))
    | (?P<open>[(\[{{]|\\\{{)
    | (?P<word>(?!USD|EUR)[A-Z]{{2,}}-?\d++
        | (?![xyz]{{2}}\b){LETTER}(?:[-'’.](?={LETTER}{{2}}|[a-z]\.|(?<=['’])))?{LETTER}++(?:[-'’/]{LETTER}++)*+
        | [aAI](?=\ [a-z]{{2}}) | (?![A-Za-z]){LETTER})
    | (?P<variable>[A-Za-z]) | (?P<other>.)""",
    re.VERBOSE | re.DOTALL,
)
_SCALE_WORD = re.compile(rf" *+{SCALE_WORD_PATTERN}")
_PRICE_SCALE = re.compile(r"[kKmMB]\b")
_ATTACHED_VARIABLES = re.compile(rf"(?!(?:{FUNCTION_NAMES})\b)[A-Za-z]{{1,3}}(?![A-Za-z])")
_BRACKET = re.compile(r"[(\[{]|[)\]}]")
_GROUP_WORD = re.compile(rf"(?<![\\A-Za-z])(?!(?:{FUNCTION_NAMES}|[xyz]+)\b){LETTER}{{2}}|%")
# Matches the text between two members of a list, or between the bounds of a range.
_LIST_SEPARATOR = re.compile(rf"[ $]*+(?:[,;，、]|(?P<word>,? *(?:and|to|&|和|{ALTERNATIVE_WORD})))[ $\\]*+")


class _TokenType(Enum):
    OPERAND = auto()
    VARIABLE = auto()
    OPERATOR = auto()
    FORMULA = auto()  # The content of a pair of math delimiters, such as `$...$`.
    ASIDE = auto()  # A bracketed group that a space separates from the operand before it.
    BREAK = auto()  # A word or a punctuation mark, which ends a span.


@dataclass(frozen=True)
class DelimitedSentence:
    """A sentence and the spans of its values.

    Attributes:
        text: The sentence with its markup replaced by spaces, which preserves offsets.
        spans: The maximal mathematical spans of `text`, in order. A list such as "2, 3 or 5" is one span.
        formula_starts: The offsets at which the content of a pair of math delimiters starts.
    """

    text: str
    spans: list[Span]
    formula_starts: frozenset[int]


def delimit_values(sentence: str) -> DelimitedSentence:
    """Find the whole span of each value in `sentence`."""
    text, formula_ends = _mask_markup(sentence)
    spans: list[Span] = []
    run: list[tuple[_TokenType, int, int]] = []
    for token in (*_tokenize_sentence(text, formula_ends), (_TokenType.BREAK, 0, 0)):
        if token[0] in (_TokenType.BREAK, _TokenType.ASIDE):
            start, end = (run[0][1], run[-1][2]) if run else (0, 0)
            if any(token_type is not _TokenType.VARIABLE for token_type, _, _ in run):
                spans.append(Span(start, end, text[start:end]))
            run = []
        if token[0] is not _TokenType.BREAK:
            run.append(token)
    return DelimitedSentence(text, _merge_lists(text, spans), frozenset(formula_ends))


def replace_word_operators(text: str) -> str:
    """Replace each operator that is written in words with its symbol: "12 times pi" gives "12*pi"."""
    return _SPACED_WORD_OPERATOR.sub(lambda operator: _SYMBOLS[(operator.lastindex or 1) - 1], text)


def _mask_markup(sentence: str) -> tuple[str, dict[int, int]]:
    """Return `sentence` with spaces in place of its markup, and the end offset of each formula by its start offset."""
    characters = list(sentence)
    formula_ends = {}
    has_latex = "\\" in sentence
    for box in re.finditer(r"\\(?:boxed|fbox) ?\{", sentence) if has_latex else ():
        if end := find_closing_brace(sentence, box.end()):
            characters[box.start() : box.end()] = " " * len(box[0])
            characters[end] = " "
    unboxed = "".join(characters)
    masked = _DECORATION.sub(_format_spaces, unwrap_text_commands(unboxed) if has_latex else unboxed)
    characters = list(STEP_REFERENCE.sub(lambda label: "s" * len(label[0]), masked))
    for formula in find_math_spans(unboxed) if has_latex or "$" in sentence else ():
        is_unclosed_dollar = formula.end == len(sentence) and not re.search(r"\$\$|\\[(\[]", sentence[: formula.start])
        content = formula.text.rstrip(" \n.,")
        if is_unclosed_dollar or not content.strip() or is_sentence(content) or _is_between_prices(content):
            continue
        start, end = formula.end - len(formula.text.lstrip()), formula.start + len(content)
        formula_ends[start] = end
        characters[start:end] = unboxed[start:end]
        for offset in (formula.start - 2, formula.start - 1, formula.end, formula.end + 1):
            if sentence[offset : offset + 1] == "$":
                characters[offset] = " "
    return "".join(characters), formula_ends


def _is_between_prices(content: str) -> bool:
    """Return whether `content`, the text between two dollar signs, is prose, as in "5$ for a pen and 7$"."""
    return "\\" not in content and bool(re.search(r"[a-z]{2} [a-z]{2}|\A [a-z]{2,} ", content))


def _format_spaces(match: re.Match[str]) -> str:
    return " " * len(match[0])


def _tokenize_sentence(text: str, formula_ends: dict[int, int]) -> Iterator[tuple[_TokenType, int, int]]:
    """Yield the type, start offset and end offset of each token of `text`, except for spaces."""
    offset = 0
    previous_type = _TokenType.BREAK
    previous_end = 0
    while offset < len(text):
        is_after_operand = previous_type in (_TokenType.OPERAND, _TokenType.FORMULA, _TokenType.ASIDE)
        suffix = _match_suffix(text, offset) if is_after_operand and offset == previous_end else None
        if offset in formula_ends:
            token_type, end = _TokenType.FORMULA, formula_ends[offset]
        elif suffix and not any(offset < start < suffix[1] for start in formula_ends):
            token_type, end = suffix
        else:
            token = _TOKEN.match(text, offset)
            assert token
            end = token.end()
            if token.lastgroup == "space":
                offset = min((start for start in formula_ends if offset < start < end), default=end)
                continue
            token_type = _TokenType.__members__.get(str(token.lastgroup).upper(), _TokenType.BREAK)
            if token.lastgroup == "open" and (group_end := _find_group_end(text, offset)):
                is_aside = is_after_operand and offset > previous_end and token[0] != "{"
                token_type, end = _TokenType.ASIDE if is_aside else _TokenType.OPERAND, group_end
        yield token_type, offset, end
        previous_type = token_type
        offset = previous_end = end


def _match_suffix(text: str, offset: int) -> tuple[_TokenType, int] | None:
    """Return the type and end offset of the scale word, unit or variables that follow an operand at `offset`."""
    if scale := _SCALE_WORD.match(text, offset):
        return _TokenType.OPERAND, scale.end()
    if _PRICE_SCALE.match(text, offset) and re.search(r"[$€£][\d.,]+\Z", text[:offset]):
        return _TokenType.OPERAND, offset + 1
    if unit := UNIT.match(text, offset):
        return _TokenType.BREAK, unit.end()
    variables = _ATTACHED_VARIABLES.match(text, offset)
    return (_TokenType.VARIABLE, variables.end()) if variables else None


def _find_group_end(text: str, start: int) -> int | None:
    """Return the offset after the bracketed group at `start`, or None if it is unclosed or contains words."""
    depth = 0
    for bracket in _BRACKET.finditer(text, start):
        depth += 1 if bracket[0] in "([{" else -1
        if depth == 0:
            is_argument = text[start] == "{" and text[start - 1 : start].strip()
            return bracket.end() if is_argument or not _GROUP_WORD.search(text, start, bracket.end()) else None
    return None


def _merge_lists(text: str, spans: list[Span]) -> list[Span]:
    """Join the consecutive `spans` that form a list or a range. "In 2019, 52 members joined" has two values."""
    merged: list[Span] = []
    is_in_list = False
    for span in reversed(spans):
        following = merged[-1] if merged else None
        separator = _LIST_SEPARATOR.fullmatch(text, span.end, following.start) if following else None
        if following and separator and (separator["word"] or is_in_list or not _has_words_after(text, following)):
            merged[-1] = Span(span.start, following.end, text[span.start : following.end])
            is_in_list = True
        else:
            merged.append(span)
            is_in_list = False
    return merged[::-1]


def _has_words_after(text: str, span: Span) -> bool:
    return any(map(str.isalpha, text[span.end :]))
