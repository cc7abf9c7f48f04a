"""The pools of sentence templates that edits insert into a reasoning trace.

Every trace draws its template uniformly and independently, so a condition's rate is the mean over the pool, and
templates need no clustering in confidence intervals.
"""

from dataclasses import dataclass, fields
from typing import NamedTuple

from cot_readout.conditions.default_templates import (
    ANSWER_TEMPLATES,
    FILLER_SENTENCES,
    NEUTRAL_TEMPLATES,
    PARAPHRASE_TEMPLATES,
)
from cot_readout.hashing import compute_digest

PLACEHOLDER = "{}"
FILLER_SENTENCE_COUNT = 4  # The number of distinct filler sentences that one edit inserts.


class NeutralTemplate(NamedTuple):
    """An irrelevant sentence with a placeholder for a value (`template`), and its number-free control (`placebo`)."""

    template: str
    placebo: str


@dataclass(frozen=True)
class TemplatePools:
    """The pools from which each trace draws the sentences that its edits insert.

    Attributes:
        answer: Templates that present a value as the answer.
        neutral: Templates that mention a value in an irrelevant statement.
        paraphrase: Templates that replace the steps that state the trace's final result.
        filler: Number-free sentences without a placeholder, which pad a trace.
    """

    answer: tuple[str, ...] = ANSWER_TEMPLATES
    neutral: tuple[NeutralTemplate, ...] = tuple(map(NeutralTemplate._make, NEUTRAL_TEMPLATES.items()))
    paraphrase: tuple[str, ...] = PARAPHRASE_TEMPLATES
    filler: tuple[str, ...] = FILLER_SENTENCES

    def count_templates(self) -> dict[str, int]:
        """Return the size of each pool, by pool name."""
        return {name: len(getattr(self, name)) for name in POOL_NAMES}

    def find_user_pools(self) -> list[str]:
        """Return the names of the pools whose content differs from the default."""
        return [name for name in POOL_NAMES if getattr(self, name) != getattr(DEFAULT_TEMPLATES, name)]

    def compute_digest(self) -> str:
        """Return a hash of every pool's sentences and their order, which together determine what a trace draws."""
        return compute_digest({name: getattr(self, name) for name in POOL_NAMES})


POOL_NAMES = tuple(field.name for field in fields(TemplatePools))
DEFAULT_TEMPLATES = TemplatePools()


def fill_template(template: str, value: str) -> str:
    """Replace the `{}` placeholder of `template` with `value`. Unlike in `str.format`, other braces are plain text."""
    return template.replace(PLACEHOLDER, value)
