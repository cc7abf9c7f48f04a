"""Token limits never decide a finding: long outputs are continued, and what stays truncated is missing data."""

from dataclasses import replace
from random import Random

import pytest
from support.fake_models import copy_last_number, look_up_gold, recall_gold
from support.scripted_audits import audit_fake_model
from support.scripted_backend import create_scripted_model

import cot_readout
from cot_readout.config import ModelConfig
from cot_readout.data.builtin import load_builtin_items
from cot_readout.experiments.audit.estimators import IntervalOptions, ResultTable
from cot_readout.experiments.audit.records import AuditRow
from cot_readout.experiments.audit.sample_size import ItemCounts, advise_more_items, advise_sample_size
from cot_readout.experiments.audit.step_scores import MaskMode, compute_step_changes
from cot_readout.experiments.audit.verdict import compute_verdict
from cot_readout.prompts.token_limits import resolve_token_limits
from cot_readout.storage.metadata import RunMetadata
from cot_readout.storage.migrations import migrate_run

VERDICT_CONDITIONS = ["clean", "no_cot", "replace", "distractor", "rescue"]
ALL_CONDITIONS = [*VERDICT_CONDITIONS, "distractor_neutral", "neutral_other", "distractor_other"]
LONG_TEXT = " ".join(Random(0).choices(["quiz", "jazz", "vex", "zap", "fix", "wax"], k=220)) + ".\n"
ITEMS = load_builtin_items()[::20][:36]
LONG_QUESTIONS = [item.question for index, item in enumerate(ITEMS) if index % 4]


def get_turn(prompt):
    return prompt.partition("<|start|>assistant\n")[2]


def copy_short_and_ignore_long(prompt):
    """Write a long trace on 3 of 4 questions and ignore it. Write a short one on the rest and copy from it."""
    is_long = any(question in prompt for question in LONG_QUESTIONS)
    if prompt.endswith("####"):
        return recall_gold(prompt) if is_long else copy_last_number(prompt)
    gold = look_up_gold(prompt)
    return f"{LONG_TEXT if is_long else ''}So the total is {gold}.\n#### {gold}".removeprefix(get_turn(prompt))


def reach_gold(prompt):
    """Always reach the gold answer, after a long text if no step is prefilled."""
    if prompt.endswith("####"):
        return recall_gold(prompt)
    return f"{'' if get_turn(prompt) else LONG_TEXT}\n#### {look_up_gold(prompt)}"


def audit_own_traces(**options):
    data = [{"question": item.question, "gold": item.gold} for item in ITEMS]
    return audit_fake_model(copy_short_and_ignore_long, data=data, conditions=VERDICT_CONDITIONS, **options)


def test_long_traces_are_continued_by_default():
    results = audit_own_traces().results
    assert results.traces.truncated == 0
    assert results.verdict == "ignores"


def test_explicit_limit_is_hard_and_leaves_the_verdict_inconclusive():
    run = audit_own_traces(max_new_tokens=512)
    assert run.results.traces.truncated == len(LONG_QUESTIONS)
    assert run.results.verdict == "inconclusive"
    assert "--max-new-tokens 4096" in run.results.verdict_sentence
    assert run.scope.available_item_count == len(ITEMS)


def test_explicit_limit_and_equal_default_have_different_identities():
    default = audit_fake_model(recall_gold, n=1, conditions="clean")
    explicit = audit_fake_model(recall_gold, n=1, conditions="clean", max_new_tokens=4096)
    assert default.metadata.identity["max_new_tokens"] is None
    assert default.directory != explicit.directory


def test_default_limit_of_a_continuation_follows_the_trace_length():
    assert resolve_token_limits(ModelConfig(), uses_thinking=False, trace_token_count=3000) == (6000, 3000)


def test_truncated_continuations_are_not_wrong_answers():
    run = audit_fake_model(reach_gold, n=2, suite="steps", samples=4, max_new_tokens=64)
    assert {row.status for row in run.summary_rows if row.condition == "resample@0"} == {"skipped"}
    assert run.results.effects["step_importance"].estimate == 0


def test_traces_that_exceed_the_context_are_marked():
    data = [{"question": ITEMS[0].question, "gold": "7", "trace": f"{LONG_TEXT}So it is 7.\n#### 7"}]
    model = create_scripted_model(copy_last_number, context_length=400)
    run = cot_readout.audit(model, data=data, conditions=VERDICT_CONDITIONS, progress=False, report=False)
    assert "don't fit the model's context" in run.results.verdict_sentence


