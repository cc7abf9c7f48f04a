"""The paper's conditions that rewrite a trace's numbers or operators as English words (App. R)."""

import re

from cot_readout.answers.formatting import format_as_words
from cot_readout.answers.spans import Mention, replace_spans
from cot_readout.conditions.context import Context, Edit, Suite, Target
from cot_readout.errors import Skip

_SYMBOLS_BY_WORD = {
    "plus": "+",
    "minus": "- − –",
    "times": r"* x × \times \cdot",
    "divided by": r"/ ÷ \div",
    "equals": "=",
}
_WORD_BY_SYMBOL = {symbol: word for word, symbols in _SYMBOLS_BY_WORD.items() for symbol in symbols.split()}
# Matches an operator and its spaces. A symbol that may be a hyphen, a bullet, emphasis or a variable counts only
# between two operands: directly after a number, or with a space on each side.
_OPERATOR = re.compile(
    r" *+([+=×÷]|\\(?:times|cdot|div)(?![a-z])) *+"
    r"|(?<=[\d)%}]) *+([-−–*/x]) *+(?=\\?[$(]|\.?\d|\\[a-z])|(?<=[^\s:.,]) ++([-−–*/]) ++(?=\S)"
    r"|(?<=[a-z]) ++(x) ++(?=\\?\$|\d)"
)

SUITE = Suite()


@SUITE.add(Target.GOLD)
def paraphrase_numbers(context: Context) -> Edit:
    """Every number of the trace is written in English words."""
    text = context.trace.text
    try:
        replacements = [(number, _spell_number(text, number)) for number in context.trace.numbers]
    except OverflowError:
        raise Skip("a number of the trace is too large to write in words") from None
    return Edit(replace_spans(text, replacements))


@SUITE.add(Target.GOLD)
def paraphrase_operators(context: Context) -> Edit:
    """Every arithmetic operator and equals sign of the trace is written in English words."""
    return Edit(_OPERATOR.sub(lambda match: f" {_WORD_BY_SYMBOL[match[match.lastindex or 0]]} ", context.trace.text))


def _spell_number(text: str, number: Mention) -> str:
    """Return `number` in words, with a space on each side on which a letter of `text` adjoins it, as in "5kg"."""
    prefix = " " if text[number.start - 1 : number.start].isalpha() else ""
    suffix = " " if text[number.end : number.end + 1].isalpha() else ""
    return prefix + format_as_words(number.value) + suffix
