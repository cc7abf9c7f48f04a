"""Checks the head search on models whose circuits are known."""

import os
from itertools import combinations, product
from random import Random

import numpy as np
import pytest
from support import trained_models
from support.engine import decode_to_empty_text
from support.head_hooks import ablate_heads, compute_head_outputs, compute_logit_difference
from support.tiny_models import decode_greedily
from transformers import AutoModelForCausalLM, AutoTokenizer

import cot_readout
from cot_readout.ablation.ablator import Ablator
from cot_readout.engine.engine import Engine

pytestmark = pytest.mark.skipif(
    not os.environ.get("FULL_CALIBRATION"), reason="set FULL_CALIBRATION=1 to train a model and download GPT-2"
)

NAMES = ["Mary", "John", "Tom", "Anna", "James", "Kate", "Paul", "Alice"]


def test_gradient_screen_matches_exhaustive_search_on_trained_copier():
    checkpoint = trained_models.get_checkpoint("copier")
    run = cot_readout.heads(checkpoint, data=trained_models.DATA_ROWS, top_k="1,2,3,4", **trained_models.RUN_OPTIONS)
    model = AutoModelForCausalLM.from_pretrained(checkpoint)
    ranking = run.results.ranking
    top_head_rows = [row for row in run.rows() if row["heads"] == [list(ranking[0])] and not row["random"]]
    edited_prompts = [row["prompt_ids"] for row in top_head_rows if row["part"] == "restore"]
    clean_prompts = [row["prompt_ids"] for row in top_head_rows if row["part"] == "inject"]
    prompt_pairs = list(zip(edited_prompts, clean_prompts, strict=True))[:10]

    def sum_patched_contrasts(heads):
        total = 0
        for edited_ids, clean_ids in prompt_pairs:
            (planted_id,) = decode_greedily(model, edited_ids, 1)
            (correct_id,) = decode_greedily(model, clean_ids, 1)
            start = len(edited_ids) - 1
            with ablate_heads(model, heads, start, compute_head_outputs(model, clean_ids, start)):
                total += compute_logit_difference(model, edited_ids, planted_id, correct_id)
        return total

    best_pair = min(combinations(product(range(3), range(4)), 2), key=sum_patched_contrasts)
    estimates = np.array(run.results.scores["estimated_drop"])
    print(best_pair, ranking[:4], run.results.finding)
    assert set(best_pair) == set(ranking[:2])
    assert divmod(estimates.argmax(), 4) in best_pair


def test_replication_finds_the_heads_of_the_trained_copier():
    """The expected heads are the pair that the exhaustive search in the previous test finds."""
    checkpoint = trained_models.get_checkpoint("copier")
    options = {"data": trained_models.DATA_ROWS, **trained_models.RUN_OPTIONS}
    known_heads = set(cot_readout.heads(checkpoint, top_k="1,2", **options).results.ranking[:2])
    (results,) = cot_readout.replicate(checkpoint, experiments="heads,patching", n=100, **options).models
    rankings = results.get_main_results().rankings
    print(known_heads, rankings)
    assert all(ranking[0] in known_heads for ranking in rankings.values())
    assert known_heads <= set(rankings["attention"][:5])
    assert results.metrics["heads.single_1"].value.high < results.metrics["heads.baseline"].value.low


def test_attribution_patching_finds_gpt2_name_movers():
    """The expected heads are from Wang et al. (2022). As in `replace`, the clean prompt has another indirect object."""
    model = AutoModelForCausalLM.from_pretrained("openai-community/gpt2").requires_grad_(False)
    tokenizer = AutoTokenizer.from_pretrained("openai-community/gpt2")
    ablator = Ablator(Engine(model, decode_to_empty_text))

    def encode_prompt(indirect_object, subject, is_subject_first):
        names = f"{subject} and {indirect_object}" if is_subject_first else f"{indirect_object} and {subject}"
        return tuple(tokenizer.encode(f"<|endoftext|>When {names} went to the park, {subject} gave a ball to"))

    summed_estimates = 0
    for seed in range(20):
        planted_name, correct_name, subject = Random(seed).sample(NAMES, 3)
        edited_ids = encode_prompt(planted_name, subject, is_subject_first=seed % 2 == 0)
        clean_ids = encode_prompt(correct_name, subject, is_subject_first=seed % 2 == 0)
        token_pair = tuple(tokenizer.encode(f" {planted_name} {correct_name}"))
        start = len(edited_ids) - 1
        clean_outputs = ablator.compute_head_outputs(clean_ids, start)
        summed_estimates += ablator.estimate_contrast_drops(edited_ids, token_pair, start, clean_outputs)
    top_heads = [divmod(index, 12) for index in summed_estimates.flatten().topk(5).indices.tolist()]
    print(top_heads)
    assert {(9, 9), (9, 6), (10, 0)} <= set(top_heads)
