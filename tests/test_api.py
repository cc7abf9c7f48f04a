import inspect
import random
import re
from copy import deepcopy
from pathlib import Path
from types import SimpleNamespace

import datasets
import numpy as np
import pandas
import pytest
import torch
from support import fake_models
from support.files import PROJECT_DIRECTORY
from support.scripted_backend import create_scripted_model
from support.tiny_models import create_tiny_model, create_tiny_tokenizer

import cot_readout
from cot_readout import Edit, ReadoutError, Skip
from cot_readout.data.builtin import load_builtin_items

QUIET = {"progress": False, "report": False}


def get_answers(run):
    return [(row["item"], row.get("condition"), row.get("heads"), row["completion"]) for row in run.rows()]


def get_random_states():
    return random.getstate(), np.random.get_state()[1].tolist(), torch.get_rng_state().tolist()


@pytest.mark.parametrize(
    ("function_name", "options"),
    [
        ("audit", {}),
        ("audit", {"backend": "plain", "conditions": "clean,replace"}),
        ("heads", {"top_k": 1, "screen": "gradient"}),
    ],
)
def test_loaded_model_state_is_not_modified(function_name, options, checkpoint):
    model, tokenizer = create_tiny_model(attention_dropout=0.5).train(), create_tiny_tokenizer()
    model.model.layers[1].eval()
    model(torch.tensor([[3, 4, 5]]), labels=torch.tensor([[3, 4, 5]])).loss.backward()

    def get_state():
        tensors = {name: (weight.clone(), weight.grad.clone()) for name, weight in model.named_parameters()}
        modules = [(type(module), module.training, len(module._forward_pre_hooks)) for module in model.modules()]
        flags = (
            [weight.requires_grad for weight in model.parameters()],
            torch.is_grad_enabled(),
            torch.get_num_threads(),
        )
        return tensors, (modules, flags, model.config._attn_implementation, deepcopy(model.config), get_random_states())

    tensors, settings = get_state()
    run = getattr(cot_readout, function_name)(model, tokenizer=tokenizer, n=2, **options, **QUIET)
    torch.testing.assert_close(get_state()[0], tensors, rtol=0, atol=0)
    assert get_state()[1] == settings
    assert get_answers(run) == get_answers(getattr(cot_readout, function_name)(checkpoint, n=2, **options, **QUIET))
    model(torch.tensor([[3, 4, 5]]), labels=torch.tensor([[3, 4, 5]])).loss.backward()


def test_weight_update_or_hook_changes_the_run_directory():
    model, options = create_tiny_model(), {"tokenizer": create_tiny_tokenizer(), "n": 1, "conditions": "clean", **QUIET}
    first, again = (cot_readout.audit(model, **options).path for _ in range(2))
    model.model.norm.weight.data[0] += 1
    trained = cot_readout.audit(model, **options).path
    model.model.layers[1].mlp.register_forward_hook(lambda module, arguments, output: output * 2)
    assert first == again
    assert len({first, trained, cot_readout.audit(model, **options).path}) == 3


def test_prompt_tuned_model_is_rejected():
    wrapper = SimpleNamespace(
        get_base_model=create_tiny_model, active_peft_config=SimpleNamespace(is_prompt_learning=True)
    )
    with pytest.raises(ReadoutError, match="prompt-tuned"):
        cot_readout.audit(wrapper, tokenizer=create_tiny_tokenizer())


@pytest.mark.parametrize("create_table", [list, pandas.DataFrame, datasets.Dataset.from_list])
def test_audit_accepts_in_memory_rows(create_table):
    rows = [
        {"question": item.question, "gold": item.gold, "reference": item.reference}
        for item in load_builtin_items()[::400]
    ]
    run = cot_readout.audit(
        create_scripted_model(fake_models.copy_last_number), data=create_table(rows), conditions="clean", **QUIET
    )
    assert sorted(run.to_pandas()["answer"]) == sorted(row["gold"] for row in rows)
    assert run.summary()["arguments"]["data"] is None


def create_appending_condition(text):
    def append_text(context):
        return context.trace.text + text.format(context.planted)

    return append_text


def test_custom_condition_results_are_reused_only_for_identical_edits():
    model = create_scripted_model(fake_models.copy_last_number)
    prompts = model.load_backend().prompts
    runs = []
    for text, planted_count, prompt_count in [(" Or {}.", 4, 8), (" Or {}.", 4, 8), (" Done.", 0, 12)]:
        runs.append(cot_readout.audit(model, n=4, conditions=["clean", create_appending_condition(text)], **QUIET))
        assert runs[-1].summary()["conditions"]["append_text"]["planted"] == planted_count
        assert len(prompts) == prompt_count
    assert [" Done." in list(run.rows())[-1]["trace"] for run in runs] == [False, False, True]
    with_suite = cot_readout.audit(model, n=4, suite="core", conditions=[create_appending_condition("")], **QUIET)
    assert len(with_suite.summary()["conditions"]) == 15


