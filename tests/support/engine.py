"""Configurations, prompts and helpers for tests that run the engine."""

from dataclasses import replace
from random import Random

import pytest
import torch

from cot_readout.backends.local_checkpoint import describe_checkpoint
from cot_readout.config import ModelConfig
from cot_readout.engine.scheduler_config import SchedulerConfig
from cot_readout.generation import Request
from support.tiny_models import VOCABULARY_SIZE, decode_greedily

DEVICES = [
    "cpu",
    pytest.param("cuda", marks=pytest.mark.skipif(not torch.cuda.is_available(), reason="no CUDA device")),
    pytest.param("mps", marks=pytest.mark.skipif(not torch.backends.mps.is_available(), reason="no MPS device")),
]
KERNEL_DEVICE = "cuda" if torch.cuda.is_available() else "cpu"  # On a CPU, Triton kernels are interpreted.
SMALL_CONFIG = SchedulerConfig(max_batch_tokens=23, max_slot_count=150, max_tile_rows=7, attention_call_overhead=50)
SPARSE_CONFIG = replace(SMALL_CONFIG, max_sparse_chunk_tokens=15)
CASCADE_CONFIG = replace(SMALL_CONFIG, max_sparse_chunk_tokens=3, min_cascade_length=5)
LARGE_CONFIG = SchedulerConfig(
    max_batch_tokens=4096, max_slot_count=10_000, max_tile_rows=1024, attention_call_overhead=10**6
)


def build_prompts():
    """Return a 60-token prompt, an unrelated 6-token prompt, and near-copies, prefixes and a duplicate of the first."""
    random = Random(0)
    long_prompt = tuple(random.randrange(2, VOCABULARY_SIZE) for _ in range(60))
    short_prompt = tuple(random.randrange(2, VOCABULARY_SIZE) for _ in range(6))
    return [
        long_prompt,
        short_prompt,
        (*long_prompt[:30], 7, *long_prompt[31:]),
        long_prompt[:45],
        long_prompt,
        (*long_prompt[:58], 9, 9, 9),
        long_prompt[:1],
    ]


def build_speculative_requests(model):
    """Return requests whose draft tokens are right, wrong, too long or absent, and their expected greedy outputs."""
    prompts = build_prompts()
    outputs_by_prompt = {ids: decode_greedily(model, ids, 8) for ids in set(prompts)}
    expected = [outputs_by_prompt[ids] for ids in prompts]
    drafts = [expected[0], [*expected[1][:3], 5, 5], [5], [], expected[4] * 3, [], expected[6][:1]]
    requests = [Request(ids, 8, speculative_ids=tuple(draft)) for ids, draft in zip(prompts, drafts, strict=True)]
    return requests, expected


def complete_requests(backend, requests):
    """Return the generated token ids of `requests`, in request order."""
    completions = dict(backend.complete(requests))
    return [list(completions[index].ids) for index in range(len(requests))]


def load_backend(checkpoint_directory, **options):
    """Load a checkpoint with the `ModelConfig` fields in `options`, on the CPU by default."""
    return describe_checkpoint(str(checkpoint_directory), ModelConfig(**{"device": "cpu", **options})).load_backend()


def decode_to_empty_text(token_ids):
    """Return no text, which suffices for requests whose stop conditions use only token ids."""
    return ""
