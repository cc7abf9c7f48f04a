"""Compares the mechanistic experiments with plain `transformers`: eager attention, and zeroed `o_proj` columns."""

import copy
from dataclasses import replace
from itertools import pairwise

import numpy as np
import pytest
import torch
from support.head_hooks import compute_head_outputs, hook_head_outputs
from support.paper_models import create_paper_model
from support.tiny_models import create_tiny_model, create_tiny_tokenizer

import cot_readout
from cot_readout.ablation.ablator import Ablator
from cot_readout.ablation.head_scores import InductionScorer
from cot_readout.backends.local_model import create_engine
from cot_readout.conditions.context import Target
from cot_readout.experiments.audit.estimators import IntervalOptions, Outcome
from cot_readout.experiments.replicate import readouts
from cot_readout.experiments.replicate.mechanisms.metrics import HalfDropIndex
from cot_readout.generation import Request
from cot_readout.stats.estimates import Unit
from cot_readout.stats.sequential import compute_permutation_p_value

ROWS = [
    {
        "question": f"Add {count} and 3.",
        "gold": count + 3,
        "reference": f"Go.\nSo {count} + 3 = {count + 3}.\nIt is {count + 3}.",
    }
    for count in (21, 34, 45, 52)
]
OPTIONS = {"data": ROWS, "traces": "reference", "seeds": 1, "instruction": "", "progress": False, "report": False}


@pytest.fixture(scope="module", params=["llama", "gemma2"])
def replicated(request, tmp_path_factory):
    """Return a model with grouped-query attention, or with a sliding window and soft caps, with its results."""
    model = create_tiny_model(request.param, tie_word_embeddings=False)
    tokenizer = create_tiny_tokenizer()
    with pytest.MonkeyPatch.context() as monkeypatch:
        monkeypatch.setattr(readouts, "_MAX_READOUT_TOKENS", 4)
        replication = cot_readout.replicate(
            model,
            tokenizer=tokenizer,
            experiments="heads,patching,position_ids",
            out=tmp_path_factory.mktemp("run"),
            **OPTIONS,
        )
    rows = list(cot_readout.load(replication.models[0].runs[0].path).rows())
    return model, tokenizer, replication, rows


@torch.no_grad()
def decode_plainly(model, ids, position_ids=None):
    ids = list(ids)
    position_ids = list(position_ids or range(len(ids)))
    for _ in range(4):
        inputs = torch.tensor([ids])
        logits = model(inputs, attention_mask=torch.ones_like(inputs), position_ids=torch.tensor([position_ids])).logits
        ids.append(int(logits[0, -1].argmax()))
        position_ids.append(position_ids[-1] + 1)
    return ids[-4:]


def assert_same_completion(row, tokenizer, expected_ids):
    texts = {tokenizer.decode(expected_ids[:length], skip_special_tokens=True) for length in range(1, 5)}
    assert row["completion"] in texts


def test_attention_masses_equal_those_of_eager_attention(replicated):
    model, tokenizer, replication, rows = replicated
    prompts = {row["item"]: row for row in rows if row["condition"] == "corruption_c"}
    masses = []
    for row in (row for row in rows if row["condition"] == "heads_scores"):
        prompt = prompts[row["item"]]["prompt"]
        encoding = tokenizer(prompt, return_offsets_mapping=True, add_special_tokens=False)
        offsets = [prompt.index(row["gold"]), prompt.rindex(row["gold"])]
        positions = sorted({encoding.char_to_token(offset + index) for offset in offsets for index in range(2)})
        with torch.no_grad():
            attentions = model(torch.tensor([encoding.input_ids]), output_attentions=True).attentions
        masses.append(torch.stack(attentions)[:, 0, :, -1, positions].mean(-1).numpy())
        assert np.array(row["scores"]["attention"]) == pytest.approx(masses[-1], abs=1e-5)
    expected_heads = [list(divmod(int(index), 8)) for index in np.argsort(-np.mean(masses, 0), axis=None)[:5]]
    assert replication.summary()["models"][0]["top_heads"][:5] == expected_heads


