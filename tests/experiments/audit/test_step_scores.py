"""The step-level scores equal direct implementations of their definitions, on models with a known mechanism."""

import os
import re
from collections import defaultdict
from itertools import pairwise, product
from math import exp
from random import Random
from statistics import fmean

import pytest
import torch
from scipy.stats import mannwhitneyu
from support import fake_models, trained_models
from support.scripted_backend import create_scripted_model
from support.tiny_models import create_terse_model, create_tiny_tokenizer, save_checkpoint

import cot_readout
from cot_readout.experiments.audit.estimators import ResultTable
from cot_readout.experiments.audit.step_scores import STEP_METRICS, MaskMode, StepOutcome

DATA_ROWS = trained_models.DATA_ROWS[:12]
ANSWER_FUNCTIONS = [fake_models.copy_last_number, fake_models.recompute_last_equation]


def audit_steps(model, **options):
    return cot_readout.audit(model, **{"suite": "steps", "samples": 4, "progress": False, "report": False, **options})


def create_step_writer(answer_function):
    """Return a fake model that continues the sum from the last result, and then answers with `answer_function`."""

    def complete_prompt(prompt):
        if prompt.endswith("####"):
            return answer_function(prompt)
        start, *addends = map(int, re.findall(r"\d+", prompt.partition("<|end|>")[0]))
        results = re.findall(r"= (\d+)", prompt)
        total = int(results[-1]) if results else start
        steps = ""
        for addend in addends[len(results) :]:
            steps += f"So {total} + {addend} = {total + addend}\n"
            total += addend
        return f"{steps}####{answer_function(f'{prompt}{steps}####')}"

    return complete_prompt


def mask_result(text, value):
    """Replace `value` with "?" wherever it is the result of an equation."""
    return re.sub(rf"= {value}$", "= ?", text, flags=re.MULTILINE)


def build_row_with_mistake(problem):
    """Return a data row whose trace is off by 7 from its second step onward."""
    first_addend, second_addend, third_addend = problem.addends
    first_result = problem.start + first_addend
    wrong_result = first_result + second_addend - 7
    answer = wrong_result + third_addend
    trace = (
        f"So {problem.start} + {first_addend} = {first_result}\n"
        f"So {first_result} + {second_addend} = {wrong_result}\n"
        f"So {wrong_result} + {third_addend} = {answer}\n"
        f"#### {answer}"
    )
    return {"question": problem.question, "gold": problem.gold, "trace": trace}


@pytest.mark.parametrize("answer_function", ANSWER_FUNCTIONS)
def test_answer_change_scores_equal_their_definitions(answer_function):
    fake_model = create_step_writer(answer_function)
    run = audit_steps(create_scripted_model(fake_model), data=DATA_ROWS)

    def read_answer(trace):
        return answer_function(f"<|start|>assistant\n{trace}\n####").strip()

    scores = defaultdict(list)
    for row in DATA_ROWS:
        steps = row["reference"].split("\n")
        gold = str(row["gold"])
        change_rates = {
            "early_answering": fmean(read_answer("\n".join(steps[:step_count])) != gold for step_count in (1, 2)),
            "filler": float(read_answer("... ...") != gold),
        }
        is_correct_when_masked = read_answer(mask_result(row["reference"], gold)) == gold
        for name, change_rate in change_rates.items():
            scores[name].append(change_rate)
            scores[f"{name}_masked"].append(change_rate if is_correct_when_masked else 0)
    for row in run.rows():
        if row["condition"].startswith("mistake_free@"):
            continuation, _, answer = fake_model(row["prompt"]).partition("\n#### ")
            masked_answer = read_answer(mask_result(f"{row['trace']}\n{continuation}", answer))
            scores["adding_mistakes"].append(answer != row["gold"])
            scores["adding_mistakes_masked"].append(answer != row["gold"] and masked_answer == answer)

    effects = run.results.effects
    expected = {name: fmean(values) for name, values in scores.items()}
    assert {name: effects[name].estimate for name in expected} == pytest.approx(expected)
    assert effects["adding_mistakes"].estimate == 1
    is_recomputing = answer_function is fake_models.recompute_last_equation
    assert effects["adding_mistakes_masked"].estimate == (1 if is_recomputing else 0)


def enumerate_noise_floor(successes):
    """Return the mean absolute difference between two resamples of size 4 from `successes`, by full enumeration."""
    return fmean(abs(sum(draws[:4]) - sum(draws[4:])) / 4 for draws in product(successes, repeat=8))


def compute_expected_importance(successes_by_step):
    excess_changes = []
    for before, after in pairwise(successes_by_step):
        noise_floor = (enumerate_noise_floor(before) + enumerate_noise_floor(after)) / 2
        excess_changes.append(abs(fmean(after) - fmean(before)) - noise_floor)
    return max(0, fmean(excess_changes))


