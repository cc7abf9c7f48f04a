from hypothesis import given
from hypothesis import strategies as st

from cot_readout.engine.chunk import Chunk
from cot_readout.engine.cpu.cascade import split_shared_prefixes

UNCOMPUTED_SLOT = -1


@given(
    prefixes_and_lengths=st.lists(st.tuples(st.lists(st.integers(0, 1), max_size=9), st.integers(1, 5)), max_size=8),
    min_length=st.integers(1, 4),
)
def test_shared_prefixes_and_suffix_partition_every_path(prefixes_and_lengths, min_length):
    slots_by_prefix = {}
    chunks = []
    for prefix_ids, chunk_length in prefixes_and_lengths:
        ends = range(1, len(prefix_ids) + 1)
        path = [slots_by_prefix.setdefault(tuple(prefix_ids[:end]), len(slots_by_prefix)) for end in ends]
        chunks.append(Chunk([0] * chunk_length, path + [UNCOMPUTED_SLOT] * chunk_length, logit_count=0))

    shared_prefixes, suffix_chunks = split_shared_prefixes(chunks, min_length)

    row = 0
    for chunk, suffix_chunk in zip(chunks, suffix_chunks, strict=True):
        for _ in chunk.token_ids:
            row_prefixes = [prefix for prefix in shared_prefixes if prefix.rows.start <= row < prefix.rows.stop]
            prefix_slots = [slot for prefix in row_prefixes for slot in prefix.slot_indices]
            assert prefix_slots + suffix_chunk.slot_indices == chunk.slot_indices
            assert UNCOMPUTED_SLOT not in prefix_slots
            row += 1
        if len(chunk.token_ids) >= 4 and chunk.start_position >= min_length:
            assert prefix_slots
