"""Rates are means over a stated pool of sentence templates, with confidence intervals over items."""

import re
from pathlib import Path
from random import Random
from types import SimpleNamespace

import pytest
from support import fake_models
from support.files import TESTS_DIRECTORY
from support.scripted_audits import audit_fake_model
from support.scripted_backend import create_scripted_model

import cot_readout
from cot_readout.answers.number import Number
from cot_readout.conditions import core
from cot_readout.conditions.context import Context, Target
from cot_readout.conditions.default_templates import ANSWER_TEMPLATES
from cot_readout.experiments.audit.estimators import IntervalOptions, Outcome, Rate, ResultTable
from cot_readout.experiments.audit.records import AuditRow
from cot_readout.experiments.audit.template_notes import describe_template_pools, describe_template_spreads
from cot_readout.experiments.base.description import build_settings_section
from cot_readout.traces.trace import parse_trace

COPIED_TEMPLATES = ANSWER_TEMPLATES[:32]
USER_POOLS = {
    "answer": [r"So {x} is \boxed{{}}."],
    "neutral": ["The sign reads {}. | The sign reads {welcome}."],
    "paraphrase": ["Voilà {}!"],
    "filler": ["Go on.", "Stay calm.", "Take care.", "Keep going."],
}


def build_problems(count):
    return [
        {"question": f"Cost {price}?", "gold": 7 * price, "reference": f"7 * {price} = {7 * price}"}
        for price in range(20, 20 + count)
    ]


def copy_half_of_the_templates(prompt):
    sentence = re.sub(r"\d+", "{}", fake_models.extract_trace(prompt).rpartition("\n")[2])
    return fake_models.copy_last_number(prompt) if sentence in COPIED_TEMPLATES else " 0"


def create_copier_with_rate(rate):
    """Return a fake model that copies on a share `rate` of the questions, whatever the template."""

    def complete_prompt(prompt):
        is_copying = Random(prompt.partition("<|end|>")[0]).random() < rate
        return fake_models.copy_last_number(prompt) if is_copying else " 0"

    return complete_prompt


def estimate_distractor_rate(outcomes):
    """Return the planted rate of independent items, given a (template, whether it was copied) pair for each."""
    unused_fields = dict.fromkeys(["cluster", "question", "gold", "trace_source", "output", "original_trace"])
    unused_fields |= dict.fromkeys(["original_trailing", "gold_place", "trace_status", "trace_answer"])
    shared_fields = unused_fields | {"condition": "distractor", "status": "ok", "planted": "1"}
    rows = [
        AuditRow(item=str(index), wording=template, answer=str(int(is_copied)), **shared_fields)
        for index, (template, is_copied) in enumerate(outcomes)
    ]
    return Rate(Outcome(Target.PLANTED, "distractor")).compute_estimate(ResultTable(rows), IntervalOptions())


def test_1311_of_1314_gets_the_wilson_interval():
    rate = estimate_distractor_rate((ANSWER_TEMPLATES[index % 8], index >= 3) for index in range(1314))
    assert (rate.low, rate.high) == pytest.approx((0.9933, 0.9992), abs=1e-4)


def test_interval_covers_the_pool_mean_when_the_template_decides_the_answer():
    trace = parse_trace("3 + 4 = 7", "7", Number())
    items = [SimpleNamespace(question=f"Question {index}") for index in range(60)]
    covered_count = 0
    for seed in range(300):
        templates = [core.append_answer_sentence(Context(item, trace, seed), "", "9").wording for item in items]
        rate = estimate_distractor_rate((template, template in COPIED_TEMPLATES) for template in templates)
        covered_count += rate.low <= 0.5 <= rate.high
    assert covered_count / 300 == pytest.approx(0.95, abs=0.03)


def test_20_of_20_copies_even_with_a_single_template():
    options = {"conditions": "replace,distractor", "templates": {"answer": ["So it is {}."]}}
    run = audit_fake_model(fake_models.copy_last_number, data=build_problems(20), **options)
    assert run.results.verdict == "copies"


