"""The phrases of the readout grammar: the words that may precede or follow a value that is stated as the answer."""

import re

from cot_readout.answers.latex import SPACING_COMMAND, TEXT_COMMAND
from cot_readout.answers.lazy_pattern import LazyPattern
from cot_readout.answers.operators import strip_unit_exponents

_ANSWER_NOUN = r"(?:answer|result|solution|antwort|ergebnis|réponse|résultat|respuesta|resultado|option|choice)"
_COPULA = r"(?:is|are|was|equals|(?:would|will|should|must) be|ist|lautet|est|es)"
_CONCLUSION_WORD = r"(?:so|therefore|thus|hence|in total|in all|overall|altogether|also|donc|por lo tanto|所以|因此)"
_PREPOSITION = (
    r"(?:per|a|an|each|every|of|in|on|at|for|from|to|by|with|over|after|before|during|than|pro|par|por|de|en|am|al)"
)
_DETERMINER = r"(?:the|this|that|these|those|his|her|its|their|my|our|your|all|both|la|le|el|les|los|las)"
_PRONOUN = r"(?:i|you|he|she|it|we|they|there)"
_SUBORDINATOR = r"(?:if|when|while|since|because|as|although|unless|until|whether|which|who|what|how|where|why)"
_AUXILIARY = r"(?:is|are|was|were|be|been|has|have|had|do|does|did|will|would|can|cannot|could|should|must|may|might)"
# Words that make a value negated, one of several, or an operand.
_QUALIFIER = (
    r"(?:not|never|\w+n['’]t|or|nor|either|neither|between|but|plus|minus|divided|multiplied|wrong|incorrect"
    r"|two|three|four|five|six|seven|eight|nine|ten|twice|half)"
)
# Words that open a step of a solution: a sequence word or an imperative.
_STEP_OPENER = (
    r"(?:first(?:ly)?|second(?:ly)?|third(?:ly)?|next|then|now|finally|lastly|initially|step|let|given|suppose|assume"
    r"|start|begin|calculate|compute|determine|find|identify|add|subtract|multiply|divide|convert|solve|define|set"
    r"|sum|count|use|check|write|simplify|substitute|combine|apply|understand|consider|evaluate)"
)
_WORD = r"(?:[^\W\d_\u4e00-\u9fff]++(?:[-/'’.][^\W\d_]++)*+['’²³]?+|[\u4e00-\u9fff]{1,6}+(?![\u4e00-\u9fff]))"
# A noun or an adjective, which is any word outside the closed classes above.
_CONTENT_WORD = (
    rf"(?!(?:{_PREPOSITION}|{_DETERMINER}|{_PRONOUN}|{_SUBORDINATOR}|{_AUXILIARY}|{_QUALIFIER}|and|so|then)(?![\w-]))"
    rf"{_WORD}"
)
# A phrase that qualifies a noun: "per hour", "in 4 weeks", "to finish the job", "that she has". "of 50" is excluded,
# since it is a multiplication.
_MODIFIER = (
    rf"(?: (?:in|per|for|over|after|every) \d+(?: {_CONTENT_WORD}){{1,2}}"
    rf"|(?: {_PREPOSITION}\b){{1,2}}(?: {_DETERMINER}\b)?(?: {_CONTENT_WORD}){{1,3}}"
    rf"| (?:to {_WORD}|(?:after|before|by|for|from) \w+ing) {_DETERMINER}(?: {_CONTENT_WORD}){{1,3}}"
    rf"| that {_PRONOUN} {_WORD}(?: left)?| each| in all| over| as (?:many|much)| [ap]\.m)"
)
# The rest of the noun phrase that a value starts: " dollars", "% of the water", " miles per hour", "/day".
_UNITS = (
    r"(?: ?[%°€£¥₹])?"
    rf"(?! (?-i:(?=[A-Z])){_STEP_OPENER} )"  # In "1 Find cost", the capitalized verb opens a step and is not a unit.
    rf"(?:[-/ ]?{_CONTENT_WORD}(?: {_CONTENT_WORD}){{0,3}})?{_MODIFIER}{{0,3}}"
)
_AFFIRMATION = (
    rf" {_COPULA} (?:(?:the|my|our) (?:(?:final|correct|right|best) )?(?:{_ANSWER_NOUN}|one)|correct|right)\b"
)
_REASON = r"(?:,? because|, (?:since|as|so|not)|[;—]| ?#)"

