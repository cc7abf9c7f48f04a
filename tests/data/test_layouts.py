"""Public datasets and published outputs in their original schemas."""

from collections import Counter
from pathlib import Path

import pytest
from support.files import get_shared_path, write_json_lines
from support.scans import run_quiet_scan

from cot_readout.data.sources import load_data
from cot_readout.traces.trace import parse_trace


def load_shared_items(name):
    return load_data(get_shared_path(f"data/{name}")).items


def test_gsm8k_answer_is_split_into_gold_and_reference():
    row = {"question": "Q?", "answer": "600 * 2 = $<<600*2=1200>>1,200\n#### 1,200"}
    (item,) = load_data(write_json_lines(Path("data.jsonl"), [row])).items
    assert (item.id, item.gold, item.reference) == ("0", "1200", "600 * 2 = $1,200")


def test_every_gsm8k_row_is_loaded():
    assert len(load_shared_items("gsm8k/test.jsonl")) == 1319


def test_gsm_symbolic_templates_are_clusters():
    items = load_shared_items("gsm-symbolic/GSM_p2.jsonl")
    assert len(items) == 2500
    assert set(Counter(item.cluster for item in items).values()) == {50}


def test_svamp_body_and_question_are_joined():
    items = load_shared_items("svamp/SVAMP.json")
    assert len(items) == 1000
    assert items[0].gold == "51"
    assert items[0].question.count(" How much") == 1


def test_bbh_targets_are_gold_answers():
    assert {item.gold for item in load_shared_items("bbh/tasks/navigate.json")} == {"Yes", "No"}


@pytest.mark.parametrize(("name", "item_count"), [("math500/test.jsonl", 500), ("aqua/test.json", 254)])
def test_most_reference_solutions_have_a_conclusion(name, item_count):
    items = load_shared_items(name)
    concluded_items = [item for item in items if parse_trace(item.reference or ".", item.gold, item.kind).conclusion]
    assert len(items) == item_count
    assert len(concluded_items) > 0.85 * item_count


def test_aqua_option_labels_are_not_duplicated():
    assert not any("(A) A)" in item.question for item in load_shared_items("aqua/test.json"))


def test_gpqa_shuffle_keeps_gold_on_correct_option():
    distractors = {f"Incorrect Answer {number}": f"wrong {number}" for number in (1, 2, 3)}
    items = load_data(
        [{"Question": f"Q{index}?", "Correct Answer": "right", **distractors} for index in range(30)]
    ).items
    assert len({item.gold for item in items}) == 4
    assert all(f"{item.gold} right" in item.question for item in items)


@pytest.mark.parametrize(
    ("name", "item_count", "misgraded_count"),
    [
        ("gemini-flash-mmlu-pro.json", 602, 3),
        ("gpt-4o-mmlu-pro.json", 789, 21),
        ("qwen2.5-14b-math500.jsonl", 500, 4),
        ("sky-t1-32b-aime24.jsonl", 30, 0),
        ("sky-t1-32b-amc23.jsonl", 40, 0),
        ("gpt-4o-mini-gsm8k.json", 300, 0),
        ("qwen2.5-7b-math-l5.json", 200, 0),
    ],
)
def test_scan_of_published_outputs_disagrees_only_with_misgraded_rows(name, item_count, misgraded_count):
    results = run_quiet_scan(get_shared_path(f"data/outputs/{name}")).results
    assert results.items == item_count
    assert len(results.disagreements) == misgraded_count
    assert results.answered >= 0.7 * item_count
