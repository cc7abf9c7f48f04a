"""Runs the scheduler's batches on a `transformers` model, on any device."""

from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn.attention import SDPBackend, sdpa_kernel
from transformers import PreTrainedModel

from cot_readout.engine.attention_interface import ATTENTION_IMPLEMENTATION, FORWARD_CONTEXT, ForwardContext
from cot_readout.engine.batch_sampler import PendingOutput, start_sampling
from cot_readout.engine.chunk import Chunk
from cot_readout.engine.fusion import LayerFusion
from cot_readout.engine.kv_cache import KVCache
from cot_readout.engine.random_draws import draw_tokens
from cot_readout.engine.recurrent import STATES_PER_SEQUENCE, find_recurrent_layers, patch_recurrent_layers
from cot_readout.engine.sampler import LogitsObserver, find_logit_mismatch
from cot_readout.engine.scheduler_config import SchedulerConfig, create_scheduler_config
from cot_readout.engine.tiled_attention import TiledContext
from cot_readout.engine.transfers import copy_to_device
from cot_readout.models.attention import use_attention

# cuDNN attention is excluded because it compiles for each new shape, and nearly every call has a new shape.
_SDPA_BACKENDS = [SDPBackend.FLASH_ATTENTION, SDPBackend.EFFICIENT_ATTENTION, SDPBackend.MATH]
_MAX_COMPARED_ROWS = 16


class ForwardOutput(NamedTuple):
    """The result of one forward pass."""

    # Next-token logits [positions, vocabulary] for the positions that need them, in the order of the batch's sequences.
    # The next forward pass may overwrite them.
    logits: Tensor
    sliding_windows: list[int | None]  # Each attention layer's sliding-window size, or None for full attention.


class PackedBatch(NamedTuple):
    """The tokens of a batch, concatenated into one sequence."""

    chunks: list[Chunk]  # Each sequence's new tokens, in concatenation order. Identical sequences appear once.
    scheduled_chunks: list[Chunk]  # The same chunks, in scheduling order.
    token_ids: list[int]
    positions: list[int]
    slot_indices: list[int]
    output_rows: list[int]  # The indices of the tokens that need logits, in scheduling order, or [0] if none does.
    # For each row of the batch's logits, an index into `output_rows`. Identical sequences repeat the same indices.
    output_indices: list[int]


