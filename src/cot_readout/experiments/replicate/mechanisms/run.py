"""Runs `heads` and `patching`: scores the heads on one half of the solved traces, and tests them on the other half."""

from collections.abc import Sequence
from contextlib import suppress
from itertools import count
from typing import NamedTuple

from cot_readout.conditions.context import Condition
from cot_readout.conditions.protocol.corruption import d_rep
from cot_readout.conditions.protocol.shuffles import ordered, step_shuffle
from cot_readout.data.traced_item import TracedItem
from cot_readout.errors import Skip, UnsupportedModelError
from cot_readout.execution.batching import Stage
from cot_readout.execution.session import Session
from cot_readout.experiments.heads.controls import sample_layer_matched_heads
from cot_readout.experiments.replicate.mechanisms import tasks
from cot_readout.experiments.replicate.mechanisms.head_statistics import HeadScoreTable
from cot_readout.experiments.replicate.mechanisms.measurer import HeadSetTester, score_heads, screen_patches
from cot_readout.experiments.replicate.mechanisms.metrics import compute_specificity_p_value
from cot_readout.experiments.replicate.mechanisms.tasks import HeadTask
from cot_readout.experiments.replicate.readouts import ReadoutBuilder
from cot_readout.experiments.replicate.records import ProtocolRow
from cot_readout.hashing import compute_digest, create_seeded_random
from cot_readout.models.attention import Heads

_MAX_PROMPT_TOKENS = 1536
_MAX_RANKING_ITEMS = 100
_MAX_ABLATION_ITEMS = 100
_MAX_PATCHING_ITEMS = 150


class _TraceSplit(NamedTuple):
    ranking_traces: list[TracedItem]
    test_traces: list[TracedItem]


class _TaskRunner:
    """Runs the tasks that a run lacks for its test traces. Mean ablation averages over its ranking traces."""

    def __init__(self, session: Session, split: _TraceSplit) -> None:
        self._session = session
        self._traces = split.test_traces
        builders = (ReadoutBuilder(session.setup.prompt_builder, traced) for traced in split.ranking_traces)
        self._tester = HeadSetTester([builder.build_readout(ordered).request.ids for builder in builders])
        self._mean_digest = compute_digest(self._tester.mean_prompts)

    def run_tasks(self, head_tasks: Sequence[HeadTask], label: str) -> list[ProtocolRow]:
        """Return the rows of `head_tasks` on all test traces."""
        session = self._session
        tasks_by_key = {task.build_key(self._mean_digest): task for task in head_tasks}
        session.add_to_scope([traced.item.key for traced in self._traces], list(tasks_by_key))
        completed_tasks = session.store.get_completed_tasks()
        jobs = [
            (traced, {key: task for key, task in tasks_by_key.items() if (traced.item.key, key) not in completed_tasks})
            for traced in self._traces
        ]
        session.run_stage(self._tester.run_tasks, [(traced, pending) for traced, pending in jobs if pending], label)
        return _read_rows(session, self._traces, list(tasks_by_key))


def run_head_ablations(session: Session, traces: list[TracedItem], significance_level: float) -> None:
    """Rank the heads by attention mass, and ablate the top heads and random sets until their test is decided."""
    split = _split_traces(session, traces, d_rep, _MAX_ABLATION_ITEMS)
    scores = _score_traces(session, score_heads, tasks.HEAD_SCORES, split.ranking_traces, "attention")
    ranking = scores.rank_heads("attention")
    runner = _TaskRunner(session, split)
    rows = runner.run_tasks(_plan_ranked_tasks(scores), "Ablating the top heads")
    heads_per_layer = 1 + max(head for _, head in ranking)
    for ablation in tasks.ABLATIONS:
        for first_draw in count(0, tasks.RANDOM_SET_COUNT):
            random_tasks = []
            for draw in range(first_draw, first_draw + tasks.RANDOM_SET_COUNT):
                random = create_seeded_random(session.setup.config.seed, "random heads", draw)
                heads = sample_layer_matched_heads(ranking[: tasks.TOP_SET_SIZE], heads_per_layer, random)
                random_tasks.append(HeadTask(tasks.format_random_name(ablation), heads, ablation, draw=draw))
            rows += runner.run_tasks(random_tasks, f"Ablating random sets ({ablation}), from set {first_draw + 1}")
            p_value, has_ended = compute_specificity_p_value(rows, ablation)
            if has_ended or p_value <= significance_level:
                break


