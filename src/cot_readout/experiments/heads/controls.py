"""Samples random sets of attention heads as controls for the top-ranked sets in ablation and patching tests."""

from collections import Counter
from random import Random
from typing import NamedTuple

from cot_readout.experiments.heads.records import HeadsByTask
from cot_readout.hashing import create_seeded_random
from cot_readout.models.attention import Heads


class Variant(NamedTuple):
    """One set of attention heads to ablate or patch: either a set under test or its random control."""

    task: str
    heads: Heads
    is_random: bool


def build_variants(tasks: HeadsByTask, heads_per_layer: int, seed: int, text: str) -> list[Variant]:
    """Return each set of heads in `tasks`, and after each non-empty set a random control set from the same layers.

    `text` is part of the random seed, so every question or passage gets different control sets.
    """
    variants = []
    for task, heads in tasks.items():
        variants.append(Variant(task, heads, is_random=False))
        if heads:
            control_heads = sample_layer_matched_heads(heads, heads_per_layer, create_seeded_random(seed, text, task))
            variants.append(Variant(task, control_heads, is_random=True))
    return variants


def sample_layer_matched_heads(heads: Heads, heads_per_layer: int, random: Random) -> Heads:
    """Sample as many heads per layer as `heads` has. Members of `heads` are used only if a layer has too few others."""
    sampled_heads = []
    for layer, count in sorted(Counter(layer for layer, _ in heads).items()):
        shuffled_heads = [(layer, head) for head in random.sample(range(heads_per_layer), heads_per_layer)]
        sampled_heads += sorted(shuffled_heads, key=lambda head: head in heads)[:count]
    return tuple(sampled_heads)
