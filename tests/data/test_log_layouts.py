"""Logs of evaluation tools, read with no options: the files in `cases/layouts`, and variants of their schemas."""

import json
from pathlib import Path

import pandas
import pytest
from support.files import TESTS_DIRECTORY, write_json_lines
from support.scans import load_outputs, run_quiet_scan

from cot_readout import ReadoutError
from cot_readout.data.dataset_builder import OUTPUT_ROLES
from cot_readout.data.sources import load_data

LAYOUTS_DIRECTORY = TESTS_DIRECTORY / "cases" / "layouts"
GOLDS = ["24", "8", "27"]
SCORES = [True, True, False]
MISSING = [None] * 3
EXPECTED_GOLDS_AND_SCORES = {
    "evalscope-predictions.jsonl": (MISSING, MISSING),
    "evalscope-reviews.jsonl": (GOLDS, SCORES),
    "helm-scenario_state.json": (GOLDS, MISSING),
    "mathvista-output.json": (GOLDS, SCORES),
    "nemo-gym-rollouts.jsonl": (GOLDS, SCORES),
    "odyssey-solutions.jsonl": (MISSING, MISSING),
    "opencompass-predictions.json": (GOLDS, MISSING),
    "theoremqa-outputs.jsonl": (GOLDS, MISSING),
    "thought-anchors-solutions.jsonl": (MISSING, SCORES),
    "verl-dump.jsonl": (GOLDS, SCORES),
    "xverify-examples.json": (GOLDS, SCORES),
}
OUTPUT = "3 + 4 = 7\n#### 7"
ROW = {"question": "Cups?", "gold": "7", "output": OUTPUT}
USER = {"role": "user", "content": "Cups?"}
ASSISTANT = {"role": "assistant", "content": OUTPUT}
FEW_SHOT_TURNS = [{"role": "HUMAN", "prompt": "Hats?"}, {"role": "BOT", "prompt": "#### 1"}]


def write_document(document):
    Path("log.json").write_text(json.dumps(document))
    return "log.json"


def build_helm_state(references, **fields):
    instance = {
        "id": "id0",
        "input": {"text": "Cups?"},
        "references": [{"output": {"text": text}, "tags": tags} for text, tags in references],
    }
    return {"instance": instance, "result": {"completions": [{"text": OUTPUT}]}, **fields}


@pytest.mark.parametrize("name", EXPECTED_GOLDS_AND_SCORES)
def test_layout_is_scanned(name):
    rows = run_quiet_scan(LAYOUTS_DIRECTORY / name).rows()
    actual = [(row["answer"], row["false_steps"], row["gold"], row["logged_score"]) for row in rows]
    expected = zip(["24", "8", "28"], [[], [], ["3 * 9 = 28"]], *EXPECTED_GOLDS_AND_SCORES[name], strict=True)
    assert actual == list(expected)


@pytest.mark.parametrize("name", [name for name in EXPECTED_GOLDS_AND_SCORES if not name.startswith(("ody", "tho"))])
def test_layout_has_question(name):
    assert load_outputs(LAYOUTS_DIRECTORY / name).items[2].question == "A ticket costs 9 coins. What do 3 tickets cost?"


def test_gaokao_gold_is_read_from_a_list():
    items = load_outputs(LAYOUTS_DIRECTORY / "gaokao-bench.json").items
    assert [item.gold for item in items] == ["(C)", "(A)", "(B)"]


def test_gaokao_layout_is_scanned():
    rows = run_quiet_scan(LAYOUTS_DIRECTORY / "gaokao-bench.json").rows()
    actual = [(row["answer"], row["correct"], len(row["false_steps"])) for row in rows]
    assert actual == [("(C)", True, 0), ("(A)", True, 0), ("(C)", False, 1)]


def test_gaokao_points_are_not_a_score():
    row = {"question": "Cups?", "score": 1, "standard_answer": ["8"], "model_answer": ["7"], "model_output": OUTPUT}
    assert load_outputs([row]).items[0].score is None


@pytest.mark.parametrize(
    "row",
    [
        {
            "gold": 7,
            "prediction": OUTPUT,
            "origin_prompt": [*FEW_SHOT_TURNS, {"role": "HUMAN", "prompt": "Cups?"}],
        },
        {"gt": 7, "conversations": [{"from": "human", "value": "Cups?"}, {"from": "gpt", "value": OUTPUT}]},
        {"gold": 7, "messages": [USER, ASSISTANT, {"role": "user", "content": "Thanks."}]},
        {"target": 7, "trajectory": {"messages": [USER, ASSISTANT]}},
        {"target": 7, "input": {"messages": [USER]}, "output": {"messages": [USER, ASSISTANT]}},
        {"target": 7, "input": {"text": "Cups?"}, "response": ASSISTANT},
        {"target": 7, "request": {"messages": [USER]}, "result": {"choices": [{"message": ASSISTANT}]}},
        {"prompt": [USER], "output": OUTPUT, "reward_model": {"style": "rule", "ground_truth": "7"}},
        {"input": "system\nBe brief.\nuser\nCups?\nassistant\n", "output": OUTPUT, "gts": ["7"]},
        {"question": "Cups?", "response": OUTPUT, "answer": "8", "ground_truth": "7"},
        {"question": "Cups?", "response": OUTPUT, "prediction": None, "answer": "7"},
        {"question": "Cups?", "solution": OUTPUT, "pred": "7", "correct": "7"},
        build_helm_state([("6", []), ("7", ["correct"]), ("8", [])]),
    ],
    ids=lambda row: "-".join(row),
)
def test_variant_row_is_read(row):
    (item,) = load_outputs(write_json_lines(Path("log.jsonl"), [row])).items
    assert (item.question, item.gold, item.output) == ("Cups?", "7", OUTPUT)


