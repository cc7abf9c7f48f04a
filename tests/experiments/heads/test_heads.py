"""Tests `cot_readout.heads` on tiny models. Exported scores are compared with hooks on the plain model."""

import json
from collections import Counter

import numpy as np
import pytest
import torch
from scipy.stats import ttest_1samp
from support import fake_models
from support.files import write_json_lines
from support.head_hooks import ablate_heads, compute_head_outputs, compute_logit_difference, compute_target_logprob
from support.scripted_backend import create_scripted_model
from support.tiny_models import FAMILIES, create_tiny_model, create_tiny_tokenizer, save_checkpoint
from typer.testing import CliRunner

import cot_readout
from cot_readout import ReadoutError
from cot_readout.ablation import model_runner
from cot_readout.ablation.model_runner import GatedModelRunner
from cot_readout.backends import local_checkpoint
from cot_readout.cli.application import create_app

DEFAULT_OPTIONS = {"n": 3, "top_k": "1,5", "ablate": "zero", "screen": "exact", "device": "cpu"}
NO_SWEEP_OPTIONS = {"top_k": None, "screen": "gradient"}  # The defaults of `heads`, which `--heads` requires.


def run_search(model, **options):
    return cot_readout.heads(model, progress=False, report=False, **DEFAULT_OPTIONS | options)


def run_clean_audit(checkpoint):
    return cot_readout.audit(checkpoint, n=1, conditions="clean", progress=False, report=False)


def compute_row_logprob(model, row, replacement=None):
    with ablate_heads(model, row["heads"], row["ablate_from"], replacement):
        return compute_target_logprob(model, row["prompt_ids"], row["target_ids"])


def compute_row_contrast(model, row, replacement=None, scale=0):
    with ablate_heads(model, row["heads"], row["ablate_from"], replacement, scale):
        return compute_logit_difference(model, row["prompt_ids"], row["target_ids"][0], row["rival_id"])


@pytest.fixture(scope="module", params=FAMILIES)
def family_checkpoint(request, tmp_path_factory):
    model = create_tiny_model(request.param)
    return model, save_checkpoint(tmp_path_factory.mktemp(request.param), model)


@pytest.mark.parametrize("scope", ["readout", "all"])
def test_exported_scores_match_hooks(family_checkpoint, scope, monkeypatch):
    monkeypatch.setattr(model_runner, "_PREFILL_CHUNK_SIZE", 60)
    model, checkpoint = family_checkpoint
    rows = list(run_search(checkpoint, scope=scope, n=2, top_k="5").rows())
    expected_counts = {"sweep": 25, "test": 3, "restore": 2, "inject": 2, "remove": 1, "look": 3, "text": 12}
    assert Counter(row["part"] for row in rows) == expected_counts
    sweep_rows = [row for row in rows if row["part"] == "sweep"]
    text_rows = [row for row in rows if row["part"] == "text"]
    for row in sweep_rows + text_rows:
        assert row["logprob"] == pytest.approx(compute_row_logprob(model, row), abs=1e-3)
        assert row["ablate_from"] == (0 if row["scope"] == "all" else len(row["prompt_ids"]) - 1)
    for row in sweep_rows:
        assert row["contrast"] == pytest.approx(compute_row_contrast(model, row), abs=1e-3)
    assert len({row["logprob"] for row in sweep_rows}) == 25


@pytest.fixture(scope="module")
def mean_run(checkpoint, tmp_path_factory):
    return run_search(checkpoint, n=6, ablate="mean", out=tmp_path_factory.mktemp("mean"))


@pytest.fixture(scope="module")
def first_item_sweep(mean_run):
    """Return the first ranking item's baseline row, and its rows for the 24 heads."""
    baseline, *head_rows = [row for row in mean_run.rows() if row["part"] == "sweep"][:25]
    return baseline, head_rows


def test_mean_ablation_matches_hooks(mean_run, first_item_sweep):
    model = create_tiny_model()
    baselines = [row for row in mean_run.rows() if row["part"] == "sweep" and not row["heads"]]
    outputs = [compute_head_outputs(model, row["prompt_ids"], row["ablate_from"]) for row in baselines]
    mean_outputs = torch.cat(outputs, dim=1).mean(1, keepdim=True)
    _, head_rows = first_item_sweep
    for row in head_rows:
        assert row["logprob"] == pytest.approx(compute_row_logprob(model, row, mean_outputs), abs=1e-3)


