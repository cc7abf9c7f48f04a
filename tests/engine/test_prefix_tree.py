import pytest

from cot_readout.engine.prefix_tree import PrefixTree


@pytest.mark.parametrize(
    ("min_evictable_count", "max_slot_count", "expected_slot_count"), [(0, 100, 10), (6, 100, 16), (6, 13, 13)]
)
def test_tree_grows_only_to_protect_recently_released_slots(min_evictable_count, max_slot_count, expected_slot_count):
    tree = PrefixTree()
    tree.set_eviction_limits(min_evictable_count, max_slot_count)
    for token_id in range(5):
        tree.release_path(tree.acquire_path([token_id] * 10, []))
    assert tree.slot_count == expected_slot_count
    assert len(tree.match_prefix([3] * 10)) == expected_slot_count - 10
