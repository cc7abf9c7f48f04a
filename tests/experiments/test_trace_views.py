"""Tests that every kind of card on a page shows text from the prompt that the model received."""

import shutil

import pytest
from support import fake_models
from support.files import TESTS_DIRECTORY
from support.scans import MIXED_ROWS, run_quiet_audit, run_quiet_scan
from support.scripted_backend import create_scripted_model
from support.tiny_models import CHAT_TEMPLATE, create_tiny_model, create_tiny_tokenizer

import cot_readout
from cot_readout import Edit
from cot_readout.ablation.ablator import Ablator
from cot_readout.conditions.suites import CONDITIONS

TRACE = "The boxes hold 3 × 12 = 36 pens.\nShe keeps 36 - 8 = 28 pens.\nNow she has 28 + 15 = 43 pens."
QUESTION = "Mia has 3 boxes of 12 pens. She gives 8 away and buys 15. How many has she now?"
THINKING_TEMPLATE = CHAT_TEMPLATE.replace("assistant\n{% endif %}", "assistant\n<think>\n{% endif %}")


def get_views(run):
    return list(run.experiment.build_explorer(run).views)


def get_displayed_text(view):
    """Return the text that explorer.js shows as the card's trace, without the words that it strikes out."""
    if view.weighted_spans:
        return "".join(text for text, _ in view.weighted_spans)
    return view.original if view.edited is None else view.edited


def extract_turn(prompt):
    """Return the model's turn in `prompt`, without thinking markers and whitespace."""
    turn = prompt.rpartition("<|start|>assistant\n")[2]
    return "".join(turn.replace("<think>", "").replace("</think>", "").split())


@pytest.mark.parametrize("has_thinking", [False, True])
def test_audit_cards_show_the_prompt_that_was_answered(has_thinking):
    def generate_reply(prompt):
        """Answer with the prompt's index, which identifies the prompt that a card reports on."""
        index = 1000 + len(backend.prompts) - 1
        if has_thinking and "</think>" not in prompt:
            return f"\n</think>\n#### {index}"
        return f"#### {index}" if prompt.endswith("\n") else f" {index}\n"

    model = create_scripted_model(
        generate_reply, tokenizer=create_tiny_tokenizer(THINKING_TEMPLATE if has_thinking else CHAT_TEMPLATE)
    )
    backend = model.load_backend()
    output = f"<think>\n{TRACE}\n\nSo it is 43.\n</think>\nShe has 43." if has_thinking else TRACE
    data = [{"question": QUESTION, "gold": 43, "trace": f"{output}\n#### 43"}]
    run = run_quiet_audit(model, data=data, conditions=",".join(CONDITIONS))
    views = get_views(run)
    rows = list(run.iter_rows())
    importance_count = len(views) - len(rows)
    checked_conditions = set()
    for view, row in zip(views[importance_count:], rows, strict=True):
        if row.status != "skipped":
            prompt = backend.prompts[int(row.answer) - 1000]
            assert row.prompt == prompt, view.label
            assert view.question in prompt, view.label
            assert extract_turn(prompt).startswith("".join(get_displayed_text(view).split())), view.label
            checked_conditions.add(view.group)
    assert {"clean", "no_cot", "replace", "distractor", "resample"} <= checked_conditions
    clean_prompt = next(row.prompt for row in rows if row.condition == "clean")
    assert importance_count == 2
    for view in views[:importance_count]:
        assert extract_turn(clean_prompt).startswith("".join(get_displayed_text(view).split()))


def test_audit_card_shows_a_replaced_question():
    def replace_question(context):
        return Edit(context.trace.text, question="What is left?")

    model = create_scripted_model(fake_models.copy_last_number)
    run = run_quiet_audit(model, n=1, conditions=[replace_question])
    view = next(view for view in get_views(run) if view.group == "replace_question")
    assert view.question is None
    assert "What is left?" in get_displayed_text(view)
    assert get_displayed_text(view) in model.load_backend().prompts


@pytest.mark.parametrize("edit", ["replace", "distractor"])
def test_heads_cards_and_rows_show_the_prompt_that_was_answered(edit, monkeypatch):
    tokenizer = create_tiny_tokenizer()
    received_prompts = []
    generate_completions = Ablator.generate_completions

    def record_prompts(self, request, start, head_sets, *arguments):
        received_prompts.extend([tokenizer.decode(request.ids)] * len(head_sets))
        return generate_completions(self, request, start, head_sets, *arguments)

    monkeypatch.setattr(Ablator, "generate_completions", record_prompts)
    data = [{"question": QUESTION, "gold": 43, "trace": f"{TRACE}\n#### 43"}]
    model = create_tiny_model(num_hidden_layers=1)
    run = cot_readout.heads(
        model, tokenizer=tokenizer, data=data, heads="L0H1", edit=edit, progress=False, report=False
    )

    # The ablator runs the parts in this order, and the page lists them by set of heads.
    part_order = ["test", "restore", "inject", "remove"]
    attention_view, *answer_views = get_views(run)
    answer_rows = [row for row in run.rows() if row["part"] in part_order]
    pairs = sorted(zip(answer_rows, answer_views, strict=True), key=lambda pair: part_order.index(pair[0]["part"]))
    assert {row["part"] for row in answer_rows} == set(part_order)
    for (row, view), prompt in zip(pairs, received_prompts, strict=True):
        assert row["prompt"] == prompt
        assert row["trace"] == fake_models.extract_trace(prompt)
        assert get_displayed_text(view) == fake_models.extract_trace(prompt)
    assert get_displayed_text(attention_view) == received_prompts[0]


def test_old_heads_run_shows_no_trace_that_the_model_did_not_read():
    run = cot_readout.load(shutil.copytree(TESTS_DIRECTORY / "runs/1/heads-patching", "run"))
    assert {row["trace"] for row in run.rows() if row["part"] in ("inject", "remove")} == {None}
    assert all(row["trace"] for row in run.rows() if row["part"] in ("test", "restore"))
    views = [view for view in get_views(run) if view.group.endswith(("injected", "removed"))]
    assert {get_displayed_text(view) for view in views} == {""}


def test_scan_cards_show_the_logged_output():
    views = get_views(run_quiet_scan(MIXED_ROWS))
    for view, row in zip(views, MIXED_ROWS, strict=True):
        assert view.question == row["question"]
        assert row["trace"].startswith(get_displayed_text(view))
