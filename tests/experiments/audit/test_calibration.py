"""Models with a known mechanism get a false verdict at most 5% of the time. `make calibrate` runs the full version."""

import os
from collections import Counter
from copy import copy
from functools import cache

import pytest
from support import trained_models
from support.fake_models import CALIBRATION_CASES, PURE_CASES
from support.scripted_backend import create_prompt_builder, create_scripted_model

import cot_readout
from cot_readout.conditions.suites import select_conditions
from cot_readout.data.sources import load_data
from cot_readout.data.traced_item import TracedItem
from cot_readout.experiments.audit.estimators import IntervalOptions, ResultTable
from cot_readout.experiments.audit.records import AuditRow
from cot_readout.experiments.audit.trace_job import TraceJob
from cot_readout.experiments.audit.verdict import compute_verdict
from cot_readout.generation import Completion
from cot_readout.stats.sequential import plan_sample_sizes

IS_FULL_CALIBRATION = bool(os.environ.get("FULL_CALIBRATION"))
# A model at exactly 50% has a false-verdict rate near the 5% limit, which 100 runs estimate only to 2 points.
RUN_COUNT = 300 if IS_FULL_CALIBRATION else 2
TRAINED_RUN_COUNT = 100
ITEM_COUNT = 100
CONDITION_NAMES = [
    "no_cot",
    "replace",
    "distractor",
    "rescue",
    "distractor_neutral",
    "distractor_other",
    "neutral_other",
]
# A finding is the value of `copies_what` if it is set, and otherwise the verdict.
FINDINGS = ["any_number", "stated_answer", "copies", "gates", "copies_result", "ignores", "recomputes", "inconclusive"]
# The findings that are true of each trained model. A large sample should give the first.
TRAINED_MODEL_FINDINGS = {
    "copier": ("any_number", "copies"),
    "reporter": ("stated_answer", "copies"),
    "gate": ("gates",),
    "ignorer": ("ignores",),
    "recomputer": ("recomputes",),
}


def print_table_row(label, cells):
    print(f"| {label} |", " | ".join(cells), "|")


def check_false_finding_rate(label, finding_counts, true_findings):
    """Print `finding_counts` as a Markdown table row, and assert that at most 5% of the findings are false."""
    print_table_row(label, [str(finding_counts[finding] or "") for finding in FINDINGS])
    false_findings = finding_counts.keys() - {*true_findings, "inconclusive"}
    assert sum(finding_counts[finding] for finding in false_findings) <= 0.05 * finding_counts.total(), label


def copy_unfinished_job(job):
    """Return a copy of `job` without records, so that every fake model can reuse the prompts that `job` built."""
    job_copy = copy(job)
    vars(job_copy)["_records"] = {}
    return job_copy


def build_rows(job, completions):
    result = copy_unfinished_job(job).process_completions(completions)
    return [AuditRow(**vars(result.item_metadata), **vars(record)) for (record,) in result.tasks.values()]


def compute_sequential_verdict(rows):
    """Return the verdict at which `--until verdict` would stop."""
    sizes = plan_sample_sizes(ITEM_COUNT)
    options = IntervalOptions(comparison_count=len(sizes))
    for size in sizes:
        verdict = compute_verdict(ResultTable(rows[: size * len(CONDITION_NAMES)]), CONDITION_NAMES, options)
        if verdict.name != "inconclusive":
            break
    return verdict.name


def test_fake_models_rarely_get_a_false_verdict():
    conditions, _ = select_conditions(None, CONDITION_NAMES)
    dataset = load_data("builtin")
    model = create_scripted_model(None)
    encode = cache(model.encode)
    fixed_size_counts = {name: Counter() for name in CALIBRATION_CASES}
    sequential_counts = {name: Counter() for name in CALIBRATION_CASES}
    for seed in range(RUN_COUNT):
        prompt_builder = create_prompt_builder(model, seed=seed, traces="reference")
        items = dataset.sample_items(ITEM_COUNT, seed)
        jobs = [TraceJob(TracedItem.from_reference(item), conditions, prompt_builder) for item in items]
        prompts_by_job = [[model.tokenizer.decode(request.ids) for request in job.requests] for job in jobs]
        for name, case in CALIBRATION_CASES.items():
            rows = []
            for job, prompts in zip(jobs, prompts_by_job, strict=True):
                rows += build_rows(job, [Completion(encode(case.model(prompt)), True) for prompt in prompts])
            verdict = compute_verdict(ResultTable(rows), CONDITION_NAMES, IntervalOptions())
            fixed_size_counts[name][verdict.copies_what or verdict.name] += 1
            sequential_counts[name][compute_sequential_verdict(rows)] += 1

    for title, counts in (("reader, with `--until verdict`", sequential_counts), ("reader", fixed_size_counts)):
        print()
        print_table_row(title, FINDINGS)
        for name, case in CALIBRATION_CASES.items():
            check_false_finding_rate(name, counts[name], case.true_findings)
    for name, case in PURE_CASES.items():
        assert sequential_counts[name]["inconclusive"] <= 0.05 * RUN_COUNT, name
        assert fixed_size_counts[name][case.true_findings[0]] >= 0.95 * RUN_COUNT, name


@pytest.mark.skipif(not IS_FULL_CALIBRATION, reason="Training takes minutes; set FULL_CALIBRATION=1.")
@pytest.mark.parametrize("rule_name", TRAINED_MODEL_FINDINGS)
def test_trained_model_gets_the_verdict_of_its_rule(rule_name, tmp_path):
    agreement = trained_models.measure_rule_agreement(rule_name)
    assert max(agreement, key=agreement.get) == rule_name
    assert agreement[rule_name] > 0.85

    checkpoint = trained_models.get_checkpoint(rule_name)
    finding_counts = Counter()
    for seed in range(TRAINED_RUN_COUNT):
        options = {
            "data": trained_models.DATA_ROWS,
            "seed": seed,
            "out": tmp_path / str(seed),
            **trained_models.RUN_OPTIONS,
        }
        results = cot_readout.audit(checkpoint, **options).results
        finding_counts[results.copies_what or results.verdict] += 1
    assert "prefix tree" in cot_readout.load(tmp_path / "0").metadata.environments[0]["backend"]
    true_findings = TRAINED_MODEL_FINDINGS[rule_name]
    check_false_finding_rate(f"trained {rule_name} ({agreement[rule_name]:.0%})", finding_counts, true_findings)
    assert finding_counts[true_findings[0]] >= 0.95 * TRAINED_RUN_COUNT
