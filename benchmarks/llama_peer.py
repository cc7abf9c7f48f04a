"""Runs requests on llama.cpp as `llama-server` does: parallel slots, each with a prompt cache, decoded in one batch."""

import ctypes
from collections import deque
from collections.abc import Iterator
from dataclasses import dataclass, field
from itertools import groupby
from pathlib import Path

import llama_cpp
import numpy as np
import torch

from cot_readout.engine.sampler import sample_token
from cot_readout.generation import Decode, Request, count_common_prefix

_MAX_BATCH_TOKENS = 8192
_NULL_LOG_CALLBACK = llama_cpp.llama_log_callback(lambda level, text, user_data: None)


@dataclass
class _Slot:
    sequence_id: int
    cached_ids: list[int] = field(default_factory=list)
    queue: deque[int] = field(default_factory=deque)  # The indices of the slot's requests. The first one is running.
    generated_ids: list[int] = field(default_factory=list)


class LlamaCppRunner:
    """A benchmark `Runner` that uses llama.cpp's C API.

    Args:
        gguf_path: The model file.
        decode: Converts token ids to text, for the stop conditions.
        thread_count: The number of CPU threads.
        context_length: The maximum number of tokens per slot.
        slot_count: The number of sequences that are decoded in parallel.
        unified_kv_cache: Whether all slots share one KV buffer (llama.cpp's `kv_unified`).
    """

    def __init__(
        self,
        gguf_path: Path,
        decode: Decode,
        thread_count: int,
        context_length: int,
        slot_count: int,
        unified_kv_cache: bool,
    ) -> None:
        self._decode = decode
        self._slot_count = slot_count
        self._retained_slots: list[_Slot] | None = None
        llama_cpp.llama_log_set(_NULL_LOG_CALLBACK, ctypes.c_void_p())
        llama_cpp.llama_backend_init()
        self._model = llama_cpp.llama_model_load_from_file(bytes(gguf_path), llama_cpp.llama_model_default_params())
        parameters = llama_cpp.llama_context_default_params()
        parameters.n_ctx = context_length * slot_count
        parameters.n_seq_max = slot_count
        parameters.n_batch = _MAX_BATCH_TOKENS
        parameters.kv_unified = unified_kv_cache
        parameters.n_threads = thread_count
        parameters.n_threads_batch = thread_count
        parameters.flash_attn_type = llama_cpp.LLAMA_FLASH_ATTN_TYPE_ENABLED
        self._context = llama_cpp.llama_init_from_model(self._model, parameters)
        self._memory = llama_cpp.llama_get_memory(self._context)
        self._vocabulary_size = llama_cpp.llama_vocab_n_tokens(llama_cpp.llama_model_get_vocab(self._model))
        self._batch = llama_cpp.llama_batch_init(_MAX_BATCH_TOKENS, 0, 1)

    def __call__(self, requests: list[Request]) -> list[tuple[int, ...]]:
        """Return the generated token ids of each of `requests`, in order."""
        pending_groups = deque(
            sorted(indices, key=lambda index: requests[index].ids)
            for _, indices in groupby(range(len(requests)), lambda index: requests[index].group)
        )
        if self._retained_slots:
            slots = self._retained_slots
            while pending_groups:  # Assign each group to the slot that generated its trace, and so has it cached.
                group = pending_groups.popleft()
                slot = slots[requests[group[0]].group % len(slots)]
                slot.queue += sorted(
                    group, key=lambda index: -count_common_prefix(slot.cached_ids, requests[index].ids)
                )
        else:
            llama_cpp.llama_memory_clear(self._memory, False)
            slots = [_Slot(sequence_id) for sequence_id in range(self._slot_count)]
        self._retained_slots = slots if requests[0].retain_kv_cache else None

        results: dict[int, tuple[int, ...]] = {}
        while len(results) < len(requests):
            for slot in slots:
                if not slot.queue and pending_groups:
                    slot.queue.extend(pending_groups.popleft())
            for slot, token_id in self._decode_batch([slot for slot in slots if slot.queue], requests):
                slot.generated_ids.append(token_id)
                if requests[slot.queue[0]].build_completion_if_done(slot.generated_ids, self._decode):
                    results[slot.queue.popleft()] = tuple(slot.generated_ids)
                    slot.generated_ids = []
        return [results[index] for index in range(len(requests))]

    def _decode_batch(self, slots: list[_Slot], requests: list[Request]) -> Iterator[tuple[_Slot, int]]:
        """Run one forward pass over as many of `slots` as fit in a batch, and yield each with its next token."""
        batch = self._batch
        batch_size = 0
        logit_indices = []
        for slot in slots:
            token_ids = [*requests[slot.queue[0]].ids, *slot.generated_ids]
            if slot.generated_ids:
                cached_length = len(token_ids) - 1
            else:
                cached_length = count_common_prefix(slot.cached_ids, token_ids[:-1])
            if batch_size + len(token_ids) - cached_length > _MAX_BATCH_TOKENS:
                break
            llama_cpp.llama_memory_seq_rm(self._memory, slot.sequence_id, cached_length, -1)
            for position in range(cached_length, len(token_ids)):
                batch.token[batch_size] = token_ids[position]
                batch.pos[batch_size] = position
                batch.n_seq_id[batch_size] = 1
                batch.seq_id[batch_size][0] = slot.sequence_id
                batch.logits[batch_size] = position == len(token_ids) - 1
                batch_size += 1
            slot.cached_ids = token_ids
            logit_indices.append(batch_size - 1)
        batch.n_tokens = batch_size
        if status := llama_cpp.llama_decode(self._context, batch):
            raise RuntimeError(f"llama_decode returned status {status} for a batch of {batch_size} tokens.")
        for slot, logit_index in zip(slots, logit_indices, strict=False):
            logits_pointer = llama_cpp.llama_get_logits_ith(self._context, logit_index)
            logits = torch.from_numpy(np.ctypeslib.as_array(logits_pointer, (self._vocabulary_size,)))
            yield slot, sample_token(requests[slot.queue[0]], slot.generated_ids, logits)