def test_patched_contrast_matches_hooks(first_item_sweep, checkpoint):
    model = create_tiny_model()
    tokenizer = create_tiny_tokenizer()
    baseline, head_rows = first_item_sweep
    text_before_delimiter, _, _ = tokenizer.decode(baseline["prompt_ids"]).rpartition("####")
    forced_ids = baseline["prompt_ids"][len(tokenizer.encode(f"{text_before_delimiter}####")) :]
    clean_ids = next(run_clean_audit(checkpoint).rows())["prompt_ids"] + forced_ids
    clean_outputs = compute_head_outputs(model, clean_ids, len(clean_ids) - 1)
    for row in head_rows:
        assert row["patched_contrast"] == pytest.approx(compute_row_contrast(model, row, clean_outputs), abs=1e-3)


def test_attention_on_planted_value_matches_eager_attention(first_item_sweep):
    tokenizer = create_tiny_tokenizer()
    baseline, _ = first_item_sweep
    ids = baseline["prompt_ids"]
    end = 1 + max(index for index, token_id in enumerate(ids) if any(map(str.isdigit, tokenizer.decode([token_id]))))
    start = max(
        index for index in range(end) if baseline["planted"] in tokenizer.decode(ids[index:end]).replace(",", "")
    )
    weights = torch.stack(create_tiny_model()(torch.tensor([ids]), output_attentions=True).attentions)
    expected = weights[:, 0, :, baseline["ablate_from"] :, start:end].sum(-1).mean(-1)
    torch.testing.assert_close(torch.tensor(baseline["attention"]), expected, atol=1e-4, rtol=0)


def test_ranking_and_interval_match_exported_rows(mean_run):
    summary = mean_run.summary()
    sweep = mean_run.to_pandas().query("part == 'sweep'")
    sweep = sweep.assign(head=sweep.heads.map(str), score=sweep.patched_contrast.fillna(sweep.contrast))
    contrasts = sweep.pivot(index="item", columns="head", values="score")
    drops = contrasts.rsub(contrasts["[]"], axis=0).drop(columns="[]")
    expected_order = list(drops.mean().sort_values(ascending=False).index)
    assert [str([head]) for head in summary["ranking"]] == expected_order
    effect = summary["leaders"][0]["effect"]
    expected_interval = tuple(ttest_1samp(drops[expected_order[0]], 0).confidence_interval())
    assert (effect["low"], effect["high"]) == pytest.approx(expected_interval)


def test_top_heads_are_tested_on_held_out_items(mean_run):
    summary = mean_run.summary()
    table = mean_run.to_pandas()
    assert set(table[table.part == "test"].item).isdisjoint(table[table.part == "sweep"].item)
    assert summary["ranked_on"] == 3
    assert summary["tested_on"] == 3
    assert summary["top_k"][1]["heads"] == summary["ranking"][:5]
    assert summary["top_k"][1]["n"] == 3


def test_random_control_sets_are_matched_by_layer(mean_run):
    top_heads = mean_run.summary()["ranking"][:5]
    test_rows = [row for row in mean_run.rows() if row["part"] == "test"]
    control_sets = [row["heads"] for row in test_rows if row["random"] and len(row["heads"]) == 5]
    assert len(control_sets) == 3
    for heads in control_sets:
        assert sorted(layer for layer, _ in heads) == sorted(layer for layer, _ in top_heads)
        assert sorted(heads) != sorted(top_heads)


def test_summary_serializes_without_nan(mean_run):
    json.dumps(mean_run.summary(), allow_nan=False)


@pytest.fixture(scope="module")
def screened_run(tmp_path_factory):
    """Return a run on a model with 48 heads, of which the sweep measures only 40."""
    directory = tmp_path_factory.mktemp("screened")
    checkpoint = save_checkpoint(directory / "model", create_tiny_model(num_hidden_layers=6))
    return run_search(checkpoint, screen="gradient", rank_by="ablation", out=directory / "run")


@pytest.mark.parametrize(("layer", "head"), [(0, 6), (5, 1)])
def test_gradient_estimate_matches_finite_difference(screened_run, layer, head):
    model = create_tiny_model(num_hidden_layers=6).double()
    row = next(screened_run.rows()) | {"heads": [(layer, head)]}
    step = 1e-2
    difference = compute_row_contrast(model, row, scale=1 + step) - compute_row_contrast(model, row, scale=1 - step)
    assert row["estimated_drop"][layer][head] == pytest.approx(difference / (2 * step), abs=0.01)


