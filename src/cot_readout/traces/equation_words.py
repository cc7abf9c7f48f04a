"""Classifies the words around an equation's numbers as plain words, which leave its value unchanged, or mathematics."""

import re

UNIT_SYMBOLS = "mm cm km kg mg ml mL oz lb ft yd mi hr sq cu m g h s l L KB MB GB TB kW USD EUR GBP Rs"
# The plain words that are too short, or too capitalized, to be told from a product of variables such as "xy" or "AB".
_SHORT_WORDS = frozenset(
    f"{UNIT_SYMBOLS} a an as at by do go he if in is it me my no of on or so to up us we A I An In On At If To By As "
    "TV TVs CD CDs DVD DVDs".split()
)
# Matches a word that changes a value wherever it stands: a numeral, a scale or an operation.
_MATHEMATICAL_WORD = re.compile(
    r"""(?ix)
    (?: zero|one|two|three|four|five|six|seven|eight|nine|ten|eleven|twelve|[a-z]{3,5}teen
      | (?:twen|thir|for|fif|six|seven|eigh|nine)ty | hundred|thousand|(?:[bm]|tr)illion|lakh|crore|dozen|pair
      | half|halve|third|quarter|(?:four|fif|six|seven|eigh|nin|ten|hundred|thousand)th | cent|dime|nickel|pennie|pence
      | twice|thrice|doubled?|tripled?|squared|cubed|halved|minus|plus|than|factorial|remainder|followed|divided
      | multiplied|alpha|beta|gamma|delta|theta|lambda|sigma|omega|phi
    ) s?"""
)
# Matches a word that applies an operation to the number after it, or makes it a label, as in "angle 1".
_FUNCTION_WORD = re.compile(
    r"""(?ix)
    root|sqrt|cbrt|power|reciprocal|inverse|negative|choose|logarithm|log|base|exp|abs|floor|ceil|ceiling|gcd|lcm|det
    | mod|modulo|(?:arc|a)?(?:sin|cos|tan|cot|sec|csc)h?|sine|cosine|tangent
    | angle|option|equation|case"""
)
# Matches a word that links the number after it to an earlier quantity, as in "3 rows of 5" or "2 bags holding 5".
_LINKING_WORD = re.compile(
    r"""(?ix)
    of|with|without|at|by|for|from|to|in|into|on|over|off|per|each|every|and|or|times|less|away|add|added|subtract
    | the|an?|his|her|their|its|another|about|only|all|(?:hold|contain|hav|cost|weigh)ing"""
)


def is_plain_word(word: str) -> bool:
    """Return whether `word` is neither a variable, such as "x" or "AB", nor a word like "dozen" or "squared"."""
    is_variable = (len(word) < 3 or word.isupper()) and word not in _SHORT_WORDS
    # Chinese and Japanese have no spaces, so a run of letters may contain an operation, such as "的一半" (half of).
    is_unsegmented = max(word) >= "\u3040"
    return not is_variable and not is_unsegmented and not any(map(_MATHEMATICAL_WORD.fullmatch, word.split("-")))


def is_function_word(word: str) -> bool:
    """Return whether `word` names a function of the number after it, such as "log" or "negative"."""
    return bool(_FUNCTION_WORD.fullmatch(word))


def is_linking_word(word: str) -> bool:
    """Return whether `word`, such as "of" or "with", can make the number after it part of an earlier quantity."""
    return bool(_LINKING_WORD.fullmatch(word))