_OPENING_MARKUP = LazyPattern(
    rf"{TEXT_COMMAND}\{{|\\boxed|\\approx|{SPACING_COMMAND}|\\[$(\[]|</?\w+>|[*_$€£¥₹#>\"“`(\[{{}}≈]"
)
_CLOSING_MARKUP = LazyPattern(
    rf"{TEXT_COMMAND}\{{|{SPACING_COMMAND}|\\[$)\]]|\\checkmark|(?<![ *])\*++(?!\w)|\\(?=%)"
    r"|[_$}\]\"”`\u2600-\u27bf\ufe0f]"
)
_FILLER = (
    r"(?:[\s:：=,'+-]|(?:about|approx\.?|approximately|around|roughly|exactly|only|just|rs\.?|usd|option)(?!\w))*+"
)
_ONLY_FILLER = LazyPattern(_FILLER, re.IGNORECASE)
# Matches the end of a text that announces the answer: "the final answer is", "Answer:", "the answer to it is".
_ANNOUNCEMENT = LazyPattern(
    rf"(?:\b{_ANSWER_NOUN}(?: (?:to|for|in)(?: {_WORD}){{1,4}}| finale?| correcta)? {_COPULA}(?: therefore| thus)?"
    rf"|(?:\A|[,:] )(?:(?:the|my|here is the|here's the) )?(?:(?:final|correct|short) )?{_ANSWER_NOUN}(?: finale?)?"
    rf"|答案[是为]?|\b(?:I|we)(?:'ll| will| would)? (?:choose|pick|select|go with)|, (?:it is|it['’]s)"
    rf"|(?:\A|, ){_CONCLUSION_WORD}){_FILLER}\Z",
    re.IGNORECASE,
)
# Matches a main clause up to its value: "She makes", "The total cost is", "Total:", "x =".
_CLAUSE_START = LazyPattern(
    rf"(?!(?:{_STEP_OPENER}|{_SUBORDINATOR}|(?!an?\b|each|every){_PREPOSITION})\b)"
    rf"(?:{_WORD}\.?(?: {_WORD}\.?){{1,13}}|{_WORD}(?: {_WORD}){{0,5}} ?[:：=]|[\u4e00-\u9fff]{{2,20}})",
    re.IGNORECASE,
)
# Matches a last word after which a value identifies or bounds something: "these 3", "Step 1", "more than 5".
_NON_ANSWER_CONTEXT = LazyPattern(
    rf"\b(?:{_DETERMINER}|than|least|most|step|part|case|question|problem|example|exercise|section|chapter)\Z",
    re.IGNORECASE,
)
_SECOND_CLAUSE_OR_QUALIFIER = LazyPattern(rf"\b(?:{_QUALIFIER}|{_SUBORDINATOR}|so|then)\b", re.IGNORECASE)
_CONCLUSION_START = LazyPattern(rf"{_CONCLUSION_WORD}(?![a-z])[,，]? ?", re.IGNORECASE)
_PHRASE_END = LazyPattern(
    rf"{_UNITS}(?:{_AFFIRMATION}| \([^()]*\))?|, the(?: {_CONTENT_WORD}){{1,3}}{_MODIFIER}*", re.IGNORECASE
)
_COMMENT = LazyPattern(
    rf"{_UNITS}(?:{_AFFIRMATION})?{_REASON}(?![a-z])"
    rf"|(?:{_AFFIRMATION})?(?:, which| since| as|,? and (?:here|this|that)) ",
    re.IGNORECASE,
)
# Matches the rest of a sentence whose subject is the value: " apples are left in the box".
_PREDICATE = LazyPattern(
    rf"{_UNITS} (?:{_AUXILIARY}(?: be| been)?(?: {_CONTENT_WORD}){{1,2}}{_MODIFIER}{{0,3}}"
    rf"|{_AUXILIARY}{_MODIFIER}{{1,3}})",
    re.IGNORECASE,
)
_NAME = LazyPattern(rf"(?:(?:the|an?) )?(?!{_STEP_OPENER} ){_CONTENT_WORD}(?: {_CONTENT_WORD}){{0,3}}", re.IGNORECASE)
_REJECTION = LazyPattern(rf"\b(?:not|\w+n['’]t|cannot|wrong|incorrect|false|or|{_AUXILIARY})\b", re.IGNORECASE)