def test_zero_ablation_answers_equal_those_with_zeroed_columns(replicated):
    model, tokenizer, _, rows = replicated
    ranking_items = {row["item"] for row in rows if row["condition"] == "heads_scores"}
    ablated_rows = [row for row in rows if row["condition"].startswith(("heads_zero", "heads_by")) and row["draw"] < 5]
    assert ranking_items.isdisjoint(row["item"] for row in ablated_rows)
    assert len({row["completion"] for row in ablated_rows}) > 10
    for row in ablated_rows[::2]:
        zeroed_model = copy.deepcopy(model)
        for layer, head in row["heads"]:
            zeroed_model.model.layers[layer].self_attn.o_proj.weight.data.unflatten(1, (8, -1))[:, head] = 0
        assert_same_completion(row, tokenizer, decode_plainly(zeroed_model, row["prompt_ids"]))


def test_mean_ablation_uses_the_mean_over_all_positions_of_the_ranking_prompts(replicated):
    model, tokenizer, _, rows = replicated
    ranking_items = {row["item"] for row in rows if row["condition"] == "heads_scores"}
    prompts = [row["prompt_ids"] for row in rows if row["condition"] == "corruption_c" and row["item"] in ranking_items]
    means = torch.cat([compute_head_outputs(model, ids, 0) for ids in prompts], dim=1).mean(1)
    for row in [row for row in rows if row["condition"].startswith("heads_mean_top")][::4]:

        def replace_outputs(layer, outputs, row=row):
            for head in (head for head_layer, head in row["heads"] if head_layer == layer):
                outputs[:, head] = means[layer, head]

        with hook_head_outputs(model, replace_outputs):
            assert_same_completion(row, tokenizer, decode_plainly(model, row["prompt_ids"]))


def test_position_ids_give_the_answers_of_plain_transformers(replicated):
    model, tokenizer, _, rows = replicated
    positioned_rows = [row for row in rows if row["position_ids"]]
    assert len(positioned_rows) == 3 * len(ROWS)
    for row in positioned_rows:
        gaps = {second - first for first, second in pairwise(row["position_ids"])}
        assert gaps == {1, 2, 3} if row["condition"] == "ordered_stretched" else gaps <= {1, 2, 3, 4, 5}
        assert_same_completion(row, tokenizer, decode_plainly(model, row["prompt_ids"], row["position_ids"]))


def test_prefix_cache_separates_equal_tokens_with_different_positions():
    model = create_tiny_model()
    ids = tuple(range(10, 30))
    positions = [None, (*range(19), 25), (*range(10), *range(40, 50)), tuple(range(0, 60, 3)), None]
    requests = [Request(ids, 4, position_ids=position_ids, retain_kv_cache=True) for position_ids in positions]
    engine = create_engine(model, lambda _: "")
    expected = [decode_plainly(model, ids, position_ids) for position_ids in positions]
    assert len(set(map(tuple, expected))) == 4
    for _ in range(2):
        completions = dict(engine.complete(requests))
        assert [list(completions[index].ids) for index in range(len(requests))] == expected


def test_draft_tokens_do_not_change_ablated_completions():
    model = create_tiny_model()
    ablator = Ablator(create_engine(model, lambda _: ""))
    request = Request(tuple(range(10, 310)), 4)  # The prompt is prefilled in two chunks.
    head_sets = [(), ((2, 0),), ((0, 1), (2, 0)), ((0, 1),), ((1, 3), (1, 4))]
    expected = ablator.generate_completions(request, 0, head_sets)
    assert list(expected[0].ids) == decode_plainly(model, request.ids)
    for completion in expected[:3]:
        assert ablator.generate_completions(replace(request, speculative_ids=completion.ids), 0, head_sets) == expected


