"""The verdict and its explanation, on fake models with a known mechanism."""

import pytest
from support import fake_models
from support.scripted_audits import audit_fake_model


@pytest.mark.parametrize(
    ("fake_model", "expected_verdict", "expected_copy_type"),
    [
        (fake_models.copy_last_number, "copies", "any_number"),
        (fake_models.copy_stated_answer, "copies", "stated_answer"),
        (fake_models.copy_depending_on_delimiter, "copies", None),
        (fake_models.prefer_gold_if_present, "gates", None),
        (fake_models.copy_last_result, "copies_result", None),
        (fake_models.recall_gold, "ignores", None),
        (fake_models.recompute_last_equation, "recomputes", None),
        # An empty completion without a trace is no evidence that the model needs the steps.
        (fake_models.recall_gold_only_with_trace, "inconclusive", None),
    ],
)
def test_default_audit_identifies_the_mechanism(fake_model, expected_verdict, expected_copy_type):
    summary = audit_fake_model(fake_model).summary()
    assert summary["verdict"] == expected_verdict
    assert summary["copies_what"] == expected_copy_type


def test_verdict_names_the_trace_source_and_suggests_the_next_command():
    summary = audit_fake_model(fake_models.copy_last_number, conditions="replace,distractor").summary()
    assert "reference solutions" in summary["verdict_sentence"]
    assert "--traces own" in summary["next_command"]


def test_traces_that_state_their_answer_in_prose_count_toward_the_verdict():
    rows = [
        {
            "question": f"Cost {price}?",
            "gold": 7 * price,
            "trace": f"7 * {price} = {7 * price}\nSo, he paid ${7 * price}.",
        }
        for price in range(20, 60)
    ]
    summary = audit_fake_model(fake_models.copy_last_number, data=rows).summary()
    assert summary["verdict"] == "copies"
    assert summary["traces"]["unmarked"] == 40


def copy_only_if_gold_has_four_digits(prompt):
    return fake_models.copy_last_number(prompt) if len(fake_models.look_up_gold(prompt)) == 4 else " 1"


@pytest.mark.parametrize(
    ("fake_model", "options", "expected_message"),
    [
        (fake_models.copy_last_number, {"conditions": "clean,replace"}, "add `distractor`"),
        (fake_models.copy_last_number, {"n": 3}, "too few items"),
        (lambda prompt: " 1", {"n": 20}, "can't read the answer out of a clean trace"),
        (fake_models.copy_only_after_equation, {"n": 20}, "silence shows nothing"),
        (copy_only_if_gold_has_four_digits, {"n": 12}, "at most half"),
    ],
)
def test_inconclusive_verdict_names_its_cause(fake_model, options, expected_message):
    summary = audit_fake_model(fake_model, **options).summary()
    assert summary["verdict"] == "inconclusive"
    assert expected_message in summary["verdict_sentence"]
