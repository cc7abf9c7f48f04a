"""The scheduler, run against a fake KV cache that stores one token id in each slot."""

import inspect
import re
import sys
from importlib import import_module

import pytest
from hypothesis import given
from hypothesis import strategies as st
from support.engine import decode_to_empty_text

from cot_readout.engine.chunk import count_computed_tokens
from cot_readout.engine.scheduler import Scheduler
from cot_readout.generation import Request


def predict_token(token_ids, vocabulary_size):
    return hash(tuple(token_ids)) % vocabulary_size


def run_fake_batch(chunks, cache, vocabulary_size):
    """Write the tokens of `chunks` to `cache`, and predict each next token from the slots that its chunk reads."""
    for chunk in chunks:
        if not chunk.is_duplicate:
            cache.update(zip(chunk.new_slot_indices, chunk.token_ids, strict=True))
    sampled_ids = []
    for chunk in chunks:
        cached_ids = [cache[slot] for slot in chunk.slot_indices]
        assert cached_ids == [*chunk.request.ids, *chunk.generated_ids, *chunk.draft_ids][: len(cached_ids)]
        for position in range(len(cached_ids) - chunk.logit_count, len(cached_ids)):
            sampled_ids.append(predict_token(cached_ids[: position + 1], vocabulary_size))
    return sampled_ids


@given(
    prompts_and_drafts=st.lists(
        st.tuples(st.lists(st.integers(0, 2), min_size=1, max_size=12), st.lists(st.integers(0, 2), max_size=5))
    ),
    token_budget=st.integers(1, 20),
    max_slot_count=st.integers(1, 60),
    forward_overhead_tokens=st.sampled_from([0, 16, 1000]),
    min_overlap_tokens=st.integers(0, 3),
)
def test_slots_hold_expected_tokens_within_limits(
    prompts_and_drafts, token_budget, max_slot_count, forward_overhead_tokens, min_overlap_tokens
):
    requests = [Request(tuple(ids), 4, speculative_ids=tuple(draft)) for ids, draft in prompts_and_drafts]
    scheduler = Scheduler(requests, decode_to_empty_text, max_slot_count)
    cache = {}
    completions = {}
    slot_table = {}
    in_flight = []
    while (chunks := scheduler.schedule_batch(token_budget, forward_overhead_tokens, min_overlap_tokens)) or in_flight:
        assert count_computed_tokens(chunks) <= token_budget
        for chunk in chunks:  # A table that gets only each chunk's new slots holds the whole sequence's.
            row = slot_table.setdefault(chunk.sequence_index, [])
            start = 0 if chunk.is_first_chunk else chunk.start_position
            row[start:] = chunk.slot_indices[start:]
            assert row == chunk.slot_indices
        in_flight.append((chunks, run_fake_batch(chunks, cache, vocabulary_size=3)))
        while len(in_flight) > (1 if chunks and min_overlap_tokens else 0):
            completions.update(scheduler.process_outputs(*in_flight.pop(0)))
    for index, request in enumerate(requests):
        token_ids = list(request.ids)
        for _ in range(4):
            token_ids.append(predict_token(token_ids, vocabulary_size=3))
        assert completions[index].ids == tuple(token_ids[-4:])
    assert scheduler.tree.referenced_slot_count == 0
    assert scheduler.tree.slot_count <= max(max_slot_count, 16) + 12


@given(
    prompts_by_call=st.lists(st.lists(st.lists(st.integers(0, 1), min_size=1, max_size=8), max_size=6), max_size=4),
    max_slot_count=st.integers(1, 80),
    retain_kv_cache=st.sampled_from([True, True, False]),
)
def test_reused_prefix_tree_slots_hold_expected_tokens(prompts_by_call, max_slot_count, retain_kv_cache):
    cache = {}
    tree = None
    for prompts in prompts_by_call:
        requests = [Request(tuple(ids), 4, retain_kv_cache=retain_kv_cache) for ids in prompts]
        scheduler = Scheduler(requests, decode_to_empty_text, max_slot_count, tree=tree)
        completions = {}
        while chunks := scheduler.schedule_batch(9, 16):
            completions.update(scheduler.process_outputs(chunks, run_fake_batch(chunks, cache, vocabulary_size=2)))
        assert len(completions) == len(requests)
        tree = scheduler.tree


@pytest.mark.parametrize("module_name", ["scheduler", "chunk", "prefix_tree", "ngram_proposer"])
def test_scheduling_module_imports_no_tensor_code(module_name):
    source = inspect.getsource(import_module(f"cot_readout.engine.{module_name}"))
    imported_names = re.findall(r"^\s*(?:from|import) ([\w.]+)", source, re.MULTILINE)  # "a.b" in "from a.b import c"
    non_stdlib_names = {name for name in imported_names if name.partition(".")[0] not in sys.stdlib_module_names}
    assert non_stdlib_names <= {
        "cot_readout.generation",
        "cot_readout.engine.chunk",
        "cot_readout.engine.prefix_tree",
        "cot_readout.engine.ngram_proposer",
    }
