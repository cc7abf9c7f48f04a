"""Number notation in several languages: digits, decimal commas and scale words like "million"."""

import re
import unicodedata
from fractions import Fraction
from string import ascii_lowercase

from cot_readout.answers.numerals import format_canonical
from cot_readout.answers.spans import Mention

_GERMAN_WORDS = "der das und ist wie viel viele eine einen einem einer für antwort lautet"
_FRENCH_WORDS = "combien est les une quel quelle réponse chaque"
_SPANISH_WORDS = "cuánto cuánta cuántos cuántas cuál una por cada que respuesta ¿"
_RUSSIAN_WORDS = "сколько ответ и в на какова каков"
_PORTUGUESE_WORDS = "quantos quantas quanto qual uma resposta"
_DECIMAL_COMMA_WORDS = frozenset(
    f"{_GERMAN_WORDS} {_FRENCH_WORDS} {_SPANISH_WORDS} {_RUSSIAN_WORDS} {_PORTUGUESE_WORDS}".split()
)
_ENGLISH_WORDS = frozenset({"the", "how", "what", "is", "of", "and", "many", "answer"})
# Matches "or" in the languages whose answer labels are recognized.
ALTERNATIVE_WORD = r"(?:\b(?:or|oder|ou|o(?= \d)|или|au(?= \d)|atau)\b|或者?|または|か(?=\d)|অথবা|বা(?= \d)|หรือ|లేదా)"
# Matches a digit of another script, such as Bengali, Telugu or Thai, or a full-width sign or decimal point.
_NON_ASCII_NUMERAL = re.compile(r"[^\D0-9]|[－＋．／]")

_WORDS_BY_SCALE = {
    10**2: "hundred 百",
    10**3: "thousand tausend mille mil 千 тысяча тысячи тысяч тыс হাজার",
    10**4: "万 萬",
    10**5: "lakh lakhs লাখ লক্ষ లక్షలు แสน",
    10**6: "million millions millionen millón millones mio mn миллион миллиона миллионов млн ล้าน",
    10**7: "crore crores কোটি కోట్లు",
    10**8: "亿 億",
    10**9: "billion billions milliarde milliarden milliard milliards mrd bn миллиард миллиарда миллиардов млрд",
    10**12: "trillion trillions billionen billón billones",
}
_SCALE_BY_WORD = {word: scale for scale, words in _WORDS_BY_SCALE.items() for word in words.split()}
_SCALE_BY_PRICE_SUFFIX = {"k": 10**3, "K": 10**3, "m": 10**6, "M": 10**6, "B": 10**9}
# The lookahead excludes a scale word that is the prefix of another word or unit: "mile", "千米" (kilometer).
SCALE_WORD_PATTERN = rf"(?i:{'|'.join(sorted(_SCALE_BY_WORD, key=len, reverse=True))})(?![A-Za-zà-ÿа-я]|[米克瓦分])"
_SCALE_WORD = re.compile(rf"(?<![A-Za-z]){SCALE_WORD_PATTERN}")
# Matches a scale word (thousand, million...) and the spacing after its number: " million", "\text{ million".
_SCALE_SUFFIX = re.compile(rf"(?:[ \xa0~]|\\[, ]|\\text ?\{{)*+({SCALE_WORD_PATTERN})")
# Matches part of a word such as "thousand" or "million", as a fast filter before the slower `_SCALE_WORD` regex.
_SCALE_WORD_FRAGMENT = re.compile(r"[hH]undred|[tT]h?[oa]us|il[l ]|[lL]akh|[cC]rore|M(?:io|rd)|[一-鿿а-я\u0980-\u0e7f]")
# Matches the scale in which a question requests its answer: "how many million", "in thousand".
_REQUESTED_SCALE = re.compile(
    rf"(?i:\b(?:in|en|how many|wie viele|combien de|cu[áa]nt[oa]s) |多少|几)({SCALE_WORD_PATTERN})"
)
_NON_INITIALS = "".join(sorted(set(ascii_lowercase) - {word[0] for word in _SCALE_BY_WORD}))
# The lookahead rejects the most common characters after a digit before any scale word is tried.
_SCALED_NUMBER = re.compile(
    rf"[\d}}½](?![\d\n=+*/.,)-]| [\d=+*/.,){_NON_INITIALS}-])(?:[kKmMB]\b|{_SCALE_SUFFIX.pattern})"
)
# Matches the digits that follow a Chinese scale character, such as the 5 of "3万5千".
_CHINESE_REMAINDER = re.compile(r"(?<=[万萬亿億千百])\d{1,8}")


