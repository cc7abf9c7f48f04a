"""Batch and KV cache limits, derived from a model and the free memory of its device."""

from dataclasses import dataclass, replace
from math import inf
from typing import Any

from transformers import PreTrainedModel

from cot_readout.engine.recurrent import STATES_PER_SEQUENCE, find_recurrent_layers, measure_state_bytes
from cot_readout.models.devices import get_free_memory


@dataclass(frozen=True)
class SchedulerConfig:
    """The size limits and cost estimates that the inference engine uses to plan batches and attention calls.

    Attributes:
        max_batch_tokens: The limit on tokens in one forward pass.
        max_slot_count: The KV cache size, in tokens.
        max_tile_rows: The limit on query rows in an attention tile.
        attention_call_overhead: The fixed cost of one attention call, in query-key pairs.
        max_sequence_count: The limit on running sequences.
        forward_overhead_tokens: The fixed cost of one forward pass, in tokens. It sets the threshold for draft tokens.
        max_sparse_chunk_tokens: Chunks up to this length use sparse attention, which reads the KV cache without a copy.
        min_cascade_length: The shortest shared prefix that repays a separate call in cascade attention.
        max_graph_tokens: Batches of up to this many tokens run as CUDA graphs.
        min_overlap_tokens: The fewest tokens in a batch during which the host plans the next batch. 0 means never.
        min_fusion_tokens: The number of computed tokens after which the layers are compiled.
        min_fused_batch_tokens: Smaller batches run the unfused layers even then.
    """

    max_batch_tokens: int
    max_slot_count: int
    max_tile_rows: int
    attention_call_overhead: int
    max_sequence_count: int = 1024
    forward_overhead_tokens: int = 16
    max_sparse_chunk_tokens: int = 0
    min_cascade_length: int = 256
    max_graph_tokens: int = 0
    min_overlap_tokens: int = 0
    min_fusion_tokens: float = inf
    min_fused_batch_tokens: int = 0

    def halve_limits(self) -> SchedulerConfig:
        """Return a copy in which every limit that affects memory use is halved."""
        return replace(
            self,
            max_batch_tokens=max(1, self.max_batch_tokens // 2),
            max_slot_count=max(1, self.max_slot_count // 2),
            max_tile_rows=max(1, self.max_tile_rows // 2),
            max_sequence_count=max(1, self.max_sequence_count // 2),
            max_graph_tokens=self.max_graph_tokens // 2,
        )


def create_scheduler_config(
    model: PreTrainedModel, max_batch_tokens: int = 4096, max_sequence_count: int = 512
) -> SchedulerConfig:
    """Return batch and KV cache size limits that fit the free memory of the model's device, tuned for a GPU.

    The KV cache gets half of the free memory, activations and logits a quarter, and recurrent states an eighth.
    """
    config = model.config.get_text_config()
    free_bytes = get_free_memory(model.device)
    kv_width = 2 * sum(map(_get_key_width, config.per_layer_config))
    recurrent_input_width = len(find_recurrent_layers(model)) * config.hidden_size
    bytes_per_slot = (kv_width + recurrent_input_width) * model.dtype.itemsize
    bytes_per_batch_token = 4 * (config.vocab_size + 16 * config.hidden_size)
    bytes_per_sequence = STATES_PER_SEQUENCE * measure_state_bytes(model)
    return SchedulerConfig(
        max_batch_tokens=min(max(16, free_bytes // 4 // bytes_per_batch_token), max_batch_tokens),
        max_slot_count=free_bytes // 2 // max(1, bytes_per_slot),
        max_tile_rows=1024,
        attention_call_overhead=1_000_000,
        max_sequence_count=min(max(1, free_bytes // 8 // max(1, bytes_per_sequence)), max_sequence_count),
        forward_overhead_tokens=256,
    )


def count_activations_per_token(model: PreTrainedModel) -> int:
    """Return the size of one token's hidden states in all layers, to which element-wise work is proportional."""
    config = model.config.get_text_config()
    return int(config.hidden_size * config.num_hidden_layers)


def _get_key_width(layer_config: Any) -> int:
    head_count = getattr(layer_config, "num_attention_heads", None)
    if not head_count:
        return 0
    head_dim = getattr(layer_config, "head_dim", None) or layer_config.hidden_size // head_count
    kv_head_count = getattr(layer_config, "num_key_value_heads", None) or head_count
    return int(head_dim * kv_head_count)


def get_max_sequence_length(model: PreTrainedModel) -> float:
    """Return the maximum length in tokens at which batching does not change a sequence's output, or infinity.

    Beyond it, dynamic RoPE scaling and Llama 4's attention make the output depend on the length of the batch.
    """
    config = model.config.get_text_config()
    thresholds = [getattr(config, "attention_chunk_size", None), getattr(config, "floor_scale", None)]
    rope_parameters = getattr(config, "rope_parameters", None) or {}
    per_layer_type = [value for value in rope_parameters.values() if isinstance(value, dict)]
    for parameters in (rope_parameters, *per_layer_type):
        if parameters.get("rope_type") in ("dynamic", "longrope"):
            thresholds.append(parameters.get("original_max_position_embeddings") or config.max_position_embeddings)
    return min((threshold - 1 for threshold in thresholds if threshold), default=inf)
