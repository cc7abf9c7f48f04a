"""Gives items unique ids, and groups the outputs for one problem into a statistical cluster.

An id does not identify a problem, because the ids of each shard of a log may restart at 0.
"""

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import replace

from cot_readout.data.items import Dataset, Item

_REPEAT_PREFIX = "repeats of "

type _ProblemKey = str | tuple[str, str]  # The question, or the id and the gold answer if there is no question.


def assign_ids_and_clusters(items: Sequence[Item]) -> tuple[Item, ...]:
    """Make the ids of one dataset unique, and put items of the same problem in one cluster.

    A repeated id gets a suffix: "q7", then "q7#2", "q7#3" and so on. An item keeps a cluster that the data gives it.
    """
    problem_keys: list[_ProblemKey] = [item.question or (item.id, item.gold) for item in items]
    unclustered_counts = Counter(key for key, item in zip(problem_keys, items, strict=True) if item.cluster is None)
    used_ids: set[str] = set()
    repeat_counts: Counter[str] = Counter()
    first_ids: dict[_ProblemKey, str] = {}
    unique_items = []
    for key, item in zip(problem_keys, items, strict=True):
        item_id = item.id
        while item_id in used_ids:
            repeat_counts[item_id] += 1
            item_id = f"{item_id}#{repeat_counts[item_id] + 1}"
        used_ids.add(item_id)
        first_id = first_ids.setdefault(key, item_id)
        if item.cluster is None and unclustered_counts[key] > 1:
            item = replace(item, cluster=_REPEAT_PREFIX + first_id)
        unique_items.append(item if item_id == item.id else replace(item, id=item_id))
    return tuple(unique_items)


def align_clusters(datasets: Mapping[str, Dataset]) -> dict[str, Dataset]:
    """Rename clusters so that, when `datasets` are pooled, two items share one only if they are the same problem.

    Statistics group items by cluster, or else by id. If that grouping is already right, nothing is renamed.
    Clusters that the data gives are kept.
    """
    if len(datasets) < 2:
        return dict(datasets)
    items_by_location = {
        (name, item.id): item
        for name, dataset in datasets.items()
        for item in dataset.items
        if item.cluster is None or item.cluster.startswith(_REPEAT_PREFIX)
    }
    # An item without a question is the same problem as another file's item with the same id and gold answer.
    questions = {(item.id, item.gold): item.question for item in items_by_location.values() if item.question}
    names_by_problem: dict[_ProblemKey, str] = {}
    clusters = {}
    for (name, item_id), item in items_by_location.items():
        id_and_gold = ((item.cluster or "").removeprefix(_REPEAT_PREFIX) or item_id, item.gold)
        key = item.question or questions.get(id_and_gold) or id_and_gold
        clusters[name, item_id] = names_by_problem.setdefault(key, f"{item_id} of {name}")
    pairs = {(item.cluster or (item.id,), clusters[location]) for location, item in items_by_location.items()}
    if len(pairs) == len(names_by_problem) == len({default_cluster for default_cluster, _ in pairs}):
        return dict(datasets)
    return {
        name: replace(
            dataset,
            items=tuple(replace(item, cluster=clusters.get((name, item.id), item.cluster)) for item in dataset.items),
        )
        for name, dataset in datasets.items()
    }