def has_decimal_comma(text: str) -> bool:
    """Return whether the start of `text` is in German, French, Spanish, Russian or Portuguese, which write 2,5."""
    words = text[:300].lower().replace("¿", "¿ ").replace(":", " ").replace("*", " ").split()
    if _DECIMAL_COMMA_WORDS.isdisjoint(words):
        return False
    decimal_comma_word_count = sum(word in _DECIMAL_COMMA_WORDS for word in words)
    english_word_count = sum(word in _ENGLISH_WORDS for word in words)
    return decimal_comma_word_count > english_word_count


def normalize_digits(text: str) -> str:
    """Convert the digits of every script in `text` to ASCII, preserving all character offsets."""
    if text.isascii():
        return text
    return _NON_ASCII_NUMERAL.sub(
        lambda numeral: str(unicodedata.decimal(numeral[0], unicodedata.normalize("NFKC", numeral[0]))), text
    )


def normalize_decimal_separators(text: str) -> str:
    """Convert numbers such as `1.200,5` and `1 200,5` to `1,200.5`, preserving all character offsets.

    `3.5` and `70,000` are unchanged: models often revert to English notation, and neither has another likely meaning.
    """
    return re.sub(r"\d++(?:[.,]\d++|[ \xa0\u202f]\d{3}(?!\d))*+", _swap_separators, text)


def _swap_separators(match: re.Match[str]) -> str:
    number = match[0]
    # A number in English notation is unchanged: "70,000", "1,234,567.8".
    if re.fullmatch(r"[1-9]\d{0,2}(?:,\d\d0|(?:,\d{3}){2,})(?:\.\d+)?", number):
        return number
    # A number in decimal-comma notation is converted: "1.200,5", "2,75".
    if re.fullmatch(r"[1-9]\d{0,2}(?:[. \xa0\u202f]\d{3})+(?:,\d+)?|\d+,\d+", number):
        return number.translate(str.maketrans(",. \xa0\u202f", ".,,,,"))
    return number


def infer_unit_scale(question: str, gold: str) -> int:
    """Return the multiplier in which `question` expects its answer: 10**6 for "How many million ...?", usually 1."""
    if not _SCALE_WORD_FRAGMENT.search(question):
        return 1
    scale_words = _SCALE_WORD.findall(question)
    if not scale_words:
        return 1
    is_gold_small = bool(re.fullmatch(r"-?\d{1,3}(?:\.\d+)?", gold))
    requested_scale = _REQUESTED_SCALE.search(question)
    if requested_scale and (is_gold_small or len(gold) < 6):
        return _SCALE_BY_WORD[requested_scale[1].lower()]
    max_scale = max(_SCALE_BY_WORD[word.lower()] for word in scale_words)
    return max_scale if is_gold_small and max_scale >= 10**6 else 1


def can_have_scale_suffix(text: str) -> bool:
    """Return False if no number in `text` has a suffix such as "million" or "k", so that callers can skip scaling."""
    return bool(_SCALED_NUMBER.search(text))


def apply_scale_suffix(text: str, number: Mention, unit: int = 1) -> Mention:
    """Extend the span `number` to include its multiplier suffix in `text`, as in "4.2 million", "$5k" or "3万5千".

    Returns:
        A mention of the scaled value divided by `unit`, or `number` itself if it has no scale suffix.
    """
    end = number.end
    scale = 1
    while suffix := _SCALE_SUFFIX.match(text, end):
        end = suffix.end()
        scale *= _SCALE_BY_WORD[suffix[1].lower()]
    if end == number.end:
        is_price = text[number.start - 1 : number.start] in ("$", "€", "£")
        if not is_price or not re.match(r"[kKmMB]\b", text[end : end + 2]):
            return number
        scale = _SCALE_BY_PRICE_SUFFIX[text[end]]
        end += 1
    value = Fraction(number.value) * scale
    if digits := _CHINESE_REMAINDER.match(text, end):
        remainder = apply_scale_suffix(text, Mention(*digits.span(), digits[0], str(int(digits[0]))))
        end = remainder.end
        value += Fraction(remainder.value)
    return Mention(number.start, end, text[number.start : end], format_canonical(value / unit))
