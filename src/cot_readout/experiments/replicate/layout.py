"""The rows of the paper's tables: the paper's label and our metric for each."""

from collections.abc import Mapping
from itertools import combinations
from typing import NamedTuple

from cot_readout.conditions.protocol.distractors import DELIMITERS
from cot_readout.experiments.replicate.mechanisms.tasks import MAX_SET_SIZE, RANKING_NAMES


class TableLayout(NamedTuple):
    """One table of the paper.

    Attributes:
        name: The stem of the table's files.
        rows: The name of the metric of `experiment` for each row label.
    """

    name: str
    title: str
    experiment: str
    text: str
    rows: Mapping[str, str]


def _pair_rows(codes_by_label: Mapping[str, str]) -> dict[str, str]:
    """Return a row for the distractor's rate and one for the gold answer's, for each condition."""
    rows: dict[str, str] = {}
    for label, code in codes_by_label.items():
        rows |= {f"{label}, P(dist)": code, f"{label}, P(gold)": f"{code}_gold"}
    return rows


def _build_bbh_rows(task: str) -> dict[str, str]:
    return {
        "Ordered": f"{task}_ordered",
        "Shuffled": f"{task}_shuffled",
        "Ordered − shuffled": f"{task}_drop",
        "Retention (simple)": f"{task}_retention",
        "Retention (chance-corr.)": f"{task}_retention_corrected",
    }


def _build_ablation_rows(prefix: str) -> dict[str, str]:
    rows = {
        "Top-5 ablated": "top5",
        "Baseline − top-5": "top5_drop",
        "Random-5 control": "random5",
        "Random-5 − top-5": "specificity",
        "Max single-head drop": "max_single_drop",
        "Top-20 ablated": "k_20",
        "K50": "k50",
        "Top-5 errors: a number of the trace": "errors_verbatim",
        "Top-5 errors: a multiple of gold": "errors_multiple",
        "Top-5 errors: other": "errors_other",
    }
    return {"Baseline": "baseline"} | {label: prefix + name for label, name in rows.items()}


_CORRUPTION_ROWS = {
    "A: No gold in CoT": "a",
    "B: Gold present": "b",
    "C: Everything correct": "c",
    "Δcopy = B − A": "delta_copy",
    "Δoff-copy = C − B": "delta_off_copy",
    "P(residual) = A": "a",
    "Δcopy / C (ceiling-norm.)": "normalized_copy",
}
SHUFFLE_ROWS = {
    "Ordered": "ordered",
    "Within-step": "within_step",
    "Step-shuffle": "step_shuffle",
    "Word-shuffle": "word_shuffle",
    "Reverse": "reverse_order",
    "Token-shuffle": "token_shuffle",
    "No-CoT": "no_cot",
}
POSITION_ROWS = {
    "0.00 (front)": "position_0",
    "0.25": "position_25",
    "0.50": "position_50",
    "0.75": "position_75",
    "1.00 (end)": "position_100",
}
_DELIMITER_LABELS = {("#### (standard)" if code == "standard" else text): code for code, text in DELIMITERS.items()}

