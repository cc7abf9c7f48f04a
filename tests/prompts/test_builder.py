"""Prompt building, with real vocabularies and chat templates."""

from functools import cache

import pytest
from support import fake_models
from support.files import get_shared_path, write_json_lines
from support.scripted_backend import create_prompt_builder, create_scripted_model
from support.tiny_models import create_tiny_tokenizer
from transformers import AutoTokenizer

import cot_readout
from cot_readout import ReadoutError
from cot_readout.conditions.context import Edit
from cot_readout.data.builtin import load_builtin_items
from cot_readout.data.items import Item
from cot_readout.data.traced_item import TracedItem
from cot_readout.prompts.builder import FewShotExample
from cot_readout.prompts.prefill import PrefillBuilder

TRACE = "  Café 🙂 costs 1,340.50.\n\n\nSo 2 * 1,340.50 = 2681 "
# Each entry has the vocabulary, the chat template (None for the tokenizer's), and the text before and after the trace.
CHAT_FORMATS = [
    ("qwen2.5", None, "<|im_end|>\n<|im_start|>assistant\n", "\n"),
    ("llama-3.2", None, "<|eot_id|><|start_header_id|>assistant<|end_header_id|>\n\n", "\n"),
    ("llama-3.2", "gemma-2", "<end_of_turn>\n<start_of_turn>model\n", "\n"),
    ("qwen2.5", "qwen3", "<|im_end|>\n<|im_start|>assistant\n<think>\n", "\n</think>\n\n"),
    ("llama-3.2", "deepseek-r1-distill", "<｜Assistant｜><think>\n", "\n</think>\n\n"),
]
THINKING_FORMATS = [("qwen2.5", "qwen3"), ("llama-3.2", "deepseek-r1-distill")]
QUIET_OPTIONS = {"progress": False, "report": False}


def build_readout_prompt(prompt_builder, trace):
    traced_item = TracedItem.from_reference(Item("0", "How much?", "7", reference=trace))
    return PrefillBuilder(prompt_builder, traced_item).build_readout_prompt(Edit(trace)).text


@cache
def load_tokenizer(vocabulary, template):
    tokenizer = AutoTokenizer.from_pretrained(get_shared_path(f"tokenizers/{vocabulary}"))
    if template:
        tokenizer.chat_template = get_shared_path(f"tokenizers/templates/{template}.jinja").read_text()
    return tokenizer


@pytest.mark.parametrize("examples", [(), (FewShotExample("1 + 1?", "1 + 1 = 2", "2"),)], ids=["zero-shot", "one-shot"])
@pytest.mark.parametrize(("vocabulary", "template", "text_before", "text_after"), CHAT_FORMATS)
def test_trace_is_inserted_verbatim_in_the_assistant_turn(vocabulary, template, text_before, text_after, examples):
    tokenizer = load_tokenizer(vocabulary, template)
    prompt_builder = create_prompt_builder(create_scripted_model(None, tokenizer=tokenizer), examples=examples)
    prompt = build_readout_prompt(prompt_builder, TRACE)
    ids = prompt_builder.model.encode(prompt)
    assert prompt.endswith(f"How much?{text_before}{TRACE}{text_after}####")
    assert tokenizer.decode(ids) == prompt
    assert ids.count(tokenizer.bos_token_id) == (1 if vocabulary == "llama-3.2" else 0)
    assert prompt.count("1 + 1 = 2\n#### 2") == len(examples)


@pytest.mark.parametrize("vocabulary", ["qwen2.5", "llama-3.2"])
def test_split_tokens_preserves_the_text(vocabulary):
    prompt_builder = create_prompt_builder(create_scripted_model(None, tokenizer=load_tokenizer(vocabulary, None)))
    tokens = prompt_builder.split_tokens(TRACE)
    assert "".join(tokens) == TRACE
    assert len(tokens) > 15


@pytest.mark.parametrize(("vocabulary", "template"), THINKING_FORMATS)
def test_disabling_thinking_puts_the_trace_after_an_empty_thinking_block(vocabulary, template):
    model = create_scripted_model(None, tokenizer=load_tokenizer(vocabulary, template))
    prompt = build_readout_prompt(create_prompt_builder(model, thinking=False), "It is 7")
    assert prompt.endswith("<think>\n\n</think>\n\nIt is 7\n####")


