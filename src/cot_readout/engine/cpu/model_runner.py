"""Runs the inference engine's batches on a CPU, with CPU-specific optimizations."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from typing import override

import torch
from torch import Tensor
from transformers import PreTrainedModel

from cot_readout.engine.attention_interface import ForwardContext
from cot_readout.engine.batch_sampler import PendingOutput, start_sampling
from cot_readout.engine.chunk import Chunk, count_computed_tokens
from cot_readout.engine.cpu.linear import MAX_MEMORY_BOUND_ROWS, USE_FP32, add_fp16_weights, has_mixed_precision_layers
from cot_readout.engine.cpu.threads import adapt_thread_count
from cot_readout.engine.kv_cache import KVCache
from cot_readout.engine.model_runner import ForwardOutput, ModelRunner
from cot_readout.engine.sampler import LogitsObserver
from cot_readout.engine.scheduler_config import SchedulerConfig, count_activations_per_token

_MAX_PREALLOCATED_SLOTS = 1 << 16
# After this many hidden-state values, fused layers would have saved about as much time as compiling them takes.
_MIN_FUSION_ACTIVATIONS = 10**10
# The number of decode steps after which faster fp16 copies of the weights are made. A short final answer takes fewer
# steps, so only the generation of a long reasoning trace incurs the cost of the conversion.
_DECODE_STEPS_BEFORE_FP16_PACKING = 20


class CpuModelRunner(ModelRunner):
    """Runs batches on a CPU, with a preallocated KV cache, adaptive thread count, fp16 weights and mixed precision."""

    @classmethod
    @override
    def create_default_config(cls, model: PreTrainedModel) -> SchedulerConfig:
        config = super().create_default_config(model)
        # A batch is limited to about 2 MB of hidden states, beyond which page faults make it slower per token.
        max_batch_tokens = 512 if model.config.get_text_config().hidden_size <= 1024 else 256
        return replace(
            config,
            max_batch_tokens=min(config.max_batch_tokens, max_batch_tokens),
            max_tile_rows=64,
            attention_call_overhead=1_200,
            max_sequence_count=min(config.max_sequence_count, 64),
            forward_overhead_tokens=16,
            min_fusion_tokens=_MIN_FUSION_ACTIVATIONS // count_activations_per_token(model),
            min_fused_batch_tokens=128,  # Below this, calling compiled code costs more than it saves.
            # Sparse attention needs float32, because torch has no `sampled_addmm` kernel for 16-bit floats.
            max_sparse_chunk_tokens=3 if model.dtype == torch.float32 else 0,
        )

    @contextmanager
    @override
    def activate(self) -> Iterator[None]:
        self._decode_step_count = 0
        with super().activate(), adapt_thread_count() as update_thread_count:
            self._update_thread_count = update_thread_count
            yield

    @override
    def start_batch(self, chunks: list[Chunk], observe_logits: LogitsObserver | None = None) -> PendingOutput:
        """Run a forward pass over a batch, and select the next tokens.

        Mixed-precision layers use bfloat16 only if `observe_logits` is given to detect nearly tied logits.
        """
        self._update_thread_count()
        if count_computed_tokens(chunks) <= MAX_MEMORY_BOUND_ROWS:
            self._decode_step_count += 1
            if self._decode_step_count == _DECODE_STEPS_BEFORE_FP16_PACKING:
                add_fp16_weights(self.model)
        with USE_FP32.set(observe_logits is None):
            logits = self.compute_logits(chunks).logits
        output = start_sampling(chunks, logits, self.draw_tokens)()
        if observe_logits:
            _observe_accepted_rows(chunks, logits, output.token_ids, observe_logits)
        return lambda: output

    @override
    def fuse_layers(self, chunks: list[Chunk], dtype: torch.dtype) -> None:
        is_mixed_precision = has_mixed_precision_layers(self.model)
        with USE_FP32.set(not is_mixed_precision):
            super().fuse_layers(chunks, torch.bfloat16 if is_mixed_precision else dtype)

    @override
    def _call_model(
        self, token_ids: Tensor, positions: Tensor, output_rows: Tensor, context: ForwardContext
    ) -> ForwardOutput:
        with restrict_last_mlp(self.model, output_rows):
            return super()._call_model(token_ids, positions, output_rows, context)

    @override
    def _create_cache(self) -> KVCache:
        # Preallocating the KV cache avoids copies and is free, since the OS commits a page only when it is written.
        return KVCache(min(self._config.max_slot_count, _MAX_PREALLOCATED_SLOTS))


def _observe_accepted_rows(
    chunks: list[Chunk], logits: Tensor, sampled_ids: list[int], observe_logits: LogitsObserver
) -> None:
    """Call `observe_logits` for each row of `logits` that does not follow a rejected draft token."""
    first_row = 0
    for chunk in chunks:
        assert chunk.request
        for row in range(first_row, first_row + chunk.logit_count):
            accepted_ids = sampled_ids[first_row:row]
            if accepted_ids != chunk.draft_ids[: len(accepted_ids)]:
                break
            if chunk.request.classifier:
                observe_logits(chunk.request_index, chunk.request, [*chunk.generated_ids, *accepted_ids], logits[row])
        first_row += chunk.logit_count


@contextmanager
def restrict_last_mlp(model: PreTrainedModel, logit_rows: Tensor) -> Iterator[None]:
    """Run the last layer's MLP only on the tokens that need logits, since nothing else depends on its output.

    A mixture-of-experts layer has no `gate_proj`, and runs on all rows.
    """
    last_layer = getattr(model.get_decoder(), "layers", [None])[-1]
    mlp = getattr(last_layer, "mlp", None)
    if mlp is None or not hasattr(mlp, "gate_proj"):
        yield
        return
    input_shapes: list[torch.Size] = []

    def gather_rows(_module: object, arguments: tuple[Tensor, ...]) -> tuple[Tensor, ...]:
        input_shapes.append(arguments[0].shape)
        return arguments[0][:, logit_rows], *arguments[1:]

    def scatter_rows(_module: object, _arguments: object, output: Tensor) -> Tensor:
        return output.new_zeros(input_shapes.pop()).index_copy_(1, logit_rows, output)

    with mlp.register_forward_pre_hook(gather_rows), mlp.register_forward_hook(scatter_rows):
        yield