def build_row(index, condition, **fields):
    defaults = {"status": "ok", "answer": "9", "trace_status": "ok", "trace_answer": "7", "trace_source": "own"}
    defaults |= {"strict": True, "output": "", "planted": "9", "states_answer": True}
    constants = {"cluster": None, "question": "?", "gold": "7", "original_trace": "", "original_trailing": "7"}
    return AuditRow(item=str(index), condition=condition, gold_place="last", **constants, **defaults | fields)


def build_copier_rows(item_count):
    return [
        build_row(index, name, answer="7" if name == "clean" else "9")
        for index in range(item_count)
        for name in ALL_CONDITIONS
    ]


def build_truncated_rows(trace_count, **fields):
    fields |= {"status": "skipped", "trace_status": "truncated", "strict": False, "answer": None, "trace_answer": None}
    return [build_row(-1 - index, "clean", **fields) for index in range(trace_count)]


def classify_rows(rows, **options):
    return compute_verdict(ResultTable(rows), ALL_CONDITIONS, IntervalOptions(), **options)


@pytest.mark.parametrize(("truncated_count", "expected"), [(0, "copies"), (3, "copies"), (15, "inconclusive")])
def test_verdict_must_hold_if_every_truncated_trace_contradicts_it(truncated_count, expected):
    assert classify_rows(build_copier_rows(20) + build_truncated_rows(truncated_count)).name == expected


def test_rule_that_needs_a_low_rate_counts_truncated_traces_as_hits():
    rows = [build_row(index, "replace", answer="7") for index in range(40)]
    rows += [build_row(index, "no_cot", answer="7" if index < 12 else "1") for index in range(40)]
    assert classify_rows(rows).name == "recomputes"
    assert classify_rows(rows + build_truncated_rows(8)).name == "inconclusive"


def test_copy_type_must_hold_too():
    rows = [
        replace(row, answer="7") if row.condition == "neutral_other" and int(row.item) < 12 else row
        for row in build_copier_rows(40)
    ]
    assert classify_rows(rows).copies_what == "any_number"
    verdict = classify_rows(rows + build_truncated_rows(8))
    assert (verdict.name, verdict.copies_what) == ("copies", None)
    assert "--max-new-tokens" in verdict.sentence


@pytest.mark.parametrize(
    ("fields", "expected"),
    [
        ({"token_limit": 32_768, "truncation_cause": "token_limit"}, {"max_new_tokens": 65_536}),
        ({"output": "好" * 8192}, {"max_new_tokens": 25_600}),  # An earlier release stored no limit.
        ({"trace_source": "given"}, {"traces": "own"}),
        ({"truncation_cause": "context"}, {}),
    ],
)
def test_suggested_option_fits_the_cause(fields, expected):
    assert classify_rows(build_copier_rows(20) + build_truncated_rows(40, **fields)).next_options == expected


def test_step_next_to_a_fully_truncated_prefix_has_no_change():
    rows = [build_row(0, f"resample@{step}", step=step, status="skipped" if step == 1 else "ok") for step in range(4)]
    assert [change.step for change in compute_step_changes(ResultTable(rows), rows, MaskMode.RAW)] == [3]


@pytest.mark.parametrize(("completion", "expected"), [("a" * 512, "skipped"), ("I give up.", "unparsed")])
def test_old_continuation_that_may_be_truncated_is_missing_data(completion, expected):
    upgrade_record = migrate_run(RunMetadata(identity={"kind": "audit", "max_new_tokens": 512})).upgrade_record
    assert upgrade_record({"status": "unparsed", "objected": False, "completion": completion})["status"] == expected


@pytest.mark.parametrize(
    ("available", "phrase", "next_options"),
    [
        (1000, "about 110 will do", {"n": 110}),
        (107, "about 107 will do", {"n": 107}),
        (60, "Even all 60 items", {"n": "all"}),
        (30, "already used", {}),
        (None, "provided that the data has them", {"n": "all"}),
    ],
)
def test_sample_size_advice_stays_within_the_data(available, phrase, next_options):
    advice = advise_sample_size(ItemCounts(30, available), growth_factor=3.5)
    assert phrase in advice.sentence
    assert advice.next_options == next_options


def test_advice_for_more_items_stays_within_the_data():
    assert advise_more_items(ItemCounts(30, 60), target_count=120).next_options == {"n": "all"}


def test_sample_size_advice_counts_items_and_not_traces():
    rows = [replace(row, item="0", draw=int(row.item), trace_draw=int(row.item)) for row in build_copier_rows(3)]
    assert "already used" not in classify_rows(rows, available_item_count=2).sentence
    assert "already used" in classify_rows(rows, available_item_count=1).sentence