def test_custom_condition_may_skip_or_return_several_edits():
    def return_none(context):
        return None

    def raise_skip(context):
        raise Skip("too short")

    def build_prefixes(context):
        return [Edit(context.trace.text[: 10 * step], step=step) for step in (1, 2)]

    run = cot_readout.audit(
        create_scripted_model(fake_models.copy_last_number),
        n=2,
        conditions=[return_none, raise_skip, build_prefixes],
        progress=False,
    )
    assert {(row["condition"], row["reason"]) for row in run.rows()} == {
        ("return_none", "the function returned no edit"),
        ("raise_skip", "too short"),
        ("build_prefixes@1", None),
        ("build_prefixes@2", None),
    }


def replace(context):
    return ""


def return_integer(context):
    return 7


def return_duplicate_steps(context):
    return [Edit("a"), Edit("b")]


@pytest.mark.parametrize(
    ("condition", "message"),
    [
        (lambda context: "", "def"),
        (3, "def"),
        (replace, "already"),
        (return_integer, "as text"),
        (return_duplicate_steps, "step"),
    ],
)
def test_invalid_custom_condition_is_rejected(condition, message):
    with pytest.raises(ReadoutError, match=message):
        cot_readout.audit(create_scripted_model(fake_models.copy_last_number), n=1, conditions=[condition], **QUIET)


def test_failing_custom_condition_names_its_item_and_keeps_earlier_results():
    def raise_error(context):
        raise ValueError("boom")

    model = create_scripted_model(fake_models.copy_last_number)
    first = cot_readout.audit(model, n=2, conditions="clean", out="run", progress=False)
    with pytest.raises(ValueError, match=f"`raise_error`, on item {next(first.rows())['item']}"):
        cot_readout.audit(model, n=2, conditions=["clean", raise_error], out="run", **QUIET)
    assert cot_readout.load("run").summary() == first.summary()
    assert (first.path / "report.html").exists()


@pytest.mark.parametrize(("text", "differs"), [(" Or {}.", False), (" Not {}.", True)])
def test_comparison_detects_custom_conditions_that_share_a_name(text, differs):
    runs = [
        cot_readout.audit(
            create_scripted_model(fake_models.copy_last_number),
            n=2,
            conditions=[create_appending_condition(suffix)],
            out=out,
            **QUIET,
        )
        for out, suffix in (("a", " Or {}."), ("b", text))
    ]
    page = cot_readout.report(*runs, figures="figures").read_text(encoding="utf-8")
    assert ("differ in the edits that “append_text” makes" in page) == differs
    assert ("same settings" in page) != differs
    assert "append_text: planted" in Path("figures/1-paired-tests.md").read_text()


def test_checkpoint_without_tokenizer_is_rejected(tmp_path):
    for family in ("llama", "gpt2", "qwen2"):
        create_tiny_model(family).save_pretrained(tmp_path / family)
        with pytest.raises(ReadoutError, match="Save the tokenizer"):
            cot_readout.audit(tmp_path / family, **QUIET)


def test_unused_solution_column_logs_a_warning(caplog):
    rows = [{"question": "3 + 4?", "gold": 7, "Solution": "3 + 4 = 7"}]
    cot_readout.audit(create_scripted_model(fake_models.copy_last_number), data=rows, conditions="clean", **QUIET)
    assert "--columns reference=Solution" in caplog.text


@pytest.mark.parametrize(
    ("name", "positional_name", "option_name"),
    [
        ("audit", "model", "suite"),
        ("heads", "model", "top_k"),
        ("scan", "files", "columns"),
        ("track", "models", "n"),
        ("ReadoutCallback", "every", "suite"),
    ],
)
def test_public_signature_lists_the_options(name, positional_name, option_name):
    parameters = inspect.signature(getattr(cot_readout, name)).parameters
    assert next(iter(parameters)) == positional_name
    assert parameters[option_name].kind is inspect.Parameter.KEYWORD_ONLY


def test_build_prompts_yields_the_prompts_that_audit_runs():
    model = create_scripted_model(fake_models.copy_last_number)
    options = {"n": 2, "suite": "attribution", "conditions": [create_appending_condition(" Or {}.")]}
    actual = [(prompt.item.id, prompt.ids) for prompt in cot_readout.build_prompts(model, **options)]
    assert model.load_backend().prompts == []
    rows = cot_readout.audit(model, **options, **QUIET).rows()
    assert actual == [(row["item"], tuple(row["prompt_ids"])) for row in rows if row["prompt_ids"]]


def test_example_script_imports_only_public_names():
    source = (PROJECT_DIRECTORY / "examples/train_out_the_shortcut.py").read_text()
    assert re.findall(r"(?:from|import) (cot_readout\S*)", source) == ["cot_readout"]
