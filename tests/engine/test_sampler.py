import numpy as np
import pytest
import torch
from scipy.stats import chisquare
from transformers import TopKLogitsWarper, TopPLogitsWarper

from cot_readout.backends.local_checkpoint import describe_checkpoint
from cot_readout.config import ModelConfig
from cot_readout.engine import random_draws
from cot_readout.engine.sampler import sample_token
from cot_readout.generation import Request, Sampling


@pytest.mark.parametrize(("top_p", "top_k"), [(1, None), (0.8, None), (1, 3), (0.7, 4)])
def test_sampled_distribution_matches_transformers(top_p, top_k):
    sample_count = 3000
    temperature = 0.7
    logits = torch.tensor([[0.3, 2.0, -1.0, 1.5, 0.9, 1.0, -0.2]])
    vocabulary_size = logits.shape[1]
    top_k_logits = TopKLogitsWarper(top_k or vocabulary_size)(None, logits / temperature)
    expected = TopPLogitsWarper(top_p)(None, top_k_logits).softmax(-1)[0].numpy()
    token_ids = [
        sample_token(Request((1,), 1, sampling=Sampling(seed, temperature, top_p, top_k)), (), logits[0])
        for seed in range(sample_count)
    ]
    counts = torch.tensor(token_ids).bincount(minlength=vocabulary_size).numpy()
    assert not counts[expected == 0].any()
    assert chisquare(counts[expected > 0], sample_count * expected[expected > 0], sum_check=False).pvalue > 0.001


def test_hash_gives_the_published_splitmix64_outputs():
    outputs = random_draws._hash_counters(np.array([1234567], np.uint64), np.arange(3, dtype=np.uint64))
    assert outputs.tolist() == [6457827717110365317, 3203168211198807973, 9817491932198370423]


def test_draws_are_independent_across_positions_and_adjacent_seeds():
    logits = torch.zeros(4)
    draws = np.array(
        [[random_draws.draw_token(logits, Sampling(seed, 1), position) for position in range(50)] for seed in range(50)]
    )
    for first, second in [(draws[1:], draws[:-1]), (draws[:, 1:], draws[:, :-1]), (draws[1:, :-1], draws[:-1, 1:])]:
        assert chisquare(np.bincount((4 * first + second).ravel(), minlength=16)).pvalue > 0.001


def test_sampler_is_part_of_the_identity_of_a_local_model(checkpoint):
    assert describe_checkpoint(str(checkpoint), ModelConfig()).identity["sampler"] == random_draws.SAMPLER_NAME