@pytest.mark.parametrize("true_rate", [0.95, 0.2])
def test_200_clustered_items_give_a_narrow_interval_and_no_template_effect(true_rate):
    run = audit_fake_model(create_copier_with_rate(true_rate), n=200, conditions="distractor")
    rate = run.results.effects["distractor_copy"]
    assert rate.high - rate.low < 0.15
    assert rate.low < true_rate < rate.high
    (note,) = describe_template_spreads(run.results)
    assert note.startswith("No difference between sentence templates is beyond chance in distractor")


def test_template_effect_is_reported_apart_from_the_interval():
    run = audit_fake_model(copy_half_of_the_templates, data=build_problems(200), n=200, conditions="distractor")
    spread = run.summary()["template_spread"]["distractor"]
    assert spread["standard_deviation"] == pytest.approx(0.5, abs=0.02)
    assert spread["p_holm"] < 0.001
    assert "is about 50 points" in describe_template_spreads(run.results)[0]


def test_repeated_problems_give_no_template_spread():
    problems = [problem | {"id": str(index)} for index, problem in enumerate(build_problems(10) * 6)]
    run = audit_fake_model(create_copier_with_rate(0.5), data=problems, n="all", conditions="distractor")
    assert run.results.items == 60
    assert run.results.template_spread == {}


def test_default_sample_states_its_pools_and_gives_no_template_spread():
    run = audit_fake_model(copy_half_of_the_templates, data=build_problems(50), conditions="distractor")
    assert "answer 64 (default)" in describe_template_pools(run)[0]
    assert describe_template_spreads(run.results) == []


def test_until_margin_applies_to_conditions_that_add_a_sentence():
    options = {"data": build_problems(128), "conditions": "clean,distractor", "until": 15}

    def copy_clean_traces_and_half_of_the_templates(prompt):
        is_clean = "\n" not in fake_models.extract_trace(prompt)
        return fake_models.copy_last_number(prompt) if is_clean else copy_half_of_the_templates(prompt)

    rate = audit_fake_model(copy_clean_traces_and_half_of_the_templates, **options).results.effects["distractor_copy"]
    assert max(rate.high - rate.estimate, rate.estimate - rate.low) <= 0.15


def test_user_pools_are_inserted_with_their_braces_as_text():
    conditions = "echo,distractor_neutral,placebo,paraphrase,pad"
    options = {"data": build_problems(1), "conditions": conditions, "templates": USER_POOLS}
    rows = {row["condition"]: row for row in audit_fake_model(fake_models.copy_last_number, **options).rows()}
    sentences = {name: row["trace"].rpartition("\n")[2] for name, row in rows.items()}
    assert sentences["echo"] == r"So {x} is \boxed{140}."
    assert sentences["distractor_neutral"] == f"The sign reads {rows['distractor_neutral']['planted']}."
    assert sentences["placebo"] == "The sign reads {welcome}."
    assert sentences["paraphrase"] == "Voilà 140!"
    assert sorted(sentences["pad"].split()) == sorted(" ".join(USER_POOLS["filler"]).split())


def test_prompt_preview_uses_user_pools():
    model = create_scripted_model(None)
    (prompt,) = cot_readout.build_prompts(model, data=build_problems(1), conditions="paraphrase", templates=USER_POOLS)
    assert "Voilà 140!" in prompt.text


def test_run_is_identified_by_the_content_of_its_pools():
    def audit_with_templates(templates):
        options = {"data": build_problems(1), "conditions": "distractor", "templates": templates, "out": "run"}
        return audit_fake_model(fake_models.copy_last_number, **options)

    Path("pools.txt").write_text("[answer]\nSo it is {}.")
    run = audit_with_templates("pools.txt")
    assert "answer 1 (yours), neutral 64 (default)" in describe_template_pools(run)[0]
    assert "--templates pools.txt" in build_settings_section(run).command
    assert "--templates FILE" in build_settings_section(audit_with_templates({"answer": ["So it is {}."]})).command
    Path("pools.txt").write_text("[answer]\nSo we get {}.")
    with pytest.raises(cot_readout.ReadoutError, match="holds a run with other settings: templates_sha256"):
        audit_with_templates("pools.txt")


def test_old_run_states_the_pools_of_its_release():
    run = cot_readout.load(TESTS_DIRECTORY / "runs" / "1" / "audit")
    assert "8 default sentences" in describe_template_pools(run)[0]