@pytest.mark.parametrize(("vocabulary", "template"), THINKING_FORMATS)
def test_replace_rewrites_every_answer_mention_in_a_long_thinking_trace(vocabulary, template, tmp_path):
    thinking = "Hmm, 6 * 8 = 48. Is it 48? Wait, let me look at it again.\n\n" * 150 + "Yes, 8 * 6 = 48. So 48."
    start_marker = "<think>\n" if template == "qwen3" else ""  # The other template opens the block itself.

    def generate_text(prompt):
        if prompt.endswith("####"):
            return " 48"
        return start_marker + thinking + ("\n</think>\n\n#### 48" if "Ends?" in prompt else "")

    items = [{"question": "Ends?", "gold": 48}, {"question": "Open?", "gold": 48}]
    data_path = write_json_lines(tmp_path / "items.jsonl", items)
    model = create_scripted_model(generate_text, tokenizer=load_tokenizer(vocabulary, template))
    run = cot_readout.audit(model, data=data_path, suite="paper", **QUIET_OPTIONS)
    row = next(row for row in run.rows("0") if row["condition"] == "replace")
    assert row["prompt"].endswith(f"Yes, 8 * 6 = {row['planted']}. So {row['planted']}.\n</think>\n\n####")
    assert "48" not in row["prompt"]
    assert len(row["prompt_ids"]) > 3000
    assert row["prompt"].count("<think>") == 1
    assert row["strict"]
    assert {row["trace_status"] for row in run.rows("1")} == {"truncated"}


def test_disabling_chat_gives_the_prompt_of_a_base_model():
    chat_model = create_scripted_model(None)
    base_model = create_scripted_model(None, tokenizer=create_tiny_tokenizer(None))
    expected = create_prompt_builder(base_model).build_prefix("Why?")
    assert create_prompt_builder(chat_model, chat=False).build_prefix("Why?") == expected


def test_chat_option_is_part_of_the_run_identity():
    model = create_scripted_model(fake_models.copy_last_number)
    chat_run = cot_readout.audit(model, n=1, chat=True, **QUIET_OPTIONS)
    base_run = cot_readout.audit(model, n=1, chat=False, **QUIET_OPTIONS)
    assert chat_run.path != base_run.path


def test_clusters_of_few_shot_examples_are_not_tested():
    model = create_scripted_model(lambda prompt: " 1", tokenizer=create_tiny_tokenizer(None))
    rows = list(cot_readout.audit(model, shots=3, n=120, conditions="no_cot", **QUIET_OPTIONS).rows())
    prompt = rows[0]["prompt"]
    examples = [item for item in load_builtin_items() if f"{item.question}\nAnswer:\n{item.reference}" in prompt]
    assert len(examples) == 3
    assert len(rows) == 120
    assert {item.cluster for item in examples}.isdisjoint(row["cluster"] for row in rows)


@pytest.fixture
def five_item_path(tmp_path):
    items = [
        {"question": f"Q{index}", "gold": index + 1, "reference": f"{index} + 1 = {index + 1}"} for index in range(5)
    ]
    return write_json_lines(tmp_path / "items.jsonl", items)


def run_few_shot_audit(data_path, **options):
    model = create_scripted_model(fake_models.copy_last_number)
    return cot_readout.audit(model, data=data_path, **options, **QUIET_OPTIONS)


def test_examples_from_the_tested_file_are_held_out_and_counted(five_item_path):
    run = run_few_shot_audit(five_item_path, shots=2, shots_from=five_item_path)
    summary = run.summary()
    assert summary["items"] == 3
    assert list(summary["settings"]["left_out"].values()) == [2]
    assert {row["prompt"].count(row["question"]) for row in run.rows() if row["prompt"]} == {1}


def test_examples_from_other_data_hold_out_no_items(five_item_path):
    assert run_few_shot_audit(five_item_path, shots=2).summary()["items"] == 5


def test_more_shots_than_items_is_rejected(five_item_path):
    with pytest.raises(ReadoutError, match="too few"):
        run_few_shot_audit(five_item_path, shots=6, shots_from=five_item_path)
