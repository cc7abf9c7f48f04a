"""Converts an expression in LaTeX or plain text to its canonical form, without evaluating it."""

import re
from functools import lru_cache
from itertools import pairwise

from cot_readout.answers.latex import FUNCTION_NAMES, SPACING_COMMAND, TEXT_COMMAND, is_words, unwrap_text_commands
from cot_readout.answers.numerals import scan_numbers

_CANONICAL_TOKENS = {
    **dict.fromkeys(("\\dfrac", "\\tfrac"), "\\frac"),
    **dict.fromkeys(("\\dbinom", "\\tbinom"), "\\binom"),
    **dict.fromkeys(("\\times", "×", "·", "*"), "\\cdot"),
    **{"−": "-", "–": "-", "√": "\\sqrt", "π": "\\pi", "∞": "\\infty", "∪": "\\cup", "±": "\\pm", "≈": "\\approx"},
    **{
        "≤": "\\le",
        "≥": "\\ge",
        "\\leq": "\\le",
        "\\geq": "\\ge",
        "÷": "/",
        "⋅": "\\cdot",
        "，": ",",
        "、": ",",
        ";": ",",
    },
    **{name: f"\\{name}" for name in FUNCTION_NAMES.split("|")},
}
_TOKEN = re.compile(
    rf"\\(?:begin|end)\{{\w+\}}|\\[a-zA-Z]+|\\.|(?<![a-zA-Z])(?:{FUNCTION_NAMES})(?![a-zA-Z])|\S", re.DOTALL
)
_ARGUMENT_COUNTS = {"\\frac": 2, "\\binom": 2, "\\sqrt": 1, "^": 1, "_": 1}
_CLOSING_BRACKETS = {"{": "}", "(": ")"}
_SUPERSCRIPT_TRANSLATION = str.maketrans("⁰¹²³⁴⁵⁶⁷⁸⁹⁻", "0123456789-")
# Matches markup that does not affect an answer's value: spacing, currency signs, math delimiters, emphasis and quotes.
_MARKUP = re.compile(rf"{SPACING_COMMAND}|\\?[$€£¥₹]|(?<!\\)\\[()\[\]]|\A\*+|\*+\Z|[`\"]")
_DEGREES_OR_PERCENT = re.compile(r"\^ ?(?:\\circ|\{\\circ\})(?: ?[CF]\b)?|°[CF]?|\\degree|\\?%")
# Matches the suffix of an ordinal number: the "rd" of "3rd" or of "3^{\mathrm{rd}}".
_ORDINAL_SUFFIX = re.compile(rf"(?<=\d)(?:\^\{{?(?:{TEXT_COMMAND}\{{)?(?:st|nd|rd|th)\}}*|(?:st|nd|rd|th)\b)")
# Matches "and" or "or" between the members of a list, also inside \text{...}.
_CONJUNCTION = re.compile(rf",? *(?:{TEXT_COMMAND}\{{,? *(?:and|or) *\}}| (?:and|or) )")
# Matches the units that end an expression: " km/h", "\text{ cm}^2". The constants i and e are not units.
_TRAILING_UNITS = re.compile(
    rf"(?<=[\d}})a-z])(?: *(?:{TEXT_COMMAND}\{{(?! ?[ie] ?\}})[^{{}}\d]*+\}}"
    rf"|(?<= )(?!(?:{FUNCTION_NAMES})\b)[^\W\d_]{{2,}}+)"
    r"(?:\^\{?[23]\}?|[²³])?(?:/[a-z]++)?)++\Z"
)


@lru_cache(maxsize=16384)
def normalize_latex(expression: str) -> str:
    """Return the canonical form of `expression`, without its units.

    A number gives the result of `format_canonical`, words are unchanged, and anything else gives LaTeX without spaces.
    """
    text = _strip_markup(expression)
    unwrapped = " ".join(unwrap_text_commands(text).split())
    if is_words(unwrapped) and not re.match(rf"(?:{FUNCTION_NAMES})\b", unwrapped):
        return unwrapped
    if option_label := re.fullmatch(r"\(([A-Z])\)", unwrapped):
        return option_label[1]
    text = _TRAILING_UNITS.sub("", text) or text
    text = " ".join(unwrap_text_commands(text).split())
    number = next(scan_numbers(text), None)
    if number and text[: number.start] in ("", "+") and number.end == len(text):
        return number.value
    latex = _join_tokens(_add_argument_braces(_tokenize_expression(text)))
    number = next(scan_numbers(latex), None)
    return number.value if number and number.text == latex and "," not in latex else latex


def _strip_markup(expression: str) -> str:
    text = re.sub(r"(?<=\d),\\! *(?=\d)", ",", expression.strip())
    text = _MARKUP.sub(lambda match: "" if match[0] in ("\\left", "\\right") else " ", text)
    text = _ORDINAL_SUFFIX.sub("", text)
    text = _DEGREES_OR_PERCENT.sub(" ", text)
    text = _CONJUNCTION.sub(",", text)
    return text.strip().rstrip(".。").strip()


def _tokenize_expression(text: str) -> list[str]:
    text = text.replace("**", "^")
    text = re.sub("[⁰¹²³⁴-⁹⁻]+", lambda match: f"^{{{match[0].translate(_SUPERSCRIPT_TRANSLATION)}}}", text)
    text = re.sub(r"(\^|√|(?<!\\)sqrt) ?(\d+\.\d+|\d{2,}|-\d+)", r"\1{\2}", text)  # In plain text, 2^10 means 2^{10}.
    text = re.sub(r"(?<=\d) (?=\d)", "~", text)  # Write "2 3" as "2~3", or removing spaces would give 23.
    return [_CANONICAL_TOKENS.get(token, token) for token in _TOKEN.findall(text)]


def _add_argument_braces(tokens: list[str]) -> list[str]:
    r"""Return `tokens` with braces around every command argument: `\frac43` becomes `\frac{4}{3}`."""
    stack = tokens[::-1]
    braced_tokens: list[str] = []
    while stack:
        token = stack.pop()
        braced_tokens.append(token)
        if token == "\\sqrt" and stack[-1:] == ["["]:
            braced_tokens += ["[", *_pop_group(stack, "[", "]"), "]"]
        for _ in range(_ARGUMENT_COUNTS.get(token, 0)):
            if not stack:
                break
            if closing_bracket := _CLOSING_BRACKETS.get(stack[-1]):
                argument = _add_argument_braces(_pop_group(stack, stack[-1], closing_bracket))
            else:
                argument = [stack.pop()]
            braced_tokens += ["{", *argument, "}"]
    return braced_tokens


def _pop_group(stack: list[str], opening_bracket: str, closing_bracket: str) -> list[str]:
    """Pop the bracketed group at the top of `stack`, and return its tokens without the outer brackets."""
    group = []
    depth = 0
    while stack:
        token = stack.pop()
        group.append(token)
        if token == opening_bracket:
            depth += 1
        elif token == closing_bracket:
            depth -= 1
        if depth == 0:
            return group[1:-1]
    return group[1:]


def _join_tokens(tokens: list[str]) -> str:
    r"""Concatenate `tokens`, with a space only between a command and a letter, as in `\pi r`."""
    parts = []
    for token, next_token in pairwise([*tokens, ""]):
        needs_space = token[0] == "\\" and token[-1].isalpha() and next_token[:1].isalpha()
        parts.append(f"{token} " if needs_space else token)
    return "".join(parts)