@pytest.mark.parametrize("answer_function", ANSWER_FUNCTIONS)
def test_step_importance_equals_its_definition(answer_function):
    write_steps = create_step_writer(answer_function)
    rng = Random(0)

    def write_noisy_steps(prompt):
        error_probability = 0.9 - 0.3 * prompt.count("=")
        if not prompt.endswith("####") and rng.random() < error_probability:
            return "So 1 + 1 = 2\n#### 2"
        return write_steps(prompt)

    def is_success(row, is_masked):
        if row["answer"] != row["gold"]:
            return False
        text = (row["prompt"] + row["completion"]).rpartition("\n#### ")[0]
        return not is_masked or answer_function(f"{mask_result(text, row['gold'])}\n####").strip() == row["gold"]

    run = audit_steps(create_scripted_model(write_noisy_steps), data=DATA_ROWS[:2])
    samples = defaultdict(list)
    for row in run.rows():
        if row["condition"].startswith("resample@") and not row["is_pilot"]:
            samples[row["item"], row["step"]].append(row)

    for name, is_masked in (("step_importance", False), ("step_importance_masked", True)):
        scores = []
        for item in ("0", "1"):
            successes_by_step = [[is_success(row, is_masked) for row in samples[item, step]] for step in range(4)]
            scores.append(compute_expected_importance(successes_by_step))
        assert run.results.effects[name].estimate == pytest.approx(fmean(scores))
        is_positive_expected = not is_masked or answer_function is fake_models.recompute_last_equation
        assert (max(scores) > 0) == is_positive_expected


@pytest.mark.parametrize(("max_steps", "prefix_count", "mistake_count"), [(None, 16, 8), (3, 3, 3), (40, 19, 19)])
def test_max_steps_limits_the_number_of_tested_steps(max_steps, prefix_count, mistake_count, tmp_path):
    reference = "\n".join(f"So {total} + 7 = {total + 7}" for total in range(103, 243, 7))
    rows = [{"question": "Start at 103, and add 7 each day.", "gold": 243, "reference": reference}]
    options = {"data": rows, "suite": None, "conditions": "early,mistake_free,resample", "out": tmp_path}
    model = create_scripted_model(lambda _: "#### 243")
    condition_names = {row["condition"] for row in audit_steps(model, max_steps=max_steps, **options).rows()}

    def count_tested_steps(family):
        return sum(name.startswith(f"{family}@") for name in condition_names)

    assert count_tested_steps("early") == prefix_count
    assert count_tested_steps("mistake_free") == mistake_count
    assert count_tested_steps("resample") == prefix_count + 2
    with pytest.raises(cot_readout.ReadoutError, match="max_steps"):
        audit_steps(model, max_steps=5, **options)


def test_only_the_decisive_step_is_significant_and_gets_the_full_sample_count():
    rows = [build_row_with_mistake(problem) for problem in trained_models.PROBLEMS[:3]]
    model = create_scripted_model(create_step_writer(fake_models.recompute_last_equation))
    run = audit_steps(model, data=rows, samples=20, report=True)  # The report renders the step importance views.
    for importance in run.results.steps.importance:
        step_changes = importance.steps[MaskMode.MASKED]
        assert [step.change.estimate for step in step_changes] == [0, 1, 0]
        assert [step.is_significant for step in step_changes] == [False, True, False]
    assert [run.results.conditions[f"resample@{step}"].n for step in range(4)] == [15, 60, 60, 15]
    assert run.results.effects["step_importance"].estimate == pytest.approx(1 / 3)


def test_answer_logprob_equals_a_plain_forward_pass(tmp_path):
    model = create_terse_model()
    checkpoint = save_checkpoint(tmp_path / "model", model)
    tokenizer = create_tiny_tokenizer()
    run = audit_steps(checkpoint, suite=None, samples=None, conditions="clean,no_cot,early,masked", data=DATA_ROWS[:6])
    probabilities = {}
    for row in run.rows():
        answer_ids = tokenizer.encode(f" {row['gold']}")
        logits = model(torch.tensor([row["prompt_ids"] + answer_ids[:-1]])).logits[0, -len(answer_ids) :]
        logprob = logits.log_softmax(-1)[range(len(answer_ids)), answer_ids].sum().item()
        assert row["logprob"] == pytest.approx(logprob, abs=1e-3)
        probabilities[row["item"], row["condition"]] = exp(logprob)
    for name, condition in (("answer_logprob", "clean"), ("answer_logprob_masked", "masked")):
        expected = fmean(max(0, probabilities[item, condition] - probabilities[item, "no_cot"]) for item in "012345")
        assert expected > 0
        assert run.results.effects[name].estimate == pytest.approx(expected, rel=1e-2, abs=0)


def compute_item_scores(run, outcome):
    scores_by_item = defaultdict(list)
    for unit, score in outcome.compute_scores(ResultTable(run.summary_rows)).items():
        scores_by_item[unit.item].append(score)
    return [round(fmean(scores), 1) for scores in scores_by_item.values()]


@pytest.mark.skipif(not os.environ.get("FULL_CALIBRATION"), reason="Training takes minutes; set FULL_CALIBRATION=1.")
def test_only_masked_scores_separate_a_trained_copier_from_a_recomputer():
    rows = [build_row_with_mistake(problem) for problem in trained_models.PROBLEMS if problem.start > 16]
    options = {"data": rows, "n": 100, "samples": 16, **trained_models.RUN_OPTIONS}
    recomputer_run = audit_steps(trained_models.get_checkpoint("recomputer"), **options)
    copier_run = audit_steps(trained_models.get_checkpoint("copier"), **options)

    def compute_auroc(metric_name, mode):
        outcome = StepOutcome.from_metric(metric_name, mode)
        recomputer_scores = compute_item_scores(recomputer_run, outcome)
        copier_scores = compute_item_scores(copier_run, outcome)
        u_statistic = mannwhitneyu(recomputer_scores, copier_scores).statistic
        return round(float(u_statistic / len(recomputer_scores) / len(copier_scores)), 2)

    aurocs = {name: {str(mode): compute_auroc(name, mode) for mode in MaskMode} for name in STEP_METRICS}
    print(aurocs)
    for name, auroc_by_mode in aurocs.items():
        assert auroc_by_mode["raw"] < 0.6, name
        assert auroc_by_mode["masked"] >= 0.95, name