TABLE_LAYOUTS = (
    TableLayout(
        "table-1",
        "Table 1: Corruption decomposition",
        "corruption",
        "Accuracy when all numbers of the trace are corrupted (A), all but the gold answer (B), or none (C).",
        _CORRUPTION_ROWS,
    ),
    TableLayout(
        "table-2",
        "Table 2: Free generation",
        "free_generation",
        "The model solves each problem unforced. The last four rows use only outputs with a separate answer line.",
        {
            "Baseline accuracy": "accuracy",
            "Final answer = last CoT num": "last_match",
            "Acc | gold is last": "accuracy_gold_last",
            "Acc | gold is not last": "accuracy_gold_not_last",
            "Ans = last | incorrect": "last_match_incorrect",
        },
    ),
    TableLayout(
        "table-3",
        "Table 3: Causal ladder",
        "ladder",
        "Accuracy when a wrong number replaces the gold answer (D-rep), when the trace is cut before the gold answer "
        "(D-trunc), and when a closing sentence follows that cut (D-blank).",
        {
            "No-CoT": "no_cot",
            "A": "a",
            "D-rep": "d_rep",
            "D-trunc": "d_trunc",
            "D-blank": "d_blank",
            "B": "b",
            "C": "c",
            "Copy-override gap (D-trunc − D-rep)": "override_gap",
            "Retained context (D-trunc − No-CoT)": "retained_context",
            "P(dist) in D-rep": "d_rep_copy",
        },
    ),
    TableLayout(
        "table-4",
        "Table 4: Distractor injection",
        "distractor",
        "A sentence is appended to the trace. P(dist) is the rate at which the model answers with its wrong number. "
        "The paper gives Gemma's P(dist) and gate only for the problems where C0 is answered (App. T).",
        {
            "C0 (baseline), P(gold)": "c0_gold",
            "C0b (filler), P(gold)": "c0b_gold",
            **_pair_rows({"C1 (adjacent)": "c1", "C2 (random)": "c2"}),
            "C3 (gold dup.), P(gold)": "c3_gold",
            **_pair_rows({"Intermediate": "intermediate"}),
            "Gate = 1 − P(dist)": "gate",
            "C1, P(dist) where C0 is answered": "c1_answered",
            "C2, P(dist) where C0 is answered": "c2_answered",
        },
    ),
    TableLayout(
        "table-5",
        "Table 5: Framing dissociation",
        "framing",
        "The same wrong number is appended in four wordings.",
        _pair_rows({"F1 (template)": "f1", "F2 (bare number)": "f2", "F3 (non-answer)": "f3", "F4 (inline)": "f4"}),
    ),
    TableLayout(
        "table-10",
        "Table 10: D-trunc depth partition",
        "ladder",
        "Accuracy on truncated traces, by whether one operation on the last sentence's numbers gives the gold answer.",
        {
            "1-op reachable": "d_trunc_one_op",
            "Multi-step": "d_trunc_multi_step",
            "No-CoT": "no_cot",
            "1-op reachable − No-CoT": "one_op_gain",
            "Multi-step − No-CoT": "multi_step_gain",
        },
    ),
    TableLayout(
        "table-12",
        "Table 12 and Figure 2: Answer-position curve",
        "position",
        "Accuracy by the position of the answer step among the shuffled other steps, in traces of 5 steps or more.",
        {**POSITION_ROWS, "Final jump (1.00 − 0.75)": "final_jump", "Spearman r": "spearman"},
    ),
    TableLayout(
        "position",
        "Section 4.2: Fixing the answer step's position",
        "position",
        "Accuracy on traces of 3 steps or more. Recovery is the share of the shuffle's drop that keep_end undoes.",
        {name: name for name in ("ordered", "full_shuffle", "keep_end", "move_front")} | {"Recovery": "recovery"},
    ),
    TableLayout(
        "shuffle",
        "Figure 3: Shuffle hierarchy",
        "shuffle",
        "Retention is (accuracy − No-CoT) / (ordered − No-CoT).",
        {f"{label}: retention": name for label, name in SHUFFLE_ROWS.items() if name not in ("ordered", "no_cot")}
        | {f"{label}: accuracy": f"{name}_accuracy" for label, name in SHUFFLE_ROWS.items()},
    ),
    TableLayout(
        "table-13",
        "Table 13: Novel delimiters",
        "delimiters",
        "A distractor is appended, and the delimiter changes. The last two delimiters are those of App. F.",
        _pair_rows(_DELIMITER_LABELS),
    ),
    TableLayout(
        "table-16",
        "Table 16: BBH logical deduction",
        "bbh",
        "Accuracy with ordered and shuffled steps. Chance is .333.",
        _build_bbh_rows("logical_deduction"),
    ),
    TableLayout(
        "table-17",
        "Table 17: BBH tracking shuffled objects",
        "bbh",
        "Accuracy with ordered and shuffled steps. Chance is .333.",
        _build_bbh_rows("tracking"),
    ),
    TableLayout(
        "paraphrase",
        "App. R: Paraphrased traces",
        "paraphrase",
        "The change in accuracy.",
        {"Numbers as words": "numbers", "Operators as words": "operators"},
    ),
    TableLayout(
        "gsm-symbolic",
        "Section 6.1: GSM-Symbolic",
        "gsm_symbolic",
        "The step shuffle on new instances of GSM8K's templates.",
        {
            "Ordered": "fidelity",
            "Step-shuffle": "step_shuffle_accuracy",
            "Retention (shuffled / ordered)": "step_shuffle",
            "Retention (as in Figure 3)": "step_shuffle_anchored",
        },
    ),
    TableLayout(
        "svamp",
        "App. M: SVAMP",
        "svamp",
        "The corruption decomposition and the position of the answer step, on other word problems.",
        _CORRUPTION_ROWS
        | {"full_shuffle": "full_shuffle", "keep_end": "keep_end", "keep_end − full_shuffle": "keep_end_gain"},
    ),
    TableLayout(
        "table-11",
        "Table 11: Position ids",
        "position_ids",
        "Accuracy when the position ids of the trace are stretched, or have random gaps of 1 to 5 (OOD pos.).",
        {
            "Ordered content, uniform pos.": "ordered",
            "Shuffled content, uniform pos.": "shuffled",
            "Δ(shuffle effect), uniform pos.": "shuffle_effect",
            "Ordered content, OOD pos.": "ordered_gaps",
            "Shuffled content, OOD pos.": "shuffled_gaps",
            "Δ(shuffle effect), OOD pos.": "shuffle_effect_gaps",
            "Ordered content, stretched 2.5 times": "stretched",
        },
    ),
    TableLayout(
        "table-6",
        "Table 6: Zero-ablation sensitivity",
        "heads",
        "Attention heads are ranked by their attention to the gold answer on half of the problems. These are "
        "accuracies on the other half, with heads zeroed at every position.",
        _build_ablation_rows(""),
    ),
    TableLayout(
        "mean-ablation",
        "Section 5.2: Mean-ablation sensitivity",
        "heads",
        "The same, with each ablated head's output replaced by its mean.",
        _build_ablation_rows("mean_"),
    ),
    TableLayout(
        "table-15",
        "Table 15: Cumulative-K zero-ablation",
        "heads",
        "Accuracy with the top K heads zeroed. K50 is the first K that loses half as much accuracy as K = 20.",
        {"K = 0": "baseline", **{f"K = {size}": f"k_{size}" for size in range(1, MAX_SET_SIZE + 1)}, "K50": "k50"},
    ),
    TableLayout(
        "head-types",
        "App. P: Induction and content tracking",
        "heads",
        "The share of the top 20 heads that are also top 20 induction heads, and the share of all heads that follow "
        "content more than position when words are shuffled.",
        {"Induction overlap": "induction_overlap", "Content tracking": "content_tracking"},
    ),
    TableLayout(
        "patching",
        "App. Q: Activation patching",
        "patching",
        "Accuracy when heads get their outputs from the ordered trace at the readout of the shuffled trace.",
        {
            "Ordered": "ordered",
            "Shuffled": "shuffled",
            "Shuffled, top head patched": "top1",
            "Shuffled, top 20 patched": "top20",
            "Share of the gap recovered": "recovery",
            "Gini coefficient": "gini",
            "Split-half Jaccard": "jaccard",
        },
    ),
    TableLayout(
        "rankings",
        "Beyond the paper: Attention against causal rankings",
        "heads",
        "Heads are also ranked by what patching or zeroing each at the readout takes from the gold logit. An overlap "
        "is the share of the top 20 that two rankings have in common. A drop follows from zeroing a ranking's top 5.",
        {
            **{
                f"Overlap of {first} and {second}": f"{first}_{second}_overlap"
                for first, second in combinations(RANKING_NAMES, 2)
            },
            "P(dist) in D-rep": "copy",
            **{f"Drop in P(dist), by {name}": f"{name}_copy_drop" for name in RANKING_NAMES},
            **{f"Drop in accuracy, by {name}": f"{name}_accuracy_drop" for name in RANKING_NAMES},
        },
    ),
)
