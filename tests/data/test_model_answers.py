"""Detection of an `answer` field that holds the model's own answer."""

import pytest
from support.scans import load_outputs

from cot_readout import ReadoutError
from cot_readout.data.dataset_builder import OUTPUT_ROLES
from cot_readout.data.sources import load_data


def build_row(index, answer="7", output_answer="7", **fields):
    return {"question": f"Q{index}?", "response": f"Add.\n#### {output_answer}", "answer": answer, **fields}


CORRECT_ROWS = [build_row(index, is_correct=True) for index in range(20)]
MODEL_ANSWER_ROWS = [*CORRECT_ROWS, build_row(20, is_correct=False)]


@pytest.mark.parametrize("rows", [MODEL_ANSWER_ROWS, [build_row(0), build_row(0, "8", "8")]], ids=["score", "conflict"])
def test_model_answer_is_not_gold(rows):
    dataset = load_outputs(rows)
    assert {item.gold for item in dataset.items} == {""}
    assert "`answer` is the model's own answer" in dataset.notes[0]


@pytest.mark.parametrize(
    "row",
    [
        build_row(20, output_answer="8", is_correct=False),
        build_row(20, "1200", "1,200", is_correct=False),
        build_row(20, is_correct=False, pred=None),
    ],
    ids=["wrong-output", "misgraded-notation", "separate-prediction"],
)
def test_gold_answer_is_kept(row):
    assert load_outputs([*CORRECT_ROWS, row]).columns["gold"] == "answer"


def test_explicit_gold_column_is_kept():
    assert load_data(MODEL_ANSWER_ROWS, "gold=answer", OUTPUT_ROLES).items[0].gold == "7"


def test_inconclusive_evidence_is_rejected():
    rows = [*MODEL_ANSWER_ROWS, build_row(21, is_correct=False), build_row(22, output_answer="8", is_correct=False)]
    with pytest.raises(ReadoutError, match=r"2 of 3 checked rows.*--columns gold=answer"):
        load_outputs(rows)


def test_audit_data_with_model_answers_is_rejected():
    with pytest.raises(ReadoutError, match="has no gold answers"):
        load_data(MODEL_ANSWER_ROWS)


def test_full_agreement_without_scores_adds_a_note():
    (note,) = load_outputs([build_row(index) for index in range(10)]).notes
    assert "every checked output" in note