def run_head_patching(session: Session, traces: list[TracedItem]) -> None:
    """Rank the heads by patching them from the ordered into the shuffled trace, and patch the top heads together."""
    split = _split_traces(session, traces, step_shuffle, _MAX_PATCHING_ITEMS)
    scores = _score_traces(session, screen_patches, tasks.PATCHING_SCORES, split.ranking_traces, "recovery")
    ranking = scores.rank_heads("recovery")
    head_sets: dict[str, Heads] = {"shuffled": (), "top1": ranking[:1], "top20": ranking[: tasks.MAX_SET_SIZE]}
    head_tasks = [HeadTask("patching_ordered", ())]
    head_tasks += [HeadTask(f"patching_{name}", heads, "patch", step_shuffle.name) for name, heads in head_sets.items()]
    _TaskRunner(session, split).run_tasks(head_tasks, "Patching the top heads")


def _split_traces(session: Session, traces: list[TracedItem], condition: Condition, max_test_count: int) -> _TraceSplit:
    """Split the traces to which `condition` applies by alternation, so that a larger run keeps each in its half."""
    traces_by_question: dict[str, TracedItem] = {}
    for traced in traces:
        builder = ReadoutBuilder(session.setup.prompt_builder, traced)
        with suppress(Skip):
            if max(len(builder.build_readout(edit).request.ids) for edit in (ordered, condition)) <= _MAX_PROMPT_TOKENS:
                traces_by_question.setdefault(traced.item.question, traced)
    usable_traces = list(traces_by_question.values())
    if len(usable_traces) < 2:
        raise UnsupportedModelError(
            f"It needs 2 traces of at most {_MAX_PROMPT_TOKENS:,} tokens to which `{condition.name}` applies, but "
            f"there are {len(usable_traces)}."
        )
    return _TraceSplit(usable_traces[::2][:_MAX_RANKING_ITEMS], usable_traces[1::2][:max_test_count])


def _score_traces(
    session: Session, stage: Stage[TracedItem], task_key: str, traces: list[TracedItem], score_name: str
) -> HeadScoreTable:
    session.add_to_scope([traced.item.key for traced in traces], [task_key])
    completed_tasks = session.store.get_completed_tasks()
    pending_traces = [traced for traced in traces if (traced.item.key, task_key) not in completed_tasks]
    session.run_stage(stage, pending_traces, "Scoring heads")
    rows = _read_rows(session, traces, [task_key])
    scores = HeadScoreTable(rows, session.setup.config.seed)
    if not scores.has_scores(score_name):
        raise UnsupportedModelError(f"All {len(rows)} ranking items are skipped, the first because {rows[0].reason}.")
    return scores


def _read_rows(session: Session, traces: list[TracedItem], task_keys: list[str]) -> list[ProtocolRow]:
    return [row for traced in traces for row in session.store.read_rows(ProtocolRow, traced.item.key, task_keys)]


def _plan_ranked_tasks(scores: HeadScoreTable) -> list[HeadTask]:
    ranking = scores.rank_heads("attention")[: tasks.MAX_SET_SIZE]
    head_tasks = [HeadTask(tasks.HEADS_BASELINE, ())]
    for ablation in tasks.ABLATIONS:
        for rank, head in enumerate(ranking, start=1):
            head_tasks.append(HeadTask(tasks.format_top_name(ablation, rank), ranking[:rank], ablation))
            if rank <= tasks.TOP_SET_SIZE:
                head_tasks.append(HeadTask(tasks.format_single_name(ablation, rank), (head,), ablation))
    head_tasks.append(HeadTask(tasks.format_ranking_name("none", d_rep.name), (), edit_name=d_rep.name))
    for ranking_name in tasks.RANKING_NAMES:
        if heads := scores.rank_heads(ranking_name)[: tasks.TOP_SET_SIZE]:
            for edit_name in (ordered.name, d_rep.name):
                head_tasks.append(
                    HeadTask(tasks.format_ranking_name(ranking_name, edit_name), heads, "zero", edit_name)
                )
    return head_tasks
