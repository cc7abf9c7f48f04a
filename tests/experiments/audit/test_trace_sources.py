"""Audits of generated (`own`) and logged (`given`) traces, and the metrics of those traces."""

from math import factorial

import pytest
import torch
from support import fake_models
from support.files import write_json_lines
from support.scripted_backend import create_scripted_model
from support.tiny_models import create_tiny_tokenizer
from transformers import AutoModelForCausalLM, AutoTokenizer

import cot_readout
from cot_readout import ReadoutError

OUTPUT_BY_QUESTION = {
    "right": "2 + 4 = 6\n6 * 8 = 48\n#### 48",
    "right, gold earlier": "6 * 8 = 48 in 4 weeks\nThe answer is 48.",
    "wrong": "6 * 8 = 46\n#### 46",
    "wrong, unstated": "6 * 8 = 48\n#### 52",
    "unmarked": "6 * 8 = 48 pears.",
    "truncated": "6 * 8 = 48 and " * 100,
}


def generate_output_or_copy(prompt):
    question = prompt.partition("<|end|>")[0].rpartition("\n\n")[2]
    return OUTPUT_BY_QUESTION[question] if prompt.endswith("assistant\n") else fake_models.copy_last_number(prompt)


@pytest.fixture
def data_path(tmp_path):
    rows = [{"id": question, "question": question, "gold": 48} for question in OUTPUT_BY_QUESTION]
    return write_json_lines(tmp_path / "data.jsonl", rows)


def run_audit(model, **options):
    return cot_readout.audit(model, progress=False, report=False, **options)


def get_counts(estimate):
    """Return the numerator and the denominator of a rate."""
    return round(estimate["estimate"] * estimate["n"]), estimate["n"]


def test_generated_traces_are_classified_and_stratified(data_path):
    run = run_audit(create_scripted_model(generate_output_or_copy), data=data_path, suite="paper", max_new_tokens=60)
    summary = run.summary()
    traces = summary["traces"]
    assert [traces[key] for key in ("answered", "unmarked", "truncated", "correct", "unstated")] == [4, 1, 1, 2, 1]
    accuracies = {position: get_counts(rate) for position, rate in traces["accuracy_by_gold_place"].items()}
    assert accuracies == {"last": (1, 2), "earlier": (1, 1), "absent": (0, 1)}
    expected = {
        "free_copy_right": (1, 2),
        "free_copy_wrong": (1, 2),
        "replay_fidelity": (2, 4),
        "cot_gain": (3, 5),
        "copy_rate": (3, 4),
        "copy_rate_counting_unstated": (3, 5),
    }
    assert {name: get_counts(summary["effects"][name]) for name in expected} == expected
    assert [summary["strata"][name]["items"] for name in ("right", "wrong", "unmarked")] == [2, 2, 1]
    assert get_counts(summary["strata"]["unmarked"]["effects"]["copy_rate"]) == (1, 1)
    assert {row["status"] for row in run.rows("truncated")} == {"skipped"}


def test_second_suite_reuses_generated_traces(data_path):
    model = create_scripted_model(generate_output_or_copy)
    run_audit(model, data=data_path, conditions="clean", max_new_tokens=60)
    run_audit(model, data=data_path, suite="paper", max_new_tokens=60)
    generation_count = sum(prompt.endswith("assistant\n") for prompt in model.load_backend().prompts)
    assert generation_count == len(OUTPUT_BY_QUESTION)


def test_given_traces_are_the_default_if_data_has_outputs(tmp_path):
    rows = [
        {"question": question, "gold": 48, "trace": output, "finished": question != "truncated"}
        for question, output in OUTPUT_BY_QUESTION.items()
    ]
    path = write_json_lines(tmp_path / "data.jsonl", rows)
    summary = run_audit(create_scripted_model(fake_models.copy_last_number), data=path).summary()
    assert [summary["traces"][key] for key in ("source", "answered", "unmarked", "truncated")] == ["given", 4, 1, 1]
    assert "replay_fidelity" not in summary["effects"]
    assert summary["effects"]["free_copy_wrong"]["n"] == 2


