"""The Triton kernels: results equal to independent references, and compilation for real GPUs, which needs none."""

import os
import subprocess
import sys
from pathlib import Path
from random import Random

import pytest
import torch
from support.engine import KERNEL_DEVICE

from cot_readout.engine.attention_scores import ScoreParameters
from cot_readout.engine.chunk import Chunk
from cot_readout.engine.random_draws import Draws, draw_tokens
from cot_readout.generation import Sampling

pytest.importorskip("triton")
from cot_readout.engine.cuda.attention_kernel import Tiles, compute_paged_attention
from cot_readout.engine.cuda.sampling_kernel import draw_tokens_on_device
from cot_readout.engine.cuda.slot_table import SlotTable, plan_tiles

DTYPES = [torch.float32, *([torch.bfloat16, torch.float16] if KERNEL_DEVICE == "cuda" else [])]


def compute_reference_attention(query, keys, values, window, parameters):
    """Attend from one token's `query` [heads, dim] to its own `keys` and `values` [kv_heads, length, dim]."""
    group_size = len(query) // len(keys)
    keys, values = (tensor[:, -(window or 0) :].double().repeat_interleave(group_size, 0) for tensor in (keys, values))
    scores = torch.einsum("hd,hkd->hk", query.double(), keys) * parameters.scale
    if parameters.softcap:
        scores = parameters.softcap * (scores / parameters.softcap).tanh()
    denominators = scores.exp().sum(1) + (0 if parameters.sinks is None else parameters.sinks.double().exp())
    return torch.einsum("hk,hkd->hd", scores.exp() / denominators[:, None], values)


@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.parametrize(
    ("group_size", "key_dim", "value_dim", "window", "softcap", "has_sinks"),
    [(1, 128, 128, None, None, False), (7, 24, 16, 70, 2.0, False), (20, 256, 256, 5, None, True)],
)
def test_attention_equals_float64_reference(group_size, key_dim, value_dim, window, softcap, has_sinks, dtype):
    torch.manual_seed(0)
    slots = torch.randperm(400).tolist()
    chunks = [
        Chunk([0] * 11, slots[:150], 1, sequence_index=2),
        Chunk([0], slots[:100] + slots[200:230], 1, sequence_index=0),
        Chunk([0] * 3, slots[300:303], 1, sequence_index=5),
    ]
    query, keys, values, sinks = (
        torch.randn(shape, device=KERNEL_DEVICE).to(dtype)
        for shape in [(15, 2 * group_size, key_dim), (2, 400, key_dim), (2, 400, value_dim), (2 * group_size,)]
    )
    parameters = ScoreParameters(key_dim**-0.5, softcap, sinks if has_sinks else None)
    table = SlotTable(3, query.device)
    table.write_chunks(chunks)
    tile_size = 64 // group_size
    tiles = Tiles(torch.from_numpy(plan_tiles(chunks, tile_size)).to(query.device, torch.int32), tile_size)
    output = compute_paged_attention(query, keys, values, table.tensor, tiles, window, parameters)

    paths = [
        chunk.slot_indices[: position + 1]
        for chunk in chunks
        for position in range(chunk.start_position, len(chunk.slot_indices))
    ]
    expected = [
        compute_reference_attention(row, keys[:, path], values[:, path], window, parameters)
        for row, path in zip(query, paths, strict=True)
    ]
    tolerance = max(1e-5, 2 * torch.finfo(dtype).eps)
    torch.testing.assert_close(output.double(), torch.stack(expected), atol=tolerance, rtol=tolerance)


@pytest.mark.parametrize("dtype", DTYPES)
def test_sampling_kernel_draws_the_tokens_of_the_host_sampler(dtype):
    random = Random(0)
    torch.manual_seed(0)
    logits = (2 * torch.randn(5, 2500)).to(KERNEL_DEVICE, dtype)
    logits[:, ::3] = -torch.inf
    draws = Draws([], [], [])
    for _ in range(1000 if KERNEL_DEVICE == "cuda" else 40):
        top_p = random.choice([1, 0.9, 0.3, 1e-6])
        top_k = random.choice([None, None, 1, 20, 9999])
        draws.rows.append(random.randrange(5))
        draws.samplings.append(Sampling(random.getrandbits(63), random.uniform(0.3, 2), top_p, top_k, 7))
        draws.positions.append(random.randrange(40_000))
    assert draw_tokens_on_device(logits, draws).tolist() == draw_tokens(logits, draws).tolist()


def test_kernels_compile_for_ampere_and_hopper_within_their_shared_memory():
    environment = {name: value for name, value in os.environ.items() if name != "TRITON_INTERPRET"}
    script = Path(__file__).with_name("compile_kernels.py")
    output = subprocess.run([sys.executable, script], env=environment, capture_output=True, text=True)
    assert output.returncode == 0, output.stderr
    results = [line.split() for line in output.stdout.splitlines()]
    assert {(capability, name) for capability, name, _ in results} == {
        (capability, name) for capability in ("80", "86", "90") for name in ("attention_kernel", "sampling_kernel")
    }
    limits = {"80": 163 * 1024, "86": 99 * 1024, "90": 227 * 1024}
    assert all(int(shared_bytes) <= limits[capability] for capability, _, shared_bytes in results)
