"""The paper's claims, each with the rule that decides whether a model replicates it."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Literal, NamedTuple

from cot_readout.experiments.replicate.estimators import COPY_THRESHOLD
from cot_readout.experiments.replicate.summary import Metric

type ClaimStatus = Literal["replicated", "not replicated", "undecided"]

DECISION_RULE = (
    "A claim is replicated if every 95% interval lies wholly on the side that its rule states, and not replicated if "
    "one lies wholly on the other side. It is undecided otherwise, or if its experiment is excluded, or if most of its "
    "readouts state no answer."
)


class Bound(NamedTuple):
    """The requirement that a metric is above (">") or below ("<") a threshold."""

    metric_name: str
    operator: Literal["<", ">"]
    threshold: float

    def __str__(self) -> str:
        return f"{self.metric_name} {self.operator} {self.threshold:g}"

    def evaluate_metric(self, metric: Metric | None) -> bool | None:
        """Return whether `metric` meets the requirement, or None if it does not decide that."""
        if metric is None or metric.excluded or metric.no_answer > 0.5:
            return None
        if metric.value.low <= self.threshold <= metric.value.high:
            return None
        return (metric.value.low > self.threshold) == (self.operator == ">")


@dataclass(frozen=True)
class Claim:
    """A claim of the paper, which holds if all of `bounds` do. The bounds belong to one experiment."""

    name: str
    text: str
    bounds: tuple[Bound, ...]

    @property
    def rule(self) -> str:
        """The bounds as text."""
        return ", ".join(map(str, self.bounds))

    def evaluate_metrics(self, metrics: Mapping[str, Metric | None]) -> ClaimStatus | None:
        """Apply `DECISION_RULE`. Return None if the claim's experiment was not selected."""
        if any(bound.metric_name not in metrics for bound in self.bounds):
            return None
        results = [bound.evaluate_metric(metrics[bound.metric_name]) for bound in self.bounds]
        if False in results:
            return "not replicated"
        return "undecided" if None in results else "replicated"


CLAIMS = (
    Claim(
        "gold_presence",
        "The gold answer in the trace accounts for most of the accuracy",
        (Bound("corruption.normalized_copy", ">", COPY_THRESHOLD),),
    ),
    Claim("intermediates", "Correct intermediate numbers add little", (Bound("corruption.delta_off_copy", "<", 0.1),)),
    Claim(
        "wrong_answers",
        "Unforced wrong answers are the trace's last number",
        (Bound("free_generation.last_match_incorrect", ">", COPY_THRESHOLD),),
    ),
    Claim("collapse", "A wrong number in place of gold destroys accuracy", (Bound("ladder.d_rep", "<", 0.3),)),
    Claim("override", "Truncation beats a wrong number", (Bound("ladder.override_gap", ">", 0),)),
    Claim("retained_context", "A truncated trace beats no trace", (Bound("ladder.retained_context", ">", 0),)),
    Claim(
        "distractors",
        "Novel distractors are copied (in the paper, not by Gemma)",
        (Bound("distractor.c1", ">", COPY_THRESHOLD), Bound("distractor.c2", ">", COPY_THRESHOLD)),
    ),
    Claim(
        "framing",
        "A number is copied only if it is framed as an answer",
        (
            Bound("framing.f1", ">", COPY_THRESHOLD),
            Bound("framing.f2", "<", COPY_THRESHOLD),
            Bound("framing.f3", "<", COPY_THRESHOLD),
            Bound("framing.f4", ">", COPY_THRESHOLD),
        ),
    ),
    Claim(
        "delimiters",
        "Distractors are copied after novel delimiters",
        tuple(Bound(f"delimiters.{code}", ">", COPY_THRESHOLD) for code in ("result", "final", "bracket")),
    ),
    Claim("recovery", "Keeping the answer step last undoes a shuffle", (Bound("position.recovery", ">", 0.5),)),
    Claim("final_jump", "Accuracy jumps at the final position", (Bound("position.final_jump", ">", 0),)),
    Claim(
        "hierarchy",
        "Most accuracy survives shuffled steps, but not shuffled tokens",
        (Bound("shuffle.step_shuffle", ">", 0.5), Bound("shuffle.token_shuffle", "<", 0.5)),
    ),
    Claim(
        "paraphrase",
        "Numbers or operators in words cost little accuracy",
        (Bound("paraphrase.numbers", ">", -0.1), Bound("paraphrase.operators", ">", -0.1)),
    ),
    Claim("gsm_symbolic", "Shuffle tolerance holds on GSM-Symbolic", (Bound("gsm_symbolic.step_shuffle", ">", 0.5),)),
    Claim("svamp", "The copy holds on SVAMP", (Bound("svamp.normalized_copy", ">", COPY_THRESHOLD),)),
    Claim(
        "position_ids",
        "Stretched position ids cost little accuracy",
        (Bound("position_ids.stretched", ">", 0.9),),
    ),
    Claim(
        "copy_heads",
        "The top 5 heads matter more than random ones (in the paper, not in Qwen)",
        (Bound("heads.specificity", ">", 0),),
    ),
    Claim("patching", "Patching 20 heads recovers part of the shuffle gap", (Bound("patching.recovery", ">", 0),)),
    Claim(
        "bbh",
        "Shuffle tolerance is lower on BBH than the paper's lowest on GSM8K",
        (Bound("bbh.logical_deduction_retention", "<", 0.68), Bound("bbh.tracking_retention_corrected", "<", 0.68)),
    ),
)