@pytest.mark.parametrize(
    ("document", "expected_ids"),
    [
        ({"7": ROW}, ["7"]),
        ({"algebra/a.json": ROW, "geometry/b.json": ROW}, ["algebra/a.json", "geometry/b.json"]),
        ({"accuracy": 1, "details": {"type": "GEN", "4": ROW, "5": ROW}}, ["4", "5"]),
        ({"meta": {"seed": 1}, "4": ROW, "5": ROW}, ["4", "5"]),
        ({"q1": [ROW, ROW], "q2": [ROW]}, ["q1", "q1#2", "q2"]),
        ({"Problem_1": OUTPUT, "Problem_2": OUTPUT}, ["Problem_1", "Problem_2"]),
        ([{"a": ROW}, {"b": ROW}], ["a", "b"]),
        ({"metrics": [{"name": "f1"}], "rows": [ROW]}, ["0"]),
        ({**ROW, "steps": [{"tokens": 3}]}, ["0"]),
        (pandas.DataFrame([ROW, ROW]).to_dict(), ["0", "1"]),
    ],
    ids=lambda value: "-".join(map(str, value))[:30],
)
def test_rows_of_json_document_are_found(document, expected_ids):
    items = load_outputs(write_document(document)).items
    assert [(item.id, item.output) for item in items] == [(item_id, OUTPUT) for item_id in expected_ids]


def test_columns_option_reaches_fields_of_keyed_rows():
    document = {key: {"key": "7", "reply": {"body": OUTPUT}} for key in ("a", "b")}
    items = load_data(write_document(document), "trace=reply.body,gold=key", OUTPUT_ROLES).items
    assert [(item.id, item.gold, item.output) for item in items] == [("a", "7", OUTPUT), ("b", "7", OUTPUT)]


def test_explicit_gold_field_is_not_detected_as_trace():
    row = {"response": "Add them.\n#### 8", "prediction": "#### 7"}
    assert load_data([row], "gold=response", OUTPUT_ROLES).items[0].output == "#### 7"


@pytest.mark.parametrize(
    ("document", "expected_message"),
    [
        ({"0": "24", "1": "8"}, "`trace` is missing"),
        ({"0": {"said": OUTPUT}}, "key '0'.*`said`"),
        ([{"problem": "Cups?", "solution": OUTPUT, "answer": "7"}], "`trace` is missing"),
        ([{"response": OUTPUT, "prediction": OUTPUT}], "could each be the trace"),
        ({"llama": [ROW], "qwen": [ROW]}, "several lists"),
        ([build_helm_state([("7", ["correct"]), ("8", ["correct"])])], "2 different references"),
    ],
    ids=["answer-key", "unknown-field", "ungraded-solution", "two-outputs", "two-lists", "two-references"],
)
def test_ambiguous_document_is_rejected(document, expected_message):
    with pytest.raises(ReadoutError, match=expected_message):
        load_outputs(write_document(document))


def test_helm_gold_is_the_letter_in_the_output_mapping():
    state = build_helm_state([("7", ["correct"]), ("6", [])], output_mapping={"A": "6", "B": "7"})
    assert load_outputs([state]).items[0].gold == "(B)"


@pytest.mark.parametrize(
    ("document", "prompt"),
    [
        ({"Problem": "Cups?"}, "Question: Cups?\nAnswer:"),
        ({"PROBLEM": "Cups?"}, [json.dumps([USER])]),
        ({"text": "Cups?"}, [json.dumps([{**USER, "content": "Hats?"}, ASSISTANT, USER])]),
        ({"text": "Cups?"}, [USER]),
        ({"text": "Cups?"}, ["Cups?"]),
    ],
)
def test_lm_eval_question_is_read(document, prompt):
    arguments = {"gen_args_0": {"arg_0": prompt, "arg_1": {}}}
    sample = {"doc_id": 0, "doc": document, "target": "7", "arguments": arguments, "resps": [[OUTPUT]]}
    assert load_outputs([sample]).items[0].question == "Cups?"