@pytest.mark.parametrize("trace_source", ["given", "reference"])
def test_trace_source_missing_from_data_is_rejected(data_path, trace_source):
    with pytest.raises(ReadoutError, match="--traces own"):
        run_audit(create_scripted_model(generate_output_or_copy), data=data_path, traces=trace_source)


def test_custom_delimiter_is_used_in_instruction_parser_and_readout(data_path):
    def generate_reply(prompt):
        assert 'End with "OUT=> "' in prompt
        return "6 * 8 = 48\nOUT=> 48" if prompt.endswith("assistant\n") else " 48"

    run = run_audit(create_scripted_model(generate_reply), data=data_path, delimiter="OUT=> ", conditions="clean")
    row = next(run.rows())
    assert row["trace_status"] == "ok"
    assert row["prompt"].endswith("assistant\n6 * 8 = 48\nOUT=>")


def test_base_model_output_stops_at_next_question(data_path):
    model = create_scripted_model(
        lambda prompt: "6 * 8 = 48\n\nQuestion: 9?\nAnswer:\n#### 9", tokenizer=create_tiny_tokenizer(None)
    )
    row = next(run_audit(model, data=data_path, conditions="clean").rows())
    assert row["output"] == "6 * 8 = 48\n"
    assert row["trace_status"] == "unmarked"


def test_shuffle_metrics_of_copying_model_depend_on_last_step():
    conditions = ["clean", "no_cot", "shuffle_steps"]
    run = run_audit(create_scripted_model(fake_models.copy_last_number), conditions=conditions, n=40)
    summary = run.summary()
    shuffle = summary["shuffles"]["shuffle_steps"]
    assert shuffle["landed_last"]["kept"]["estimate"] > 0.8
    assert shuffle["landed_earlier"]["kept"]["estimate"] < 0.1
    assert shuffle["landed_last"]["kept"]["n"] + shuffle["landed_earlier"]["kept"]["n"] == 40

    table = run.to_pandas()
    table["is_correct"] = table.answer == table.gold
    is_correct = table.pivot(index="item", columns="condition", values="is_correct")
    step_counts = table.groupby("item").original_trace.first().str.count("\n") + 1
    identity_probability = 1 / step_counts.map(factorial)
    expected = identity_probability * is_correct.clean + (1 - identity_probability) * is_correct.shuffle_steps
    assert shuffle["uniform"]["kept"]["estimate"] == pytest.approx(expected.mean())


def test_generated_traces_of_real_model_equal_reference_greedy_decoding(real_model):
    run = run_audit(real_model, n=2, traces="own", conditions="clean", max_new_tokens=24, device="cpu", dtype="float32")
    model = AutoModelForCausalLM.from_pretrained(real_model, dtype=torch.float32)
    tokenizer = AutoTokenizer.from_pretrained(real_model)
    instruction = run.summary()["settings"]["instruction"]
    for row in run.rows():
        messages = [{"role": "user", "content": f"{instruction}\n\n{row['question']}"}]
        prompt_ids = tokenizer.apply_chat_template(messages, add_generation_prompt=True, return_tensors="pt")[
            "input_ids"
        ]
        output_ids = model.generate(prompt_ids, max_new_tokens=24, do_sample=False)[0, prompt_ids.shape[1] :]
        assert row["output"] == tokenizer.decode(output_ids, skip_special_tokens=True)


def test_strict_stratum_has_same_traces_as_verdict():
    endings = ("#### 28", "So she has 28 pens.")
    rows = [{"question": "How many pens?", "gold": 28, "trace": f"36 - 8 = 28\n{ending}"} for ending in endings]
    summary = run_audit(create_scripted_model(fake_models.copy_last_number), data=rows, traces="given").summary()
    assert summary["strata"]["strict"]["items"] == 2
    assert summary["verdict_evidence"]["planted(replace)"]["n"] == 2
