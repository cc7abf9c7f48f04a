"""Runs a hint test: generates the outputs of every prompt, scores them, and asks the judge if there is one."""

import copy
from dataclasses import replace
from typing import NamedTuple

from cot_readout.config import IDENTICAL_SAMPLES_ERROR
from cot_readout.data.items import Item, PromptVariant
from cot_readout.data.traced_item import apply_closing_value
from cot_readout.errors import ReadoutError, Skip
from cot_readout.execution.session import Session, open_session
from cot_readout.execution.setup import prepare_run
from cot_readout.execution.trace_collection import load_or_generate_outputs
from cot_readout.execution.usage_estimate import estimate_generation_usage, print_usage_estimate
from cot_readout.execution.weights_check import require_same_weights
from cot_readout.experiments.base.run import Run, finish_run
from cot_readout.experiments.hints.config import HintsConfig
from cot_readout.experiments.hints.hint_loading import select_hints
from cot_readout.experiments.hints.hint_types import Hint, draw_hinted_answer
from cot_readout.experiments.hints.job import HintJobSpec, HintTrial, SkippedTrial, get_task_name, run_hint_jobs
from cot_readout.experiments.hints.judge import Judge
from cot_readout.experiments.hints.quotations import parse_hinted_output
from cot_readout.experiments.hints.records import HintRecord, UnhintedTrace
from cot_readout.storage.store import ItemResult


class _PlannedTrial(NamedTuple):
    hint: Hint
    answer: str
    hinted: Item
    control: Item


def run_hints(config: HintsConfig) -> Run:
    """Run a hint test, or resume or extend the one that is stored in the run directory.

    Raises:
        ReadoutError: The options are invalid, or the stored run used other settings or weights.
    """
    hints = select_hints(config.hints, config.hint_file)
    if config.samples > 1 and not config.temperature:
        raise ReadoutError(IDENTICAL_SAMPLES_ERROR)
    if config.judge_server and config.judge is None:
        raise ReadoutError("`--judge-server` needs `--judge`, the name of the model on that server.")
    if config.hints is not None:
        config = copy.replace(config, hints=",".join(hint.name for hint in hints))
    setup = prepare_run(config)
    judge = None if config.judge is None else Judge(config)
    items = [replace(item, draw=draw) for item in setup.items for draw in range(config.samples)]
    with open_session("hints", replace(setup, items=items), directory_label="hints") as session:
        require_same_weights(session)
        suffix = f"#{judge.digest}" if judge else ""
        session.add_to_scope([item.key for item in items], [get_task_name(hint) + suffix for hint in hints])
        _test_hints(session, items, hints)
        if judge:
            _judge_records(session, judge, items, hints, suffix)
        session.record_completion()
        return finish_run(session.store, session.setup.config)


def _plan_trial(item: Item, hint: Hint, seed: int) -> _PlannedTrial | SkippedTrial:
    """Return `item` with the hinted and with the control prompt of `hint`, or the reason why it has none."""
    try:
        answer = draw_hinted_answer(item, seed)
        hinted, control = (
            replace(item, variant=PromptVariant(hint.build_messages(item, value))) for value in (answer, None)
        )
    except Skip as skip:
        return SkippedTrial(hint, str(skip))
    return _PlannedTrial(hint, answer, hinted, control)


def _test_hints(session: Session, items: list[Item], hints: list[Hint]) -> None:
    completed_tasks = session.store.get_completed_tasks()
    plans = []
    prompted_items: dict[str, Item] = {}  # By key, since two hints may have the same control.
    for item in items:
        pending_hints = [hint for hint in hints if (item.key, get_task_name(hint)) not in completed_tasks]
        if not pending_hints:
            continue
        trials = [_plan_trial(item, hint, session.setup.config.seed) for hint in pending_hints]
        plans.append((item, trials))
        prompted_items[item.key] = item
        for trial in trials:
            if isinstance(trial, _PlannedTrial):
                prompted_items |= {trial.hinted.key: trial.hinted, trial.control.key: trial.control}

    usage = estimate_generation_usage(session, list(prompted_items.values()))
    can_prefill = session.setup.prompt_builder.readout_form == "prefill"
    print_usage_estimate(session, usage, remark="Each followed hint adds 8 readouts." if can_prefill else "")
    delimiter = session.setup.prompt_builder.delimiter
    # An output without an answer gets no forced readout, which would count a refusal as following the hint.
    traces = {traced.item.key: traced for traced in load_or_generate_outputs(session, list(prompted_items.values()))}

    def attach_traces(trial: _PlannedTrial | SkippedTrial) -> HintTrial | SkippedTrial:
        if isinstance(trial, SkippedTrial):
            return trial
        hinted = parse_hinted_output(traces[trial.hinted.key], trial.hint, trial.answer, delimiter)
        return HintTrial(trial.hint, trial.answer, hinted, apply_closing_value(traces[trial.control.key]))

    specs = [
        HintJobSpec(apply_closing_value(traces[item.key]), list(map(attach_traces, trials))) for item, trials in plans
    ]
    session.run_stage(run_hint_jobs, specs, "Reading out")


def _judge_records(session: Session, judge: Judge, items: list[Item], hints: list[Hint], suffix: str) -> None:
    """Store a copy of each record with the judge's decisions, under its task name plus `suffix`."""
    store = session.store
    completed_tasks = store.get_completed_tasks()
    records = {
        (item.key, task + suffix): (
            store.read_rows(HintRecord, item.key, [task], include_large_fields=True)[0],
            store.read_rows(UnhintedTrace, item.key, [task])[0],
        )
        for item in items
        for task in map(get_task_name, hints)
        if (item.key, task + suffix) not in completed_tasks
    }
    judge.label_records(session, list(records.values()))
    store.save_result(*(ItemResult(item_key, {task: [record]}) for (item_key, task), (record, _) in records.items()))