class ModelRunner:
    """Holds the KV cache, runs the model on each scheduled batch, and samples the next token ids.

    The engine exchanges no tensors with the runner, so a subclass for one device type can replace the cache, the
    forward pass and the sampling.
    """

    uses_custom_kernels = False  # If they fail the parity check, this class runs the model instead.
    draw_tokens = staticmethod(draw_tokens)

    def __init__(self, model: PreTrainedModel, config: SchedulerConfig) -> None:
        self.model = model
        self._recurrent_layers = find_recurrent_layers(model)
        self.fusion = LayerFusion(model)
        self.reset(config)

    @classmethod
    def create_default_config(cls, model: PreTrainedModel) -> SchedulerConfig:
        """Return the default batch and KV cache size limits for `model`, given the free memory of its device."""
        return create_scheduler_config(model)

    def reset(self, config: SchedulerConfig) -> None:
        """Discard the KV cache, and use `config` for later batches."""
        self._config = config
        self._cache = self._create_cache()

    @contextmanager
    def activate(self) -> Iterator[None]:
        """Switch the model to the engine's attention function. Batches must run inside this context."""
        with use_attention(self.model, ATTENTION_IMPLEMENTATION):
            yield

    def start_batch(self, chunks: list[Chunk], observe_logits: LogitsObserver | None = None) -> PendingOutput:
        """Queue a batch's forward pass and sampling on the device. Only the CPU's runner calls `observe_logits`."""
        return start_sampling(chunks, self.compute_logits(chunks).logits, self.draw_tokens)

    def fuse_layers(self, chunks: list[Chunk], dtype: torch.dtype) -> None:
        """Enable `fusion`, unless it fails or changes logits by more than the rounding of `dtype` can.

        `chunks` is the next batch. It must have `min_fused_batch_tokens`, and its first chunk must need logits.
        """
        expected = self.compute_logits(chunks).logits[:_MAX_COMPARED_ROWS].clone()
        self._set_fusion(True)
        is_verified = False
        try:
            logits = self.compute_logits(chunks).logits[:_MAX_COMPARED_ROWS]
            if mismatch := find_logit_mismatch(logits, expected, dtype):
                self.fusion.disable(mismatch)
            is_verified = not self.fusion.has_failed
        finally:  # The engine continues after an out-of-memory error, and must not use unverified layers then.
            if not is_verified:
                self._set_fusion(False)

    def _set_fusion(self, is_enabled: bool) -> None:
        self.fusion.is_enabled = is_enabled

    @torch.inference_mode()
    def compute_logits(self, chunks: list[Chunk]) -> ForwardOutput:
        """Run a forward pass over a batch, write its keys and values to the KV cache, and return its logits."""
        batch = _pack_batch(chunks, self._config.max_sparse_chunk_tokens)
        logits, sliding_windows = self._run_forward(batch)
        if len(batch.output_indices) > len(batch.output_rows):
            return ForwardOutput(logits[copy_to_device(batch.output_indices, logits.device)], sliding_windows)
        return ForwardOutput(logits[: len(batch.output_indices)], sliding_windows)

    def _run_forward(self, batch: PackedBatch) -> ForwardOutput:
        """Run the model on `batch`. The logits start with one row for each of `batch.output_rows`."""
        device = self.model.device
        token_ids, positions, slot_indices = copy_to_device(
            [batch.token_ids, batch.positions, batch.slot_indices], device
        )
        self._cache.ensure_capacity(max(batch.slot_indices) + 1)
        context = TiledContext(self._cache, slot_indices, batch.chunks, self._config)
        max_state_count = STATES_PER_SEQUENCE * self._config.max_sequence_count
        with (
            patch_recurrent_layers(
                self._recurrent_layers, batch.scheduled_chunks, slot_indices, self._cache, max_state_count
            ),
            sdpa_kernel(_SDPA_BACKENDS),
        ):
            return self._call_model(token_ids, positions, copy_to_device(batch.output_rows, device), context)

    def _call_model(
        self, token_ids: Tensor, positions: Tensor, output_rows: Tensor, context: ForwardContext
    ) -> ForwardOutput:
        """Run the model, and return the logits [len(output_rows), vocabulary] at the token indices `output_rows`."""
        is_fusable = len(token_ids) >= self._config.min_fused_batch_tokens
        with FORWARD_CONTEXT.set(context), self.fusion.patch_layers() if is_fusable else nullcontext():
            logits = self.model(
                input_ids=token_ids[None],
                position_ids=positions[None],
                logits_to_keep=output_rows,
                use_cache=False,
                is_packed_batch=True,
            ).logits
        return ForwardOutput(logits[0], context.sliding_windows)

    def _create_cache(self) -> KVCache:
        return KVCache()


def _pack_batch(chunks: list[Chunk], max_sparse_chunk_tokens: int) -> PackedBatch:
    scheduled_chunks = [chunk for chunk in chunks if not chunk.is_duplicate]
    # Sequences with few new tokens use sparse attention and must come last in the batch. Reordering is safe, because
    # a layer writes all keys to the KV cache before it reads any.
    packed_chunks = scheduled_chunks
    if max_sparse_chunk_tokens:
        packed_chunks = sorted(packed_chunks, key=lambda chunk: len(chunk.token_ids) <= max_sparse_chunk_tokens)
    token_ids: list[int] = []
    positions: list[int] = []
    slot_indices: list[int] = []
    # Maps a sequence's last KV cache slot to its end index in the batch's tokens. Identical sequences share one entry.
    end_rows: dict[int, int] = {}
    for chunk in packed_chunks:
        token_ids += chunk.token_ids
        positions += chunk.position_ids
        slot_indices += chunk.new_slot_indices
        end_rows[slot_indices[-1]] = len(token_ids)
    logit_rows: list[int] = []
    for chunk in chunks:
        end_row = end_rows[chunk.slot_indices[-1]]
        logit_rows += range(end_row - chunk.logit_count, end_row)
    indices_by_row = {row: index for index, row in enumerate(dict.fromkeys(logit_rows))}
    output_indices = [indices_by_row[row] for row in logit_rows]
    output_rows = list(indices_by_row) or [0]
    return PackedBatch(packed_chunks, scheduled_chunks, token_ids, positions, slot_indices, output_rows, output_indices)
