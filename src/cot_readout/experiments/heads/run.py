"""Runs the `heads` experiment: ranks attention heads on some items, and tests the top heads on held-out items."""

import copy
from collections.abc import Mapping
from dataclasses import dataclass
from itertools import islice, product
from os import PathLike
from typing import TYPE_CHECKING

from cot_readout.data.traced_item import TracedItem
from cot_readout.errors import ReadoutError, Skip
from cot_readout.execution.batching import Stage
from cot_readout.execution.session import Session, open_session
from cot_readout.execution.setup import prepare_run
from cot_readout.execution.trace_collection import collect_traces
from cot_readout.experiments.base.run import Run, finish_run
from cot_readout.experiments.heads.config import DEFAULT_RANK_ITEM_COUNT, HeadsConfig, parse_heads, parse_set_sizes
from cot_readout.experiments.heads.prompts import PASSAGES, EditedPrompt, build_edited_prompt, build_item_metadata
from cot_readout.experiments.heads.records import HeadRecord, HeadsByTask, get_ranking_score
from cot_readout.hashing import compute_digest
from cot_readout.models.attention import Heads, format_heads
from cot_readout.storage.store import ItemResult

if TYPE_CHECKING:
    from cot_readout.experiments.heads.measurer import HeadMeasurer

# The numbers of top-ranked heads and of test items for which per-token attention weights are stored.
_ATTENTION_HEAD_COUNT = 3
_ATTENTION_ITEM_COUNT = 3
# Gradients approximate each attention head's effect. At least this many top heads are then ablated and patched.
_MIN_CANDIDATE_COUNT = 40


@dataclass(frozen=True)
class _ItemSplit:
    """The prompts for ranking attention heads and the prompts for testing the top-ranked heads, both by item id."""

    ranking_prompts: dict[str, EditedPrompt]
    test_prompts: dict[str, EditedPrompt]


