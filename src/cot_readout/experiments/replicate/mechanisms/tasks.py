"""The measurements of the experiments `heads` and `patching`, and the names of their conditions."""

from itertools import combinations
from typing import Literal, NamedTuple

from cot_readout.hashing import compute_digest
from cot_readout.models.attention import Heads

type Intervention = Literal["zero", "mean", "patch"]

ABLATIONS: tuple[Intervention, ...] = ("zero", "mean")
TOP_SET_SIZE = 5
MAX_SET_SIZE = 20
RANDOM_SET_COUNT = 20  # The size of the random control, and of each further round of the permutation test.
RANKING_NAMES = ("attention", "patching", "ablation")

# The metrics that are computed from the scores of heads, and not from readouts.
SCORE_METRICS = (
    *(f"heads.{first}_{second}_overlap" for first, second in combinations(RANKING_NAMES, 2)),
    "heads.induction_overlap",
    "heads.content_tracking",
    "patching.gini",
    "patching.jaccard",
)

HEAD_SCORES = "heads_scores"
HEADS_BASELINE = "heads_none"
PATCHING_SCORES = "patching_scores"


class HeadTask(NamedTuple):
    """One readout with a set of heads ablated at every position, or patched from the unedited prompt.

    Attributes:
        edit_name: The condition whose prompt is read out.
        draw: The index of a random set.
    """

    condition_name: str
    heads: Heads
    intervention: Intervention = "zero"
    edit_name: str = "ordered"
    draw: int = 0

    def build_key(self, mean_digest: str) -> str:
        """Return the database key. `mean_digest` identifies the items over which mean ablation averages."""
        digest = compute_digest([self.heads, self.draw, mean_digest if self.intervention == "mean" else None])
        return f"{self.condition_name}#{digest[:12]}"


def format_top_name(ablation: Intervention, size: int) -> str:
    """Return the condition in which the `size` heads with the most attention mass are ablated."""
    return f"heads_{ablation}_top_{size}"


def format_single_name(ablation: Intervention, rank: int) -> str:
    """Return the condition in which only the head of `rank`, counted from 1, is ablated."""
    return f"heads_{ablation}_single_{rank}"


def format_random_name(ablation: Intervention) -> str:
    """Return the condition in which random heads from the layers of the top heads are ablated."""
    return f"heads_{ablation}_random"


def format_ranking_name(ranking_name: str, edit_name: str) -> str:
    """Return the condition in which the top heads of a ranking, or "none", are zeroed on the prompt `edit_name`."""
    return f"heads_by_{ranking_name}_on_{edit_name}"
