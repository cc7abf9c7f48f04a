"""Seeded sampling of a dataset's items."""

from collections import Counter

import pytest

from cot_readout.data.builtin import TEMPLATES
from cot_readout.data.sources import load_data


@pytest.fixture(scope="module")
def dataset():
    return load_data("builtin")


def test_small_sample_is_prefix_of_large_sample(dataset):
    assert dataset.sample_items(20, seed=3) == dataset.sample_items(300, seed=3)[:20]


def test_sample_depends_on_seed(dataset):
    assert dataset.sample_items(20, seed=3) != dataset.sample_items(20, seed=4)


def test_sample_covers_clusters_evenly(dataset):
    cluster_sizes = Counter(item.cluster for item in dataset.sample_items(2 * len(TEMPLATES), seed=0))
    assert set(cluster_sizes.values()) == {2}


def test_sample_without_size_has_all_items(dataset):
    assert len(dataset.sample_items(None, seed=0)) == len(dataset.items)


def test_inclusion_probability_is_independent_of_cluster_size():
    clusters = ["large"] * 50 + [f"small {index}" for index in range(50)]
    dataset = load_data([{"question": f"Q{index}", "gold": 90, "cluster": name} for index, name in enumerate(clusters)])
    sampled_clusters = [item.cluster for seed in range(100) for item in dataset.sample_items(10, seed)]
    assert sampled_clusters.count("large") / len(sampled_clusters) == pytest.approx(0.5, abs=0.05)