def run_heads(config: HeadsConfig) -> Run:
    """Run, resume or extend the search for answer-copying attention heads that `config` describes.

    Raises:
        ReadoutError: The options conflict, the backend can't ablate heads, or no item is left to test on.
    """
    if config.heads is not None and (config.top_k is not None or config.screen == "exact"):
        raise ReadoutError("`--heads` skips the search for top-ranked heads, so omit `--top-k` and `--screen`.")
    if isinstance(config.model, str | PathLike) and not config.server and config.dtype in (None, "auto", "mixed"):
        # Use float32: a single head's effect on the logits is often below the rounding error of a 16-bit float.
        config = copy.replace(config, dtype="float32")
    setup = prepare_run(config)
    if setup.model.head_shape is None:
        raise ReadoutError("This backend can't ablate heads. Run a local transformer on the fast engine.")
    layer_count, heads_per_layer = setup.model.head_shape
    named_heads = None if config.heads is None else parse_heads(config.heads, layer_count, heads_per_layer)
    set_sizes = parse_set_sizes(config.top_k, layer_count * heads_per_layer)
    rank_item_count = config.rank_items or max(1, min(DEFAULT_RANK_ITEM_COUNT, len(setup.items) // 2))
    if not named_heads and rank_item_count >= len(setup.items):
        raise ReadoutError(
            f"Ranking heads and testing them need separate items, but `--rank-items` is {rank_item_count} and `-n` "
            f"is {len(setup.items)}. Raise `-n`, or lower `--rank-items`."
        )
    from cot_readout.experiments.heads.measurer import HeadMeasurer  # A lazy import, since it loads torch.

    resolved_config = copy.replace(
        setup.config,
        rank_items=rank_item_count,
        heads=format_heads(named_heads, ",") if named_heads else None,
        top_k=None if named_heads else ",".join(map(str, set_sizes)),
    )
    uses_mean = config.ablate == "mean"
    with open_session(
        "heads",
        copy.replace(setup, config=resolved_config),
        directory_label="heads",
        ablation=config.ablate,
        items_in_the_mean=rank_item_count if uses_mean else None,
    ) as session:
        session.scope.shape = layer_count, heads_per_layer
        split = _split_items(session, config.edit, rank_item_count, hold_out=not named_heads)
        measurer = HeadMeasurer(
            scope=config.scope,
            ablation=config.ablate,
            rank_by=config.rank_by,
            uses_gradient_screen=config.screen == "gradient" and config.rank_by != "attention",
            mean_prompts=list(split.ranking_prompts.values()) if uses_mean else [],
        )
        if named_heads:
            head_sets = [named_heads]
        else:
            head_sets = _select_top_heads(session, measurer, split.ranking_prompts, set_sizes)
        _evaluate_head_sets(session, measurer, split.test_prompts, head_sets)
        session.record_completion()
        return finish_run(session.store, session.setup.config)


def _split_items(session: Session, edit_name: str, rank_item_count: int, hold_out: bool) -> _ItemSplit:
    """Split the items whose trace can be edited: `rank_item_count` to rank attention heads, the rest to test them.

    If `hold_out` is False, the ranking items are test items too.
    """
    ranking_prompts: dict[str, EditedPrompt] = {}
    test_prompts: dict[str, EditedPrompt] = {}
    skipped_items: list[tuple[TracedItem, str]] = []
    for traced_item in collect_traces(session, session.setup.items):
        try:
            prompt = build_edited_prompt(traced_item, session.setup.prompt_builder, edit_name)
        except Skip as skip:
            skipped_items.append((traced_item, str(skip)))
            continue
        if len(ranking_prompts) < rank_item_count:
            ranking_prompts[traced_item.item.id] = prompt
        elif hold_out and any(traced_item.item.question == other.item.question for other in ranking_prompts.values()):
            skipped_items.append(
                (traced_item, "its question was used for ranking heads, so it can't be a held-out test item")
            )
        else:
            test_prompts[traced_item.item.id] = prompt
    if not hold_out:
        test_prompts = ranking_prompts | test_prompts
    if not test_prompts:
        skip_note = ""
        if skipped_items:
            _, first_reason = skipped_items[0]
            skip_note = f" {len(skipped_items)} were skipped, the first because {first_reason}."
        raise ReadoutError(
            f"No item is left to test the attention heads on.{skip_note} Raise `-n`, or use other traces."
        )
    _save_skipped_items(session, skipped_items)
    return _ItemSplit(ranking_prompts, test_prompts)


def _save_skipped_items(session: Session, skipped_items: list[tuple[TracedItem, str]]) -> None:
    completed_tasks = session.store.get_completed_tasks()
    for traced_item, reason in skipped_items:
        if (traced_item.item.id, "skipped") not in completed_tasks:
            records = {"skipped": [HeadRecord(part="skipped", status="skipped", reason=reason)]}
            session.store.save_result(ItemResult(traced_item.item.id, records, build_item_metadata(traced_item)))
    session.add_to_scope([traced_item.item.id for traced_item, _ in skipped_items], ["skipped"])


def _select_top_heads(
    session: Session, measurer: HeadMeasurer, prompts: dict[str, EditedPrompt], set_sizes: list[int]
) -> list[Heads]:
    """Rank the heads on `prompts`, and return the top k heads for every k in `set_sizes`."""
    from cot_readout.experiments.heads.ranking import HeadScores  # A lazy import, since it loads scipy.

    def read_ranking() -> Heads:
        rows = Run(session.store.directory).summary_rows
        return HeadScores(rows, session.scope.shape, get_ranking_score(measurer.rank_by)).ranking

    tasks: HeadsByTask = {}
    if measurer.uses_gradient_screen or measurer.rank_by == "attention":
        # Score every head cheaply, by gradients or by attention, to select the heads to patch and ablate.
        task_key = "gradient" if measurer.uses_gradient_screen else "baseline"
        _run_missing_tasks(session, measurer.sweep_heads, prompts, {task_key: ()}, "Screening")
        candidate_count = max(_MIN_CANDIDATE_COUNT, 2 * set_sizes[-1])
        candidates = tuple(sorted(read_ranking()[:candidate_count]))
    else:
        layer_count, heads_per_layer = session.scope.shape
        candidates = tuple(product(range(layer_count), range(heads_per_layer)))
        tasks["baseline"] = ()
    tasks[_format_task_key("sweep", candidates)] = candidates
    _run_missing_tasks(session, measurer.sweep_heads, prompts, tasks, "Sweeping")
    ranking = read_ranking()
    return [ranking[:size] for size in set_sizes]


def _evaluate_head_sets(
    session: Session, measurer: HeadMeasurer, prompts: dict[str, EditedPrompt], head_sets: list[Heads]
) -> None:
    """Measure how ablating each set of heads changes the answers and the loss on prose, and record attention."""
    test_tasks = {_format_task_key("test", heads): heads for heads in [(), *head_sets]}
    passage_names = {name: name for name in PASSAGES}
    _run_missing_tasks(session, measurer.score_passages, passage_names, test_tasks, "Scoring ordinary text")
    _run_missing_tasks(session, measurer.test_head_sets, prompts, test_tasks, "Testing")

    top_heads = head_sets[-1][:_ATTENTION_HEAD_COUNT]
    attention_prompts = dict(islice(prompts.items(), _ATTENTION_ITEM_COUNT))
    attention_tasks = {_format_task_key("look", top_heads): top_heads}
    _run_missing_tasks(session, measurer.record_attention, attention_prompts, attention_tasks, "Looking")


def _format_task_key(prefix: str, heads: Heads) -> str:
    return f"{prefix}:{compute_digest(heads)[:12]}"


def _run_missing_tasks[Input](
    session: Session,
    stage: Stage[tuple[Input, HeadsByTask]],
    inputs: Mapping[str, Input],
    tasks: HeadsByTask,
    progress_label: str,
) -> None:
    """Add the measurements `tasks` to the run for every item in `inputs`, and run `stage` on those not stored yet."""
    session.add_to_scope(list(inputs), list(tasks))
    completed_tasks = session.store.get_completed_tasks()
    work_units = []
    for item_id, stage_input in inputs.items():
        missing_tasks = {task: heads for task, heads in tasks.items() if (item_id, task) not in completed_tasks}
        if missing_tasks:
            work_units.append((stage_input, missing_tasks))
    session.run_stage(stage, work_units, progress_label)
