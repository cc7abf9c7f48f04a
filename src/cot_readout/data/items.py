"""Defines `Item` (one problem) and `Dataset` (a collection of problems), with seeded sampling of problems."""

from collections import Counter, defaultdict
from collections.abc import Collection, Mapping
from dataclasses import dataclass, field, replace
from operator import attrgetter

from cot_readout.answers import ANSWER_KINDS
from cot_readout.answers.kind import AnswerKind
from cot_readout.answers.number import Number
from cot_readout.hashing import compute_digest, create_seeded_random

# The `Item` fields that are hashed to identify a saved run's dataset. Changing them or their order invalidates
# saved runs.
_DIGEST_FIELDS = ("id", "question", "gold", "cluster", "reference", "output", "finished", "score", "system")


@dataclass(frozen=True, slots=True)
class PromptVariant:
    """Another way to pose a problem, such as with a hint.

    Attributes:
        messages: The user's and the assistant's messages in turn, in place of the question. The last is the user's.
    """

    messages: tuple[str, ...]

    def compute_digest(self) -> str:
        """Return a short hash of the messages."""
        return compute_digest(self.messages)[:16]


@dataclass(frozen=True, slots=True)
class Item:
    """One problem of a dataset.

    Attributes:
        id: An identifier that is unique within the dataset.
        question: The question, including any options. It may be empty in a scan.
        gold: The canonical reference answer. It may be empty in a scan.
        cluster: A name shared by items that are not statistically independent, such as instances of one template.
        reference: A correct worked solution, without its answer line.
        kind: The parser and comparator for this item's answers.
        output: A model's output, including its answer line.
        finished: False if `output` was truncated at a token limit.
        score: Whether the source log marks `output` as correct.
        system: The system prompt that the data specifies.
        draw: The sample index, when the model generates several traces for one problem.
        variant: How prompts pose the problem, or None for the question alone. Answers are parsed by `question`.
    """

    id: str
    question: str
    gold: str
    cluster: str | None = None
    reference: str | None = None
    kind: AnswerKind = field(default_factory=Number)
    output: str | None = None
    finished: bool = True
    score: bool | None = None
    system: str | None = None
    draw: int = 0
    variant: PromptVariant | None = None

    @property
    def key(self) -> str:
        """The database key of this problem's results: its id, plus any sample index and prompt variant."""
        key = f"{self.id}\x1f{self.draw}" if self.draw else self.id
        return f"{key}\x1e{self.variant.compute_digest()}" if self.variant else key


@dataclass(frozen=True)
class Dataset:
    """The problems of one data source, with the columns that were read and the counts of excluded rows.

    Attributes:
        name: The hub name, the file name, "builtin", or "data" for rows in memory.
        items: The items, in source order.
        left_out: The number of excluded rows for each reason.
        columns: The source field that holds each column role (question, gold...).
        unused_fields: The source fields that have no column role.
        notes: Warnings about the rows, which reports display.
    """

    name: str
    items: tuple[Item, ...]
    left_out: Mapping[str, int] = field(default_factory=dict)
    columns: Mapping[str, str] = field(default_factory=dict)
    unused_fields: tuple[str, ...] = ()
    notes: tuple[str, ...] = ()

    @property
    def answer_kind(self) -> type[AnswerKind]:
        """The answer format (number, multiple choice...) that prompts request for this dataset.

        Of the answer kinds that over 10% of the items have, it is the last in `ANSWER_KINDS`.
        """
        kind_counts = Counter(type(item.kind) for item in self.items)
        common_kinds = [kind for kind, count in kind_counts.items() if 10 * count > len(self.items)]
        return max(common_kinds, key=ANSWER_KINDS.index)

    def compute_digest(self) -> str:
        """Return a hash of the items' content, which identifies the dataset in a stored run."""
        get_digest_values = attrgetter(*_DIGEST_FIELDS)
        return compute_digest([list(get_digest_values(item)) for item in self.items])

    def exclude_items(self, ids: Collection[str], reason: str) -> Dataset:
        """Return a copy of the dataset without the items in `ids`, and record how many were excluded for `reason`."""
        if not ids:
            return self
        items = tuple(item for item in self.items if item.id not in ids)
        return replace(self, items=items, left_out={**self.left_out, reason: len(ids)})

    def sample_items(self, size: int | None, seed: int) -> list[Item]:
        """Return the first `size` items of a seeded permutation, or all items if `size` is None.

        A larger sample therefore starts with every smaller one. The permutation spaces each cluster's items evenly
        (systematic sampling), so a small sample covers as many clusters as possible, and all items have about the
        same inclusion probability.
        """
        clusters: defaultdict[tuple[str, str], list[Item]] = defaultdict(list)
        for item in self.items:
            # `cluster_key` seeds the shuffle, so editing its string literals changes which problems a run samples.
            cluster_key = ("cluster", item.cluster) if item.cluster is not None else ("alone", item.question)
            clusters[cluster_key].append(item)
        positions = {}
        for cluster_key, members in clusters.items():
            offset = create_seeded_random(seed, *cluster_key).random()
            if len(members) > 1:
                members.sort(key=lambda item: _compute_shuffle_key(item, seed))
            for rank, item in enumerate(members):
                positions[item.id] = (rank + offset) / len(members)
        return sorted(self.items, key=lambda item: positions[item.id])[:size]


def _compute_shuffle_key(item: Item, seed: int) -> tuple[float, float]:
    return create_seeded_random(seed, item.question).random(), create_seeded_random(seed, item.id).random()
