"""Runs the inference engine's batches on one CUDA device, without waiting for it. It needs Triton."""

from collections.abc import Callable
from dataclasses import replace
from typing import NamedTuple, override

import numpy as np
import torch
from torch import Tensor
from transformers import PreTrainedModel

from cot_readout.engine.attention_interface import ForwardContext
from cot_readout.engine.attention_scores import ScoreParameters
from cot_readout.engine.chunk import Chunk
from cot_readout.engine.cuda.attention_kernel import MIN_BLOCK_SIZE, Tiles, compute_paged_attention
from cot_readout.engine.cuda.graphs import GraphCapturer
from cot_readout.engine.cuda.sampling_kernel import draw_tokens_on_device
from cot_readout.engine.cuda.slot_table import SlotTable, plan_tiles
from cot_readout.engine.kv_cache import KVCache
from cot_readout.engine.model_runner import ForwardOutput, ModelRunner, PackedBatch
from cot_readout.engine.scheduler_config import SchedulerConfig, count_activations_per_token, create_scheduler_config
from cot_readout.engine.transfers import copy_to_device

_MAX_SLOT_COUNT = 1 << 20  # Bounds the KV cache of a small model, which could not use half of a large GPU.
# After this many hidden-state values, fused layers would have saved about as much time as compiling them takes.
_MIN_FUSION_ACTIVATIONS = 2 * 10**11
_GRAPH_TOKEN_COUNTS = (8, 16, 32, 64, 128, 192, 256, 320, 384, 512, 640, 768, 1024)


class _PagedContext(ForwardContext):
    def __init__(self, cache: KVCache, slot_indices: Tensor, slot_table: Tensor, tiles: Tiles) -> None:
        super().__init__(cache, slot_indices)
        self._slot_table = slot_table
        self._tiles = tiles

    @override
    def compute_attention(
        self, query: Tensor, keys: Tensor, values: Tensor, sliding_window: int | None, parameters: ScoreParameters
    ) -> Tensor:
        return compute_paged_attention(query, keys, values, self._slot_table, self._tiles, sliding_window, parameters)


class _Graph(NamedTuple):
    """A captured forward pass over a fixed number of tokens, and the tensors from which it reads its inputs."""

    token_inputs: Tensor  # [4, tokens]: token ids, position ids, KV cache slots, and the rows that need logits.
    tile_descriptors: Tensor
    replay: Callable[[], ForwardOutput]