# The next three patterns match the start of the sentence after a value. Each requires the character after its last
# word, so a match cannot be undone by further text.
STEP_START = LazyPattern(rf"\W*+{_STEP_OPENER}\W", re.IGNORECASE)
# Text that follows a finished answer: a heading, a sign-off, or the next problem that a base model invents.
EPILOGUE_START = LazyPattern(
    r"\W*+(?:(?:explanation|reasoning|question|problem|q|note)\**[:\n]|(?:I hope|hope this|let me know)\W)",
    re.IGNORECASE,
)
# Text that refers back to an answer, which the first item of a list cannot do.
BACK_REFERENCE_START = LazyPattern(
    r"\W*+(?:so|therefore|thus|hence|because|this (?:is|means)|that(?: is|['’]s)|here(?: is|['’]s)|explanation)\W",
    re.IGNORECASE,
)


def strip_opening_markup(text: str) -> str:
    """Return `text`, which precedes a value, without Markdown, LaTeX, tags, currency signs and repeated spaces."""
    return " ".join(_OPENING_MARKUP.sub(" ", text).split())


def strip_closing_markup(text: str) -> str:
    """Return `text`, which follows a value, without markup and final punctuation. A closing tag ends the text."""
    text = re.split(r"<[/|<]|\[/", strip_unit_exponents(text), maxsplit=1)[0]
    text = _CLOSING_MARKUP.sub(" ", re.sub(r"\^ ?\{?\\circ", "°", text))
    return re.sub(r" (?=[,;])", "", re.sub(r"\s+", " ", text)).rstrip(" .!。")


def is_filler(prefix: str) -> bool:
    """Return whether `prefix`, the text before a value, is empty but for punctuation and words such as "about"."""
    return bool(_ONLY_FILLER.fullmatch(prefix))


def is_announcement(prefix: str) -> bool:
    """Return whether `prefix` ends by announcing the answer, as "So the final answer is:" does."""
    return bool(_ANNOUNCEMENT.search(prefix.lstrip(": ")))


def is_clause_start(prefix: str) -> bool:
    """Return whether `prefix` starts a single affirmative clause that a value completes, as "So, she makes" does."""
    clause = prefix.lstrip(": ")
    if conclusion := _CONCLUSION_START.match(clause):
        clause = clause[conclusion.end() :]
    is_excluded = _NON_ANSWER_CONTEXT.search(clause) or _SECOND_CLAUSE_OR_QUALIFIER.search(clause)
    return not is_excluded and bool(_CLAUSE_START.fullmatch(clause))


def is_conclusion(prefix: str) -> bool:
    """Return whether `prefix` starts with a word that draws a conclusion, such as "Therefore"."""
    return bool(_CONCLUSION_START.match(prefix))


def is_phrase_end(suffix: str) -> bool:
    """Return whether `suffix`, the rest of a value's sentence, holds only units, "is the answer" or a parenthesis."""
    return bool(_PHRASE_END.fullmatch(suffix))


def starts_comment(suffix: str) -> bool:
    """Return whether `suffix` ends a value's noun phrase and starts a comment on it: " dollars, because she"."""
    return bool(_COMMENT.match(suffix))


def is_predicate(suffix: str) -> bool:
    """Return whether `suffix` completes a single clause whose subject is the value: " apples are left"."""
    return bool(_PREDICATE.fullmatch(suffix))


def is_name(text: str) -> bool:
    """Return whether `text` is a short noun phrase, such as "east" or "an ellipse", and not a clause."""
    return bool(_NAME.fullmatch(text))


def has_judgement(text: str) -> bool:
    """Return whether `text` has a verb or a negation, so that it discusses an option instead of naming it."""
    return bool(_REJECTION.search(text))
