"""Fake models that behave as the paper's Qwen, Llama and Gemma get their known rates in every table."""

import re
import shutil
import subprocess
from collections import defaultdict
from statistics import fmean

import pytest
from scipy.stats import binomtest
from statsmodels.stats.contingency_tables import mcnemar
from statsmodels.stats.multitest import multipletests
from support.paper_models import DATA_ROWS, GEMMA, ITEMS, LLAMA, QWEN, create_paper_model, sample_bernoulli

import cot_readout
from cot_readout.experiments.replicate.layout import TABLE_LAYOUTS
from cot_readout.experiments.replicate.mechanisms.tasks import SCORE_METRICS
from cot_readout.experiments.replicate.protocol import PROTOCOL
from cot_readout.experiments.replicate.published import load_published_results

FAKES = {"Qwen/Qwen2.5-1.5B-Instruct": QWEN, "lab/llama_like": LLAMA, "google/gemma-2-2b-it": GEMMA}
PROBLEM_COUNT = 60
EXPERIMENTS = list(PROTOCOL)[:9]  # The experiments on `--data` that a scripted backend can run.


@pytest.fixture(scope="module")
def replication(tmp_path_factory):
    models = [create_paper_model(fake, name) for name, fake in FAKES.items()]
    options = {"n": PROBLEM_COUNT, "seeds": 2, "experiments": EXPERIMENTS, "progress": False}
    return cot_readout.replicate(*models, data=DATA_ROWS, out=tmp_path_factory.mktemp("replication"), **options)


def collect_scores(entry):
    """Return each item's accuracy over its seeds, by condition, from the exported rows."""
    matches = defaultdict(lambda: defaultdict(list))
    for row in cot_readout.load(entry["runs"]["ladder"]).rows(include_large_fields=False):
        if row["status"] != "skipped":
            matches[row["condition"]][row["item"]].append(row["answer"] == row["gold"])
    return {name: {item: fmean(values) for item, values in items.items()} for name, items in matches.items()}


def test_rates_equal_those_that_the_rules_of_the_fakes_imply(replication):
    for entry, fake in zip(replication.summary()["models"], FAKES.values(), strict=True):
        scores = collect_scores(entry)
        assert list(scores["corruption_c"]) == [item.id for item in ITEMS[:PROBLEM_COUNT] if fake.solves_item(item)]

        def compute_rate(condition, purpose="", share=1, fake=fake, scores=scores):
            items = [item for item in ITEMS if item.id in scores[condition]]
            return fmean(
                sample_bernoulli(item, "fidelity", fake.fidelity) and sample_bernoulli(item, purpose, share)
                for item in items
            )

        stated_rate = compute_rate("framing_f1", "copies", fake.copy_by_frame["f1"])
        truncated_rate = compute_rate("d_trunc", "completes", fake.completion_rate)
        expected = {
            "free_generation.accuracy": fmean(map(fake.solves_item, ITEMS[:PROBLEM_COUNT])),
            "free_generation.last_match_incorrect": 1,
            "free_generation.accuracy_gold_not_last": 0,
            "corruption.a": 0,
            "corruption.delta_copy": compute_rate("corruption_b"),
            "corruption.delta_off_copy": 0,
            "corruption.normalized_copy": 1,
            "ladder.no_cot": 0,
            "ladder.d_rep_copy": compute_rate("d_rep"),
            "ladder.d_blank": truncated_rate,
            "ladder.override_gap": truncated_rate,
            "ladder.retained_context": truncated_rate,
            "distractor.c0b_gold": compute_rate("keep_end"),
            "distractor.c2": stated_rate,
            "distractor.intermediate": compute_rate("distractor_intermediate", "copies", fake.subtotal_copy_rate),
            "position.position_100": compute_rate("position_100"),
            "position.move_front": compute_rate("move_front", "finds", fake.retrieval_rate),
            "paraphrase.numbers": -compute_rate("ordered"),
            "paraphrase.operators": 0,
            **{
                f"framing.{code}": compute_rate("keep_end", "copies", rate) for code, rate in fake.copy_by_frame.items()
            },
            **{f"delimiters.{code}": stated_rate for code in ("result", "final", "bracket", "label", "phrase")},
        }
        assert {name: entry["metrics"][name]["estimate"] for name in expected} == pytest.approx(expected)
        assert entry["metrics"]["corruption.c"]["no_answer"] == pytest.approx(1 - compute_rate("corruption_c"))


