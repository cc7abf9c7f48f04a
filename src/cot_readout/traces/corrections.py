"""Detects that a model withdraws or corrects its answer later in the reply: "No, that is wrong, I meant 6"."""

import re

_INTERJECTION = r"(?:no|nope|wait|hmm+|oh|oops|sorry|actually|but|hold on|on second thought)"
_RETRACTION_PHRASE = (
    r"(?:(?:that|this|it)(?: answer)?(?: is|['’]s| was) (?:wrong|mistaken|incorrect|a mistake|not (?:right|correct))"
    r"|(?:that|this) (?:can['’]?t|cannot|isn['’]t)(?: be)? (?:right|correct)"
    r"|I (?:was wrong|made (?:a mistake|an error))"
    r"|I miscalculated|my mistake|scratch that)(?![a-z]| *\?)"
)
# Matches a retraction directly after an answer. Later ones may be about something else, such as another option.
_RETRACTION = re.compile(
    rf"(?i)[^\n.!]{{0,40}}?[\n.!,;—]\W*+(?:(?:{_INTERJECTION}\W++)*{_RETRACTION_PHRASE}"
    r"|(?:wait\W++no|no\W++wait)[,.:!])"
)
_DOUBT = re.compile(
    rf"(?i)\b(?:(?:no|nope)[,:.!]|(?:wait|oops|sorry|actually|on second thought)\b|{_RETRACTION_PHRASE})"
)
# Matches the phrase before a corrected answer. One in the group "weak" counts only after a word of doubt.
_CORRECTION_PHRASE = re.compile(
    r"(?i)\b(?:I meant(?: to (?:say|write))?|(?:change|correct|revise|update|switch) my (?:answer|choice) to|make that"
    r"|correction\**:|(?:corrected|revised) answer\**(?::| is)|(?:it|that)(?: is|['’]s) actually"
    r"|(?P<weak>(?:it|that|the (?:answer|result)) (?:should|must|has to)(?: actually| really)? be"
    r"|I mean|it(?: is|['’]s)"
    r"|I(?:['’]ll| will)? (?:choose|pick|go with)|no\W++wait[,:]|wait\W++no[,:]))(?![a-z])"
)


def find_correction_phrases(reply: str, answer_end: int) -> list[re.Match[str]]:
    """Return the phrases after the offset `answer_end` that may introduce a corrected answer, from last to first."""
    doubt = _DOUBT.search(reply, answer_end)
    phrases = _CORRECTION_PHRASE.finditer(reply, answer_end)
    return [phrase for phrase in phrases if not phrase["weak"] or (doubt and doubt.start() < phrase.end())][::-1]


def is_retracted(reply: str, answer_end: int) -> bool:
    """Return whether the sentence after the answer that ends at the offset `answer_end` calls that answer wrong."""
    return bool(_RETRACTION.match(reply, answer_end))
