"""Runs recurrent layers (Mamba, linear attention, short convolutions) on sequences that share cached prefixes.

Each layer runs unmodified on the unbranched segments of a batch, starting from the state after the segment's parent
slot. Its inputs are cached by slot, so a state that is missing is recomputed from the nearest earlier state.
"""

from collections import defaultdict
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn
from transformers import PreTrainedModel, cache_utils

from cot_readout.engine.chunk import Chunk
from cot_readout.engine.kv_cache import KVCache, RecurrentState

# A recurrent layer's state is cached at up to three positions of a sequence: its last token, the last token before its
# speculative draft tokens, and the last token of a prefix that it shares with other sequences.
STATES_PER_SEQUENCE = 3


class _Segment(NamedTuple):
    """Consecutive tokens that a recurrent layer runs in one call: a path of the prefix tree with no branch point."""

    parent_slot: int | None  # The KV cache slot of the preceding token, or None at the start of a sequence.
    slot_indices: list[int]
    needs_output: bool  # False if these tokens are rerun only to restore the recurrent state that follows them.


def find_recurrent_layers(model: PreTrainedModel) -> list[nn.Module]:
    """Return the model's recurrent layers (such as Mamba), which are recognized by their `Conv1d` submodule.

    A model with a recurrent layer that has no `Conv1d` fails the parity check.
    """
    return [
        module
        for module in model.get_decoder().modules()
        if hasattr(module, "layer_idx") and any(isinstance(child, nn.Conv1d) for child in module.children())
    ]


@torch.inference_mode()
def measure_state_bytes(model: PreTrainedModel) -> int:
    """Return the size in bytes of one sequence's state, summed over the recurrent layers of `model`."""
    if not find_recurrent_layers(model):
        return 0
    cache = cache_utils.DynamicCache(config=model.config)
    model(torch.tensor([[1, 2]], device=model.device), cache=cache, use_cache=True)
    byte_count = 0
    for cache_layer in cache.layers:
        if isinstance(cache_layer, cache_utils.LinearAttentionLayer):
            for tensors in _extract_state(cache_layer, 0):
                byte_count += sum(tensor.nbytes for tensor in tensors.values())
    return byte_count


@contextmanager
def patch_recurrent_layers(
    layers: list[nn.Module], chunks: list[Chunk], slot_indices: Tensor, cache: KVCache, max_state_count: int
) -> Iterator[None]:
    """Patch recurrent `layers` for one forward pass, so that each sequence resumes from its prefix's cached state.

    Args:
        layers: The model's recurrent layers.
        chunks: The batch in scheduled order, without duplicates.
        slot_indices: [tokens], the KV cache slot of each row of the forward pass.
        cache: Stores the layers' inputs and states.
        max_state_count: The number of states to keep afterwards. The least recently used are evicted.
    """
    segment_batches = _plan_segment_batches(chunks, cache) if layers else []
    # Save any `forward` override that the `accelerate` library set on a layer, to restore it afterwards.
    instance_forwards = [vars(layer).get("forward") for layer in layers]
    for layer_index, layer in enumerate(layers):
        vars(layer)["forward"] = partial(
            _run_recurrent_layer, layer, layer.forward, layer_index, segment_batches, slot_indices, cache
        )
    try:
        yield
    finally:
        for layer, instance_forward in zip(layers, instance_forwards, strict=True):
            if instance_forward:
                vars(layer)["forward"] = instance_forward
            else:
                del vars(layer)["forward"]
    while len(cache.recurrent_states) > max_state_count:
        cache.recurrent_states.popitem(last=False)


def _plan_segment_batches(chunks: list[Chunk], cache: KVCache) -> list[list[_Segment]]:
    """Plan a recurrent layer's calls: split sequences where shared prefixes end, and batch equal-length segments.

    A segment's batch comes after the batch of the segment that precedes it.
    """
    states = cache.recurrent_states
    for chunk in chunks:
        for slot in chunk.new_slot_indices:
            states.pop(slot, None)
    branch_slots = {chunk.slot_indices[chunk.start_position - 1] for chunk in chunks if chunk.start_position > 0}
    depths: dict[int | None, int] = {None: 0}
    batches = defaultdict[tuple[int, int], list[_Segment]](list)
    for chunk in chunks:
        path = chunk.slot_indices
        start = chunk.start_position
        while start > 0 and path[start - 1] not in states:
            start -= 1
        for end in range(start + 1, len(path) + 1):
            last_slot = path[end - 1]
            if last_slot not in branch_slots and end < len(path):
                continue
            parent_slot = path[start - 1] if start else None
            if parent_slot is not None:
                states.move_to_end(parent_slot)
            states[last_slot] = {}
            depths[last_slot] = depths.get(parent_slot, 1) + 1
            segment = _Segment(parent_slot, path[start:end], needs_output=start >= chunk.start_position)
            batches[depths[last_slot], end - start].append(segment)
            start = end
    return [batches[key] for key in sorted(batches)]


def _run_recurrent_layer(
    layer: Any,
    original_forward: Callable[..., Tensor],
    layer_index: int,
    segment_batches: list[list[_Segment]],
    slot_indices: Tensor,
    cache: KVCache,
    /,
    hidden_states: Tensor,
    *_args: object,
    **_kwargs: object,
) -> Tensor:
    """Run a recurrent `layer` on each batch of token segments, starting from the cached state before each segment.

    `hidden_states` and the result are [1, tokens, hidden_size].
    """
    states = cache.recurrent_states
    cached_inputs = cache.write_entries(layer_index, "recurrent_inputs", slot_indices, hidden_states)[0]
    rows_by_slot = {slot: row for row, slot in enumerate(slot_indices.tolist())}
    output = torch.empty_like(hidden_states)
    for segments in segment_batches:
        parent_slots = [segment.parent_slot for segment in segments if segment.parent_slot is not None]
        cache_layer = _build_cache_layer([states[slot][layer_index] for slot in parent_slots], layer)
        segment_inputs = cached_inputs[torch.tensor([segment.slot_indices for segment in segments])]
        layer_cache = cache_utils.Cache(layers=[cache_layer] * (layer.layer_idx + 1))
        segment_outputs = original_forward(segment_inputs, cache=layer_cache)
        for index, segment in enumerate(segments):
            states[segment.slot_indices[-1]][layer_index] = _extract_state(cache_layer, index)
            if segment.needs_output:
                first_row = rows_by_slot[segment.slot_indices[0]]
                output[0, first_row : first_row + len(segment.slot_indices)] = segment_outputs[index]
    return output


def _build_cache_layer(states: list[RecurrentState], layer: nn.Module) -> Any:
    """Stack the recurrent `states` of several sequences into one batched `transformers` cache layer."""
    convolution_count = sum(isinstance(child, nn.Conv1d) for child in layer.children())
    cache_layer = cache_utils.LinearAttentionLayer(number_of_states=convolution_count)
    if states:
        for index in states[0].conv_states:
            cache_layer.update_conv_state(torch.stack([state.conv_states[index] for state in states]), index)
        for index in states[0].recurrent_states:
            cache_layer.update_recurrent_state(torch.stack([state.recurrent_states[index] for state in states]), index)
    return cache_layer


def _extract_state(cache_layer: Any, row: int) -> RecurrentState:
    def copy_row(tensors: dict[int, Tensor | None]) -> dict[int, Tensor]:
        return {index: tensor[row].clone() for index, tensor in tensors.items() if tensor is not None}

    return RecurrentState(copy_row(cache_layer.conv_states), copy_row(cache_layer.recurrent_states))