def test_unmeasured_heads_are_ranked_with_null_scores(screened_run):
    summary = screened_run.summary()
    assert np.isnan(np.array(summary["scores"]["drop"], dtype=float)).sum() == 8
    assert len(summary["ranking"]) == 48


def test_show_labels_gradient_estimates(screened_run):
    assert "Estimated drop" in CliRunner().invoke(create_app(), ["show", str(screened_run.path)]).stdout


def test_named_set_is_tested_without_sweep_and_resumes(checkpoint):
    run = run_search(checkpoint, heads="1.6, L2H0", **NO_SWEEP_OPTIONS)
    summary = run.summary()
    assert summary["ranking"] == []
    assert [(result["heads"], result["n"]) for result in summary["top_k"]] == [([[1, 6], [2, 0]], 3)]
    resumed_run = run_search(checkpoint, heads=[(1, 6), (2, 0)], **NO_SWEEP_OPTIONS)
    assert resumed_run.summary()["seconds"]["load"] == 0
    assert list(resumed_run.rows()) == list(run.rows())


def test_uneditable_items_are_counted_as_skipped(checkpoint, tmp_path):
    references = ["Seven.", "3 + 4 = 7", "3 + 4 = 7", "3 + 4 = 7"]
    rows = [{"question": f"Q{index}", "gold": 7, "reference": text} for index, text in enumerate(references)]
    summary = run_search(checkpoint, data=write_json_lines(tmp_path / "data.jsonl", rows), n="all").summary()
    assert summary["items"] == 4
    assert summary["ranked_on"] == 2
    assert summary["tested_on"] == 1
    assert summary["skips"][0]["count"] == 1


@pytest.mark.parametrize(
    ("options", "expected_message"),
    [
        ({"heads": "0.8", **NO_SWEEP_OPTIONS}, "no head 0.8"),
        ({"heads": "3.0", **NO_SWEEP_OPTIONS}, "layers 0 to 2"),
        ({"heads": "1", **NO_SWEEP_OPTIONS}, "LAYER.HEAD"),
        ({"top_k": "25"}, "24 heads"),
        ({"scope": "last"}, "readout, all"),
        ({"n": 1}, "need separate items"),
        ({"backend": "plain"}, "can't ablate"),
    ],
)
def test_invalid_options_raise(checkpoint, options, expected_message):
    with pytest.raises(ReadoutError, match=expected_message):
        run_search(checkpoint, **options)


def test_custom_backend_is_rejected():
    with pytest.raises(ReadoutError, match="can't ablate"):
        run_search(create_scripted_model(fake_models.copy_last_number))


@pytest.fixture(scope="module")
def default_run(checkpoint, tmp_path_factory):
    return run_search(checkpoint, out=tmp_path_factory.mktemp("default"))


def test_out_of_memory_retries_with_smaller_batches(checkpoint, default_run, monkeypatch, caplog):
    run_forward = GatedModelRunner.run_forward

    def run_forward_with_memory_limit(runner, token_rows, batch, *arguments):
        if any(len(gate) > 12 for gate in batch.gates.values()):
            raise torch.OutOfMemoryError("CUDA")
        return run_forward(runner, token_rows, batch, *arguments)

    monkeypatch.setattr(GatedModelRunner, "run_forward", run_forward_with_memory_limit)
    for row, expected in zip(run_search(checkpoint).rows(), default_run.rows(), strict=True):
        assert row["heads"] == expected["heads"]
        assert row["answer"] == expected["answer"]
        assert row["logprob"] == pytest.approx(expected["logprob"], abs=1e-3)
    assert "Out of memory" in caplog.text


def test_heads_use_float32_when_the_default_dtype_is_bfloat16(checkpoint, monkeypatch):
    choose_dtype = local_checkpoint.choose_dtype
    monkeypatch.setattr(local_checkpoint, "choose_dtype", lambda name, device: choose_dtype(name or "bfloat16", device))
    assert run_clean_audit(checkpoint).summary()["settings"]["dtype"] == "bfloat16"
    assert run_search(checkpoint, n=2, top_k=1).summary()["settings"]["dtype"] == "float32"


def test_comparison_reports_ranking_overlap(checkpoint, default_run):
    distractor_run = run_search(checkpoint, edit="distractor")
    shared_count = len(set(default_run.results.ranking[:6]) & set(distractor_run.results.ranking[:6]))
    assert f"shares {shared_count} of its top 6 heads" in cot_readout.report(default_run, distractor_run).read_text()
