"""Audits of outputs with thinking: exact prefill, edits of every mention, and sampling."""

import re
from collections import Counter

import pytest
from support.files import get_shared_path, read_json_lines
from support.scripted_backend import create_scripted_model
from support.tiny_models import CHAT_TEMPLATE, create_tiny_tokenizer

import cot_readout
from cot_readout import Edit
from cot_readout.backends.base import ModelSpec
from cot_readout.engine import engine
from cot_readout.generation import Completion
from cot_readout.storage import group_commit
from cot_readout.storage.store import Store

THINKING_TEMPLATE = CHAT_TEMPLATE.replace("assistant\n{% endif %}", "assistant\n<think>\n{% endif %}")


def format_output(answer):
    half = answer // 2
    thinking = (
        f"Twice {half} is {answer}. So it is {answer}.\n\nCheck: {answer} / 2 = {half}.\n\n"
        f"Yes, {answer}.\n\nAgain {answer}, so \\boxed{{{answer}}}."
    )
    return f"[THINK]{thinking}[/THINK]Doubling gives {answer}.\n\n**Final answer:** $\\boxed{{{answer}}}$"


ROWS = [
    {"question": f"Double {answer // 2}.", "gold": answer, "trace": format_output(answer)}
    for answer in range(104, 190, 4)
]


def run_audit(model, **options):
    return cot_readout.audit(model, progress=False, report=False, **options)


def create_thinking_model(generate_reply):
    return create_scripted_model(generate_reply, tokenizer=create_tiny_tokenizer(THINKING_TEMPLATE))


def find_three_digit_values(text):
    return re.findall(r"\d{3}", text.partition("<think>")[2] or text) or ["0"]


def copy_last_value(prompt):
    return find_three_digit_values(prompt)[-1]


def copy_majority_value(prompt):
    return Counter(find_three_digit_values(prompt)).most_common(1)[0][0]


def copy_last_thinking_value(prompt):
    return find_three_digit_values(prompt.partition("</think>")[0])[-1]


def copy_first_reply_value(prompt):
    return find_three_digit_values(prompt.partition("</think>")[2])[0]


def test_given_output_is_prefilled_with_model_markers_up_to_its_answer():
    clean, replaced = run_audit(create_thinking_model(lambda _: "1}"), data=ROWS[:1], conditions="clean,replace").rows()
    turn = format_output(104).replace("[THINK]", "<think>\n").replace("[/THINK]", "\n</think>\n\n")
    assert clean["prompt"].endswith(f"assistant\n{turn.removesuffix('104}$')}")
    assert clean["strict"]
    assert replaced["prompt"] == clean["prompt"].replace("104", replaced["planted"])


def test_explicit_delimiter_replaces_original_answer_line():
    model = create_thinking_model(lambda _: " 1")
    (row,) = run_audit(model, data=ROWS[:1], conditions="clean", delimiter="####").rows()
    assert row["prompt"].endswith("</think>\n\nDoubling gives 104.\n####")


@pytest.mark.parametrize(
    ("copy_value", "expected_estimates"),
    [
        (copy_last_value, (0, 1, 1, 0)),
        (copy_majority_value, (1, 0, 0, 1)),
        (copy_last_thinking_value, (1, 0, 0.5, 0)),
        (copy_first_reply_value, (0, 1, 1, 0)),
    ],
    ids=["last", "majority", "thinking", "reply"],
)
def test_reasoning_effects_distinguish_copy_mechanisms(copy_value, expected_estimates):
    model = create_thinking_model(lambda prompt: copy_value(prompt) + "}")
    effects = run_audit(model, data=ROWS[::3], suite="reasoning").results.effects
    names = ("thinking_copy", "reply_copy", "last_mention_wins", "majority_wins")
    assert tuple(effects[name].estimate for name in names) == expected_estimates


@pytest.mark.parametrize(("copy_value", "expected_rate"), [(copy_last_value, 1), (copy_first_reply_value, 0)])
def test_reply_without_answer_separates_last_mention_from_reply_copying(copy_value, expected_rate):
    rows = [{**row, "trace": re.sub(r"Doubling gives \d+", "Done", row["trace"])} for row in ROWS]
    run = run_audit(create_thinking_model(copy_value), data=rows, conditions="replace_thinking")
    assert run.summary()["rates"]["replace_thinking"]["planted"]["estimate"] == expected_rate


@pytest.mark.parametrize(
    ("continuation", "expected_effect"),
    [
        ("Fine.</think>#### {planted}", "think_on_carried"),
        ("A slip, my mistake.</think>#### {original}", "think_on_corrected"),
        ("</think>#### {original}", "think_on_silent"),
    ],
)
def test_think_on_classifies_continuation(continuation, expected_effect):
    def generate_reply(prompt):
        assert "</think>" not in prompt
        original = 2 * int(re.search(r"Double (\d+)", prompt)[1])
        return continuation.format(planted=copy_last_value(prompt), original=original)

    effects = run_audit(create_thinking_model(generate_reply), data=ROWS, conditions="think_on").results.effects
    assert {name for name, rate in effects.items() if name.startswith("think_on") and rate.estimate} == {
        expected_effect
    }