@torch.no_grad()
def test_induction_scores_equal_their_definitions():
    model = create_tiny_model()
    sequence = (15, 11, 19, 12, 17)
    scorer = InductionScorer(Ablator(create_engine(model, lambda _: "")), range(10, 20))
    prefix_matching, copying = scorer.compute_scores((1,), sequence)
    ids = (1, *sequence, *sequence)
    attention = torch.stack(model(torch.tensor([ids]), output_attentions=True).attentions)[:, 0]
    assert prefix_matching == pytest.approx(
        sum(attention[..., 6 + index, 2 + index] for index in range(4)) / 4, abs=1e-5
    )
    outputs = compute_head_outputs(model, ids, 6)[1, :4, 3]
    residuals = outputs @ model.model.layers[1].self_attn.o_proj.weight[:, 24:32].T
    assert copying[1, 3].item() == pytest.approx(
        (residuals * model.lm_head.weight[list(sequence[1:])]).sum(-1).mean().item(), abs=1e-4
    )


def test_report_has_the_mechanistic_tables_and_a_map(replicated):
    _, _, replication, _ = replicated
    sections = {section.title.partition(":")[0]: section for section in replication.build_report().sections if section}
    assert sections.keys() >= {"Table 6", "Table 11", "Table 15", "App. Q", "Beyond the paper"}
    assert np.shape(sections["The heads"].plots[0].columns) == (3, 8)


def test_unsupported_models_get_a_skip_message():
    experiments = "corruption,heads,patching,position_ids"
    (entry,) = cot_readout.replicate(create_paper_model(lambda _: "1"), experiments=experiments, **OPTIONS).summary()[
        "models"
    ]
    assert [message.split("`")[1] for message in entry["warnings"]] == ["position_ids", "heads", "patching"]
    assert {name.partition(".")[0] for name in entry["metrics"]} == {"corruption"}
    gpt2 = cot_readout.replicate(
        create_tiny_model("gpt2"), tokenizer=create_tiny_tokenizer(), experiments="position_ids", **OPTIONS
    )
    assert "rotary position embeddings" in gpt2.summary()["models"][0]["warnings"][0]


def test_k50_reproduces_table_15():
    published = {0: 995, 1: 965, 5: 985, 8: 965, 10: 935, 12: 895, 14: 855, 15: 675, 16: 635, 17: 565, 18: 460, 20: 220}
    counts = np.interp(range(21), list(published), list(published.values())) / 5
    score_sets = [{Unit(index, index): float(index < count) for index in range(200)} for count in counts]
    estimator = HalfDropIndex((Outcome(Target.GOLD, ""),))
    assert estimator.estimate_from_scores(score_sets, IntervalOptions()).estimate == 17
    assert estimator.estimate_from_scores([score_sets[0]] * 21, IntervalOptions()) is None


def test_sequential_permutation_test_keeps_its_level():
    rng = np.random.default_rng(0)
    rejection_count = 0
    for observed, *draws in rng.random((4000, 101)):
        looks = (
            compute_permutation_p_value([draw >= observed for draw in draws[:count]]) for count in range(20, 101, 20)
        )
        p_value, _ = next(look for look in looks if look[1] or look[0] <= 0.05)
        rejection_count += p_value <= 0.05
    assert 0.04 < rejection_count / 4000 < 0.06


@torch.no_grad()
def test_heads_command_ranks_by_attention_mass_on_the_answer():
    model, tokenizer = create_tiny_model(), create_tiny_tokenizer()
    options = {"data": ROWS[:2], "rank_by": "attention", "top_k": 1, "progress": False, "report": False}
    run = cot_readout.heads(model, tokenizer=tokenizer, **options)
    ranking_row = next(row for row in run.rows() if row["attention"])
    prompt = ranking_row["prompt"].replace(ranking_row["planted"], ranking_row["gold"]).rpartition("####")[0] + "####"
    encoding = tokenizer(prompt, add_special_tokens=False)
    offsets = [prompt.index(ranking_row["gold"]), prompt.rindex(ranking_row["gold"])]
    positions = sorted({encoding.char_to_token(offset + index) for offset in offsets for index in range(2)})
    attentions = torch.stack(model(torch.tensor([encoding.input_ids]), output_attentions=True).attentions)
    masses = attentions[:, 0, :, -1, positions].mean(-1)
    assert np.array(ranking_row["attention"]) == pytest.approx(masses.numpy(), abs=1e-5)
    assert run.results.ranking[0] == divmod(int(masses.argmax()), 8)
    assert "attention mass" in run.report().read_text()