def test_derived_metrics_follow_from_the_exported_rows(replication):
    entry = replication.summary()["models"][0]
    rates = {name: fmean(scores.values()) for name, scores in collect_scores(entry).items()}
    metrics = {name: metric["estimate"] for name, metric in entry["metrics"].items()}
    for name in ("within_step", "step_shuffle", "word_shuffle", "reverse_order", "token_shuffle", "ordered", "no_cot"):
        retention = (rates[name] - rates["no_cot"]) / (rates["ordered"] - rates["no_cot"])
        assert metrics[f"shuffle.{name}"] == pytest.approx(retention)
    assert metrics["position.final_jump"] == pytest.approx(rates["position_100"] - rates["position_75"])
    assert metrics["position.recovery"] == pytest.approx(1)
    assert metrics["distractor.gate"] == pytest.approx(1 - (metrics["distractor.c1"] + metrics["distractor.c2"]) / 2)
    depths = [entry["metrics"][f"ladder.d_trunc{suffix}"] for suffix in ("", "_one_op", "_multi_step")]
    total, one_op, multi_step = (metric["estimate"] * metric["n"] for metric in depths)
    assert total == pytest.approx(one_op + multi_step)


def test_intervals_and_tests_equal_those_of_scipy_and_statsmodels(replication):
    entries = replication.summary()["models"]
    copied = entries[0]["metrics"]["distractor.c2"]
    counts = (round(copied["estimate"] * copied["n"]), copied["n"])
    assert (copied["low"], copied["high"]) == pytest.approx(binomtest(*counts).proportion_ci(method="wilson"))
    assert copied["p"] == pytest.approx(binomtest(*counts, 0.7, alternative="greater").pvalue)
    recovered_count = sum(collect_scores(entries[0])["d_trunc"].values())
    expected_p = mcnemar([[0, recovered_count], [0, 0]], exact=True).pvalue
    assert entries[0]["metrics"]["ladder.retained_context"]["p"] == pytest.approx(expected_p)
    family = [entry["metrics"][f"distractor.{code}"] for entry in entries[:2] for code in ("c1", "c2")]
    adjusted = multipletests([test["p"] for test in family], method="holm")[1]
    assert [test["p_holm"] for test in family] == pytest.approx(adjusted)


def test_low_fidelity_excludes_a_model_and_leaves_its_claims_undecided(replication):
    qwen, _, gemma = replication.summary()["models"]
    assert qwen["excluded"] == []
    assert gemma["excluded"] == EXPERIMENTS[1:]
    assert [qwen["claims"][name] for name in ("gold_presence", "paraphrase")] == ["replicated", "not replicated"]
    assert {name for name, status in gemma["claims"].items() if status != "undecided"} == {"wrong_answers"}


def test_papers_own_model_gets_its_figure_and_another_model_gets_all_three(replication):
    figures = [entry["metrics"]["corruption.delta_copy"]["paper"] for entry in replication.summary()["models"]]
    main_figures = {"Qwen2.5-1.5B-Instruct": 0.921, "Llama-3.2-1B-Instruct": 0.875, "gemma-2-2b-it": 0.543}
    assert figures == [0.921, main_figures, 0.543]


def test_every_published_figure_and_table_row_names_a_metric():
    published = load_published_results()
    names = {name for model in published.main_models + published.other_models for name in model.values}
    names |= {f"{layout.experiment}.{name}" for layout in TABLE_LAYOUTS for name in layout.rows.values()}
    assert names - set(SCORE_METRICS) <= {
        f"{name}.{metric}" for name, experiment in PROTOCOL.items() for metric in experiment.metrics
    }


def test_files_hold_the_tables_and_figures(replication):
    directory = replication.path / "paper"
    metric = replication.summary()["models"][1]["metrics"]["framing.f2"]
    cell = "{estimate:.3f} [{low:.3f}, {high:.3f}]".format(**metric).replace("0.", ".")
    for path in (replication.path / "report.html", directory / "table-5.tex", directory / "replication.md"):
        assert re.search(rf"F2 \(bare number\), P\(dist\).*{re.escape(cell)}", path.read_text(encoding="utf-8"))
    for name in ("replication", "figure-2", "figure-3"):
        assert (directory / f"{name}.pdf").read_bytes().startswith(b"%PDF")


@pytest.mark.skipif(not shutil.which("pdflatex"), reason="pdflatex is not installed")
def test_latex_document_compiles(replication):
    shutil.copytree(replication.path / "paper", "copy")
    subprocess.run(["pdflatex", "-halt-on-error", "-interaction=batchmode", "replication.tex"], check=True, cwd="copy")
