"""A FlashAttention kernel that reads the KV cache in place through a slot table, for prefill and decoding alike.

torch's fused kernels need a sequence's keys in contiguous memory or in pages, but prefixes are shared token by token.
"""

from typing import NamedTuple

import triton
import triton.language as tl
from torch import Tensor

from cot_readout.engine.attention_scores import ScoreParameters

MIN_BLOCK_SIZE = 16  # The smallest dimension of a matrix product on tensor cores.


@triton.jit
def attention_kernel(
    query: tl.tensor,
    keys: tl.tensor,
    values: tl.tensor,
    output: tl.tensor,
    sinks: tl.tensor,
    slot_table: tl.tensor,
    tiles: tl.tensor,
    table_width: tl.tensor,
    capacity: tl.tensor,
    scale: tl.tensor,
    GROUP_SIZE: tl.constexpr,
    KEY_DIM: tl.constexpr,
    VALUE_DIM: tl.constexpr,
    BLOCK_DIM: tl.constexpr,
    BLOCK_ROWS: tl.constexpr,
    BLOCK_KEYS: tl.constexpr,
    WINDOW: tl.constexpr,
    SOFTCAP: tl.constexpr,
    HAS_SINKS: tl.constexpr,
) -> None:
    """Compute the output of one tile for one KV head, with an online softmax over blocks of keys."""
    tile = tiles + 4 * tl.program_id(0)
    first_token = tl.load(tile)
    token_count = tl.load(tile + 1)
    first_position = tl.load(tile + 2)
    sequence_slots = slot_table + tl.load(tile + 3).to(tl.int64) * table_width
    kv_head = tl.program_id(1)

    # The query heads that share a KV head are stacked as extra rows, so that each key is loaded once.
    rows = tl.arange(0, BLOCK_ROWS)
    row_tokens = rows // GROUP_SIZE
    row_heads = kv_head * GROUP_SIZE + rows % GROUP_SIZE
    row_indices = ((first_token + row_tokens).to(tl.int64) * tl.num_programs(1) * GROUP_SIZE + row_heads)[:, None]
    is_valid_row = (row_tokens < token_count)[:, None]
    dims = tl.arange(0, BLOCK_DIM)[None, :]
    queries = tl.load(query + row_indices * KEY_DIM + dims, is_valid_row & (dims < KEY_DIM), 0.0)

    # The maximum starts finite, because a sliding window can mask a row's whole first block.
    max_scores = tl.full([BLOCK_ROWS], -1e30, tl.float32)
    weight_sums = tl.zeros([BLOCK_ROWS], tl.float32)
    if HAS_SINKS:
        max_scores = tl.load(sinks + row_heads).to(tl.float32)
        weight_sums += 1
    weighted_values = tl.zeros([BLOCK_ROWS, BLOCK_DIM], tl.float32)
    key_start = 0
    if WINDOW > 0:
        key_start = tl.maximum(0, first_position - WINDOW + 1)
    key_end = first_position + token_count
    for block_start in range(key_start, key_end, BLOCK_KEYS):
        key_positions = block_start + tl.arange(0, BLOCK_KEYS)
        slots = tl.load(sequence_slots + key_positions, key_positions < key_end, 0)
        entries = (kv_head.to(tl.int64) * capacity + slots)[:, None]
        is_valid_key = (key_positions < key_end)[:, None]
        key_block = tl.load(keys + entries * KEY_DIM + dims, is_valid_key & (dims < KEY_DIM), 0.0)
        scores = tl.dot(queries, tl.trans(key_block), input_precision="ieee") * scale
        if SOFTCAP > 0:
            scores = SOFTCAP * (2 * tl.sigmoid(2 * scores / SOFTCAP) - 1)  # This is tanh, which Triton lacks.
        distances = (first_position + row_tokens)[:, None] - key_positions[None, :]
        is_visible = distances >= 0
        if WINDOW > 0:
            is_visible &= distances < WINDOW
        scores = tl.where(is_visible, scores, -float("inf"))

        new_max_scores = tl.maximum(max_scores, tl.max(scores, 1))
        weights = tl.exp(scores - new_max_scores[:, None])
        rescaling = tl.exp(max_scores - new_max_scores)
        value_block = tl.load(values + entries * VALUE_DIM + dims, is_valid_key & (dims < VALUE_DIM), 0.0)
        weighted_values *= rescaling[:, None]
        weighted_values = tl.dot(weights.to(value_block.dtype), value_block, weighted_values, input_precision="ieee")
        weight_sums = weight_sums * rescaling + tl.sum(weights, 1)
        max_scores = new_max_scores
    result = weighted_values / tl.maximum(weight_sums, 1e-30)[:, None]
    tl.store(output + row_indices * VALUE_DIM + dims, result.to(queries.dtype), is_valid_row & (dims < VALUE_DIM))


class Tiles(NamedTuple):
    """The work items of the kernel. A tile is consecutive query tokens of one sequence.

    Attributes:
        descriptors: int32 [tiles, 4]: the first token's row in the batch, the number of tokens, the first token's
            index in its sequence, and the sequence's row in the slot table. A tile of zeros does nothing.
        max_token_count: The limit on tokens in a tile.
    """

    descriptors: Tensor
    max_token_count: int


def choose_kernel_options(
    query: Tensor, values: Tensor, tile_token_count: int, sliding_window: int | None, parameters: ScoreParameters
) -> dict[str, float]:
    """Return the compile-time arguments of `attention_kernel`. They fit the 99 KB of shared memory of sm_86."""
    group_size = query.shape[1] // len(values)
    block_dim = max(MIN_BLOCK_SIZE, triton.next_power_of_2(max(query.shape[2], values.shape[2])))
    row_bytes = block_dim * query.element_size()
    return {
        "GROUP_SIZE": group_size,
        "KEY_DIM": query.shape[2],
        "VALUE_DIM": values.shape[2],
        "BLOCK_DIM": block_dim,
        "BLOCK_ROWS": max(MIN_BLOCK_SIZE, triton.next_power_of_2(tile_token_count * group_size)),
        "BLOCK_KEYS": min(64, max(MIN_BLOCK_SIZE, 16384 // row_bytes)),
        "WINDOW": sliding_window or 0,
        "SOFTCAP": parameters.softcap or 0,
        "HAS_SINKS": parameters.sinks is not None,
        "enable_fp_fusion": True,
        "num_stages": 3 if row_bytes <= 512 else 1,
    }


def compute_paged_attention(
    query: Tensor,
    keys: Tensor,
    values: Tensor,
    slot_table: Tensor,
    tiles: Tiles,
    sliding_window: int | None,
    parameters: ScoreParameters,
) -> Tensor:
    """Attend from `query` [tokens, heads, dim] to `keys` and `values` [kv_heads, capacity, dim], which are contiguous.

    `slot_table` [sequences, positions] holds the slot of each token. Output rows that no tile covers are zero.
    """
    output = query.new_zeros(*query.shape[:2], values.shape[2])
    options = choose_kernel_options(query, values, tiles.max_token_count, sliding_window, parameters)
    sinks = query if parameters.sinks is None else parameters.sinks
    tensors = (query.contiguous(), keys, values, output, sinks, slot_table, tiles.descriptors)
    grid = (len(tiles.descriptors), len(keys))
    attention_kernel[grid](*tensors, slot_table.shape[1], keys.shape[1], parameters.scale, **options)
    return output