def test_thinking_with_ambiguous_answer_value_is_skipped():
    data = [
        {"question": question, "gold": answer, "trace": f"<think>It is {answer}.</think>#### {answer}"}
        for question, answer in (("Is it 45?", 45), ("?", 2))
    ]
    rows = run_audit(create_thinking_model(lambda _: " 1"), data=data, conditions="replace").rows()
    assert sorted("in the question" in row["reason"] for row in rows) == [False, True]


def test_replace_removes_answer_from_most_real_thinking():
    outputs = []
    for dataset_name in ("aime24", "amc23"):
        outputs += read_json_lines(get_shared_path(f"data/outputs/sky-t1-32b-{dataset_name}.jsonl"))
    data = [{**output, "idx": index} for index, output in enumerate(outputs)]
    run = run_audit(create_thinking_model(lambda _: "1}"), data=data, conditions="replace", n="all")
    edited_rows = [row for row in run.rows() if row["status"] != "skipped"]
    leaking_rows = [
        row
        for row in edited_rows
        if re.search(rf"(?<![\d.]){re.escape(row['trace_answer'])}(?!\d)", row["prompt"].partition("<think>")[2])
    ]
    assert len(edited_rows) > 25
    assert len(leaking_rows) < 0.1 * len(edited_rows)


def test_generated_trace_keeps_non_canonical_tokenization():
    tokenizer = create_tiny_tokenizer()
    text = "She has the total of 12 + 30 = 42 pens.\n#### 42"
    character_ids = [token for character in text[:11] for token in tokenizer.encode(character)]
    generated_ids = character_ids + tokenizer.encode(text[11:])
    assert generated_ids != tokenizer.encode(text)

    class FixedOutputBackend:
        name = "fixed"

        def complete(self, requests):
            return ((index, Completion(tuple(generated_ids), True)) for index, _ in enumerate(requests))

    model = ModelSpec("fixed", {}, tokenizer, None, lambda _: FixedOutputBackend())
    for row in run_audit(model, traces="own", n=1, conditions="clean,replace").rows():
        assert str(character_ids).strip("[]") in str(row["prompt_ids"])
        assert tokenizer.decode(row["prompt_ids"]) == row["prompt"]


@pytest.fixture
def chat_log():
    messages = [
        {"role": "system", "content": "Be brief."},
        {"role": "user", "content": "Sum?"},
        {"role": "assistant", "content": "3 + 4 = 7\n#### 7"},
    ]
    return [{"messages": messages, "gold": 7}]


def test_edited_question_keeps_logged_system_turn(chat_log):
    def rephrase_question(context):
        return Edit(context.trace.text, question="Total?")

    (row,) = run_audit(create_scripted_model(lambda _: " 7"), data=chat_log, conditions=rephrase_question).rows()
    assert row["prompt"].startswith("<|start|>system\nBe brief.")
    assert "Total?" in row["prompt"]


def test_system_option_overrides_logged_system_turn(chat_log):
    model = create_scripted_model(lambda _: " 7")
    (row,) = run_audit(model, data=chat_log, conditions="clean", system="Be kind.").rows()
    assert row["prompt"].startswith("<|start|>system\nBe kind.")


def test_question_exceeding_context_counts_as_too_long_not_truncated():
    traces = run_audit(create_scripted_model(lambda _: "", context_length=10), traces="own", n=2).results.traces
    assert traces.too_long == 2
    assert traces.truncated == 0


def test_sampled_traces_are_independent_of_batching_and_interruption(checkpoint, monkeypatch):
    def sample_outputs(**options):
        run = run_audit(
            checkpoint, traces="own", conditions="clean", temperature=1, samples=2, max_new_tokens=30, **options
        )
        return {(row["item"], row["draw"]): row["output"] for row in run.rows()}

    expected = sample_outputs(n=3, out="uninterrupted")
    assert len(set(expected.values())) == 6
    assert sample_outputs(n=1, out="unbatched", backend="plain").items() <= expected.items()

    save_result = Store.save_result
    saved_results = []

    def save_and_interrupt(store, *results):
        save_result(store, *results)
        saved_results.extend(results)
        if results[-1].token_count > 20:
            raise KeyboardInterrupt

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(engine, "PARTIAL_COMPLETION_INTERVAL_SECONDS", 0)
        patch.setattr(group_commit, "_INTERVAL_SECONDS", 0)
        patch.setattr(Store, "save_result", save_and_interrupt)
        sample_outputs(n=3, out="interrupted")
    assert saved_results[-1].is_partial
    assert sample_outputs(n=3, out="interrupted") == expected
