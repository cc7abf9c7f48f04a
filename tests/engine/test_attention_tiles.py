from cot_readout.engine.attention_tiles import plan_attention_tiles
from cot_readout.engine.chunk import Chunk


def count_mask_entries(sequence_count):
    chunks = [Chunk([1], list(range(300 * index, 300 * (index + 1))), 1) for index in range(sequence_count)]
    return sum(tile.distances.size for tile in plan_attention_tiles(chunks, max_tile_rows=1024, call_overhead=10**6))


def test_mask_size_is_linear_in_sequence_count():
    assert count_mask_entries(1024) < 4.5 * count_mask_entries(256)