class CudaModelRunner(ModelRunner):
    """Runs batches with a preallocated KV cache, attention and sampling kernels, and CUDA graphs for small batches.

    With `TRITON_INTERPRET=1` it also runs on a CPU, where a graph is a plain call on the same padded inputs.
    """

    uses_custom_kernels = True
    draw_tokens = staticmethod(draw_tokens_on_device)

    @classmethod
    @override
    def create_default_config(cls, model: PreTrainedModel) -> SchedulerConfig:
        config = create_scheduler_config(model, max_batch_tokens=16384, max_sequence_count=1024)
        return replace(
            config,
            max_slot_count=min(config.max_slot_count, _MAX_SLOT_COUNT),
            max_tile_rows=64,
            max_graph_tokens=_GRAPH_TOKEN_COUNTS[-1],
            min_overlap_tokens=192,
            min_fusion_tokens=_MIN_FUSION_ACTIVATIONS // count_activations_per_token(model),
        )

    @override
    def reset(self, config: SchedulerConfig) -> None:
        super().reset(config)
        self._invalidate_graphs()
        self._can_capture = True
        text_config = self.model.config.get_text_config()
        head_count = text_config.num_attention_heads
        self._group_size = head_count // (getattr(text_config, "num_key_value_heads", None) or head_count)
        self._slot_table = SlotTable(2 * config.max_sequence_count, self.model.device)

    @override
    def compute_logits(self, chunks: list[Chunk]) -> ForwardOutput:
        with torch.inference_mode(), torch.cuda.device_of(self._slot_table.tensor):
            old_table = self._slot_table.tensor
            self._slot_table.write_chunks(chunks)
            if self._slot_table.tensor is not old_table:
                self._invalidate_graphs()
            return super().compute_logits(chunks)

    @override
    def _set_fusion(self, is_enabled: bool) -> None:
        super()._set_fusion(is_enabled)
        self._invalidate_graphs()

    @override
    def _run_forward(self, batch: PackedBatch) -> ForwardOutput:
        required_capacity = max(batch.slot_indices) + 2  # The last slot receives the keys and values of padding.
        if required_capacity > self._cache.capacity:
            self._cache.ensure_capacity(required_capacity)
            self._invalidate_graphs()
        if graph := self._get_graph(len(batch.token_ids)):
            return self._replay_graph(graph, batch)
        device = self.model.device
        token_ids, positions, slot_indices = copy_to_device(
            [batch.token_ids, batch.positions, batch.slot_indices], device
        )
        tile_token_count = max(1, self._config.max_tile_rows // self._group_size)
        tiles = Tiles(copy_to_device(plan_tiles(batch.chunks, tile_token_count), device, np.int32), tile_token_count)
        context = _PagedContext(self._cache, slot_indices, self._slot_table.tensor, tiles)
        return self._call_model(token_ids, positions, copy_to_device(batch.output_rows, device), context)

    def _get_graph(self, token_count: int) -> _Graph | None:
        """Return the smallest graph for `token_count` tokens, if there is one. It is captured on first use."""
        if not self._can_capture or token_count > self._config.max_graph_tokens:
            return None
        padded_count = next(count for count in _GRAPH_TOKEN_COUNTS if count >= token_count)
        if padded_count not in self._graphs:
            self._capture_graph(padded_count)
        return self._graphs.get(padded_count)

    def _replay_graph(self, graph: _Graph, batch: PackedBatch) -> ForwardOutput:
        token_count = len(batch.token_ids)
        padded_count = len(graph.tile_descriptors)
        token_inputs = self._create_padding(padded_count)
        token_inputs[:3, :token_count] = batch.token_ids, batch.positions, batch.slot_indices
        token_inputs[3, : len(batch.output_rows)] = batch.output_rows
        descriptors = plan_tiles(batch.chunks, self._graph_tile_token_count)
        padded_descriptors = np.zeros((padded_count, 4), np.int32)
        padded_descriptors[: len(descriptors)] = descriptors
        graph.token_inputs.copy_(copy_to_device(token_inputs, self.model.device))
        graph.tile_descriptors.copy_(copy_to_device(padded_descriptors, self.model.device, np.int32))
        return graph.replay()

    def _capture_graph(self, token_count: int) -> None:
        # Capturing on padding alone changes no cached token, and makes an input that a graph ignores fail parity.
        token_inputs = copy_to_device(self._create_padding(token_count), self.model.device)
        descriptors = torch.zeros((token_count, 4), dtype=torch.int32, device=self.model.device)
        tiles = Tiles(descriptors, self._graph_tile_token_count)

        def run_forward() -> ForwardOutput:
            token_ids, positions, slot_indices, output_rows = token_inputs
            context = _PagedContext(self._cache, slot_indices, self._slot_table.tensor, tiles)
            return self._call_model(token_ids, positions, output_rows, context)

        if replay := self._capturer.capture_function(run_forward):
            self._graphs[token_count] = _Graph(token_inputs, descriptors, replay)
        else:
            self._can_capture = False

    @property
    def _graph_tile_token_count(self) -> int:
        return max(1, MIN_BLOCK_SIZE // self._group_size)

    def _create_padding(self, token_count: int) -> np.ndarray:
        token_inputs = np.zeros((4, token_count), np.int64)
        token_inputs[2] = self._cache.capacity - 1
        return token_inputs

    def _invalidate_graphs(self) -> None:
        """Invalidate the graphs, as is necessary whenever the layers or a tensor that they read are replaced."""
        self._graphs: dict[int, _Graph] = {}
        self._capturer = GraphCapturer(self.model.device)

    @override
    def _create_cache(self) -> KVCache:
        # Draft tokens may exceed `max_slot_count` by up to one batch.
        return KVCache(self._config.max_slot_count + self._config.max_batch_tokens + 1)
