"""Checks that the parser consumed all of an equation's text. Only such an equation may be reported as false.

The check is an allowlist. The text around the numbers may hold only supported operators, brackets, units and plain
words. Anything else, such as a variable, a function or another number, may change the value of a side.
"""

import re
from collections.abc import Sequence
from itertools import pairwise

from cot_readout.answers.spans import Mention
from cot_readout.traces.equation_bounds import find_margins
from cot_readout.traces.equation_words import UNIT_SYMBOLS, is_function_word, is_linking_word, is_plain_word

_LETTER = r"[^\W\d_α-ωΑ-Ω²³¹¼-¾⁰-⁹ℂ-⅞]"
_WORD = re.compile(rf"(?<![\\A-Za-z]){_LETTER}++(?:['’-]{_LETTER}++)*+(?:(?<=s)['’])?")
_TEXT_COMMAND = re.compile(r"\\(?:text(?:bf|it|rm)?|mathrm|mbox) ?\{([^{}]*+)(?:\}|\Z)")
_BARE_LETTER = re.compile(r"(?<![\\A-Za-z])[A-Za-z]")
_DECORATION = re.compile(r"\\(?:left|right|displaystyle)\b|\\[$()\[\],;! ]|\*\*|[$€£¥₹°`~&\xa0\t]")
_OPENING_COMMAND = re.compile(r"\\(?:[dt]?frac|[dt]?binom|sqrt|boxed)(?=\{)|√|sqrt(?=\()")

# In the regexes below, "#" stands for a parsed number and "w" for a plain word.
# Matches letters that are attached to a number and are no unit, as in "2nd" or "3a".
_ATTACHED_LETTERS = re.compile(rf"#(?!(?:{UNIT_SYMBOLS.replace(' ', '|')}|[xX]|[a-z]{{3,}})\b)[A-Za-z]")
# Matches the name of an infix operator or a relation that the parser evaluates.
_OPERATOR_NAME = re.compile(
    r"\\(?:times|cdot|div|approx)\b|(?<![A-Za-z])(?:(?:divided|multiplied) by|plus|minus|equals|(?:is )?equal to"
    r"|[xX](?= *[#(]))(?![A-Za-z])"
)
_UNIT = r"(?:w|/ ?w|\^[23](?<=w\^.)|\^\{[23]\}(?<=w\^...)|\.(?<=w\.))"
_PREFIX = re.compile(r"(?:[w ]|\((?=w)|(?<=w)\))*+(?<!w)(?:-?[({\[] *+)*+")
_INFIX = re.compile(rf"(?:{_UNIT}|[-+−–*×·⋅∙/÷^=≈ (){{}}\[\]#]|\\?%)*+")
_SUFFIX = re.compile(rf"(?:{_UNIT}|[ )}}\]]|\\?%)*+")

# Matches the last two words before an equation, as in "5 pens cost".
_FINAL_WORDS = re.compile(rf"(?<![\w\\]){_LETTER}++ ({_LETTER}++) [ $*(]*+\Z")
# Matches a final phrase that introduces a value, such as "a total of" or "an initial weight of".
_VALUE_PHRASE = re.compile(r"\b(?:an?|total)((?: [a-z]++){0,2}?) of [ $*(]*+\Z")
# Matches a final "of", which applies an operation to the value after it, as in "the square of".
_FINAL_OF = re.compile(r"\bof\W*+\Z")


def is_fully_parsed(text: str, numbers: Sequence[Mention]) -> bool:
    """Return whether the equation that consists of `numbers` has no unparsed part in `text`."""
    prefix, suffix, is_latex = find_margins(text, numbers[0].start, numbers[-1].end)
    infix = "#".join(["", *(text[first.end : second.start] for first, second in pairwise(numbers)), ""])
    if is_latex and _BARE_LETTER.search(_TEXT_COMMAND.sub("", f"{prefix}{infix}{suffix}")):
        return False
    return bool(
        (_introduces_value(prefix) or _is_plain_prefix(prefix))
        and not _ATTACHED_LETTERS.search(infix + suffix)
        and _INFIX.fullmatch(_encode_words(_OPERATOR_NAME.sub("*", _DECORATION.sub("", infix))))
        and _SUFFIX.fullmatch(_encode_words(suffix))
    )


def _introduces_value(prefix: str) -> bool:
    """Return whether `prefix` ends in a verb or a phrase like "a total of", so that its own numbers are no operands."""
    if phrase := _VALUE_PHRASE.search(prefix):
        words = phrase[1].split()
    elif (final_words := _FINAL_WORDS.search(prefix)) and not is_linking_word(final_words[1]):
        words = [final_words[1]]
    else:
        return False
    return all(is_plain_word(word) and not is_function_word(word) for word in words)


def _is_plain_prefix(prefix: str) -> bool:
    """Return whether `prefix` has only plain words and opening brackets, and applies no function to what follows."""
    has_function = _FINAL_OF.search(prefix) or any(map(is_function_word, _WORD.findall(prefix)))
    return not has_function and bool(_PREFIX.fullmatch(_encode_words(prefix)))


def _encode_words(text: str) -> str:
    """Return `text` without decoration, and with "w" for each plain word and "?" for any other word."""
    text = _OPENING_COMMAND.sub("", _DECORATION.sub("", _TEXT_COMMAND.sub(r" \1", text)))
    return _WORD.sub(lambda word: "w" if is_plain_word(word[0]) else "?", text)
