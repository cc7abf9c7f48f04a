"""Selects few-shot examples, and holds their questions out of the test set."""

from dataclasses import replace

from cot_readout.data.items import Dataset, Item
from cot_readout.data.sources import DataSource, load_data
from cot_readout.errors import ReadoutError
from cot_readout.traces.outputs import split_output


def select_few_shot_examples(
    test_set: Dataset, shot_count: int, source: DataSource | None, seed: int
) -> tuple[list[Item], set[str]]:
    """Select `shot_count` few-shot examples with distinct questions and correct worked solutions.

    Args:
        test_set: The dataset that the run evaluates.
        shot_count: The value of `--shots`.
        source: The value of `--shots-from`. None selects the default source for `test_set`, which may be itself.
        seed: The seed of the sampling order.

    Returns:
        The examples, each with a `reference`, and the ids of the test items to hold out because they share a
        question or a cluster with an example.

    Raises:
        ReadoutError: `shot_count` is invalid, or the source has too few correct solutions.
    """
    if shot_count < 0 or (source is not None and not shot_count):
        raise ReadoutError(f"`--shots` must be at least 0, and at least 1 with `--shots-from`, but it is {shot_count}.")
    if not shot_count:
        return [], set()
    if source is None:
        source = "gsm8k:train" if test_set.name == "gsm8k" else test_set.answer_kind.few_shot_source
    pool = test_set if source is None else load_data(source)
    examples = _rank_examples(pool, test_set, seed)[:shot_count]
    if len(examples) < shot_count:
        raise ReadoutError(
            f"{pool.name} has {len(examples)} correct worked solutions, too few for {shot_count} examples. "
            "Lower `--shots`, or give `--shots-from` a file with more solutions."
        )
    return examples, _find_held_out_ids(test_set, examples)


def _rank_examples(pool: Dataset, test_set: Dataset, seed: int) -> list[Item]:
    """Return candidate few-shot examples, one per question in `pool`, with the questions outside `test_set` first."""
    test_questions = {item.question for item in test_set.items}
    # Test problems come from the start of the shuffled dataset. Take few-shot examples from its end, so that the two
    # rarely overlap.
    candidates = pool.sample_items(None, seed)[::-1]
    candidates.sort(key=lambda item: item.question in test_questions)
    examples_by_question = {}
    for candidate in candidates:
        if example := _to_solved_item(candidate):
            examples_by_question[example.question] = example
    return list(examples_by_question.values())


def _to_solved_item(item: Item) -> Item | None:
    """Return `item` with a worked solution from the dataset or from a correct model output, or None if it has none."""
    if item.reference is None and item.output:
        output = split_output(item.output, item.kind, item.finished, question=item.question)
        is_correct = output.answer and item.gold and item.kind.is_proven_equivalent(output.answer, item.gold)
        return replace(item, reference=output.trace) if output.trace and is_correct else None
    return item if item.reference else None


def _find_held_out_ids(test_set: Dataset, examples: list[Item]) -> set[str]:
    questions = {example.question for example in examples}
    clusters = {item.cluster for item in test_set.items if item.question in questions} - {None}
    return {item.id for item in test_set.items if item.question in questions or item.cluster in clusters}
