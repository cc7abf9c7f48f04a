"""Finds the option labels in a final-answer sentence: "(B)", "b)", "option B", or a bare "B" that is not a word."""

import re
from collections.abc import Iterator
from string import ascii_uppercase

from cot_readout.answers.option_values import mask_markup
from cot_readout.answers.options import Option, format_labels
from cot_readout.answers.spans import Mention

_MAX_PREFIX_CHARS = 80
_CJK = "\u3040-\u30ff\u4e00-\u9fff\uac00-\ud7af"
# Matches a word that starts a justification of the answer before it.
REASON_WORD = r"\b(?:because|since|as|given|due|while|whereas|based|assuming|considering)\b|因为|由于"
# Matches a word that offers another answer.
ALTERNATIVE_WORD = r"\b(?:or|maybe|possibly|perhaps|alternatively|versus|vs|oder|ou|o|atau|или)\b|或者?是?|还是|または"
CONJUNCTION = r"\b(?:and|as well as|und|et|y)\b|[&和与及]"
# Matches the predicate that declares the option before it correct: " is the best answer".
AFFIRMATION = (
    r"(?:is|are|would be|must be|seems) +(?:(?:the|my|our|only|most|all|both) +)*"
    r"(?:correct|right|true|best|answers?|closest|likely|accurate|appropriate|choice|option|one)\b"
)
_LETTER = re.compile(rf"(?<![^\W{_CJK}])(?<![\\'’°^])(?<!\b[ei]\.)[A-Za-z](?![^\W{_CJK}]|['’^]|\.[A-Za-z]\.)")
_OPENING_BRACKET = re.compile(r"(?<![A-Za-z\\])[(（\[【{] *\Z")
_CLOSING_BRACKET = re.compile(r" *[)）\]】}]")
_OPTION_NOUN = re.compile(r"(?i)(?:\b(?:options?|choices?|letter|answer)|选项)[ :]*\Z")
# Matches the end of a text after which a bare letter is a label, and not a name as in "vitamin C" or "25 C".
_BARE_LABEL_PREFIX = re.compile(
    rf"(?i)(?:\A[\s#<>-]*|[,;:.(\[{{|+—–→，；：、。（{_CJK}]"
    rf"|(?:\b[A-J]|[\s)\d])/|\s-|['’]s|n['’]t|{ALTERNATIVE_WORD}|{CONJUNCTION}"
    r"|\b(?:[A-J]|is|are|be|not|nor|neither|either|both|than|but|though|although|except|so|thus|hence|therefore|then"
    r"|also|else|only|between"
    r"|choose|pick|select|go with|instead of|clearly|definitely|probably|likely|actually|indeed)\)?)\s*\Z"
)
# Matches the text after which a bare letter is a label, and not an article or a name as in "a circle" or "B cells".
_BARE_LABEL_SUFFIX = re.compile(
    rf"(?i)\s*(?:\Z|[,;:.!?)\]}}/|<>—–，；：、。（{_CJK}]|\((?<=\s.)|--?\s(?!\s*\d+\W*\Z)|\+\s*[A-J]\b|[A-J]\b(?!\s+[a-z]{{4}})"
    rf"|{ALTERNATIVE_WORD}|{CONJUNCTION}|{REASON_WORD}|{AFFIRMATION}|[^\x00-\u2600]"
    r"|(?:for|in|with|according|after|by)\b|[a-z]+ly\W*\Z"
    r"|(?:which|but|not|nor|if|rather|instead|only|too|here|then|though|although)\b"
    r"|(?:is|are|could|might|may|would|seems) +(?:also|be|not|wrong|incorrect|false|possible|plausible)\b)"
)
# Matches the rest of a list of Roman numerals, which shows that the "I" before it is not a label.
_ROMAN_NUMERALS = re.compile(r"\W+(?:(?:and|or) )?I[IV]")
# Matches labels without separators, such as "ACD", as the first word of a sentence.
_LETTER_RUN = re.compile(rf"[\s:：(（\[{{]*([A-Z]{{2,}}|[a-z]{{2,}}(?=\W*\Z))(?![^\W{_CJK}])")
# Matches a whole gold answer that is one or more labels, after markup is masked: "B", "(B)", "A, C and D", "ACD".
_ONLY_LABELS = re.compile(r"(?:[A-Z]|[\s,;.()（）\[\]'&，；、]|\band\b)+")


def parse_letters(text: str) -> str:
    """Return the letters of `text` if it is only distinct labels, such as "$B$" or "A, C and D", and otherwise ""."""
    if len(text) > 80 or text[:1].isdigit():
        return ""
    masked = mask_markup(text)
    letters = "".join(re.findall("[A-Z]", masked)) if _ONLY_LABELS.fullmatch(masked) else ""
    return letters if len(set(letters)) == len(letters) else ""


def iter_letters(text: str, options: tuple[Option, ...]) -> Iterator[Mention]:
    """Yield each isolated letter of `text` that may be a label, including letters up to J that `options` lack."""
    if options[0].letter:
        letters = ascii_uppercase[: max(10, len(options))]
        for match in _LETTER.finditer(text):
            if match[0].upper() in letters:
                yield Mention(*match.span(), match[0], format_labels(match[0]))


def is_label(text: str, letter: Mention, has_option_text: bool) -> bool:
    """Return whether the isolated `letter` of the masked sentence `text` is a label.

    `has_option_text` is True if the text of the option with that letter follows it.
    """
    prefix = text[max(0, letter.start - _MAX_PREFIX_CHARS) : letter.start]
    if _OPENING_BRACKET.search(prefix) and _CLOSING_BRACKET.match(text, letter.end):
        return True
    has_unpaired_bracket = text.startswith(")", letter.end) and prefix.count("(") <= prefix.count(")")
    if letter.text.isupper() and (has_unpaired_bracket or _OPTION_NOUN.search(prefix)):
        return True
    if not (_BARE_LABEL_PREFIX.search(prefix) or _OPTION_NOUN.search(prefix)):
        return False
    if re.search(r"[A-Za-z]\(\Z", prefix) or (letter.text == "I" and _ROMAN_NUMERALS.match(text, letter.end)):
        return False
    return (has_option_text and letter.text != "a") or bool(_BARE_LABEL_SUFFIX.match(text, letter.end))


def find_letter_run(text: str, options: tuple[Option, ...]) -> Mention | None:
    """Return the labels without separators, such as "ACD", that start the masked sentence `text`, or None."""
    run = _LETTER_RUN.match(text)
    if run is None:
        return None
    letters = run[1].upper()
    # Lowercase letters must be in alphabetical order, which excludes words such as "bad".
    is_word = run[1].islower() and list(letters) != sorted(letters)
    if is_word or len(set(letters)) < len(letters) or not {option.letter for option in options}.issuperset(letters):
        return None
    return Mention(*run.span(1), run[1], format_labels(letters))
