"""Runs forward passes in which attention heads can be ablated, and keeps the KV caches of recent prompt prefixes."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor, nn

from cot_readout.ablation.attention import ATTENTION_IMPLEMENTATION, LayerCaches, VariantBatch
from cot_readout.ablation.variants import VariantTree
from cot_readout.engine.cpu.model_runner import restrict_last_mlp
from cot_readout.engine.engine import Engine
from cot_readout.engine.sampler import find_logit_mismatch, require_finite
from cot_readout.errors import ReadoutError, get_first_line
from cot_readout.generation import count_common_prefix
from cot_readout.models.attention import Heads, use_attention

type TokenIds = tuple[int, ...]

_PREFILL_CHUNK_SIZE = 256  # Attention weights are materialized, so long prompts are prefilled in chunks.
_PREFIX_CACHE_SIZE = 2


class GatedModelRunner:
    """Runs the model of an `Engine` with an attention function that can ablate individual heads."""

    def __init__(self, engine: Engine) -> None:
        self._engine = engine
        self._model: Any = engine.model
        config = self._model.config.get_text_config()
        self.layer_count: int = config.num_hidden_layers
        self.heads_per_layer: int = config.num_attention_heads
        self._decoder_layers = _find_decoder_layers(self._model.get_decoder(), self.layer_count)
        self._prefix_caches: dict[TokenIds, LayerCaches] = {}

    @property
    def device(self) -> torch.device:
        """The device of the model's parameters."""
        device: torch.device = self._model.device
        return device

    def run_variants(
        self,
        token_ids: TokenIds,
        head_sets: Sequence[Heads],
        batch: VariantBatch,
        logit_count: int = 1,
    ) -> tuple[Tensor, VariantTree]:
        """Run `token_ids` once for each set of ablated heads, sharing the layers in which the sets agree.

        Returns:
            The logits [head sets, logit_count, vocab], and the tree that indexes the rows of the KV cache of `batch`.
        """
        tree = VariantTree(head_sets, self.layer_count, self.heads_per_layer, self.device)
        batch.gates = tree.gates
        # Fewer positions per call keep the hidden states of many rows small enough for the processor's cache.
        chunk_size = min(_PREFILL_CHUNK_SIZE, max(1, 4 * self._engine.config.max_batch_tokens // len(head_sets)))
        with tree.fork_rows(self._decoder_layers):
            return self.run_forward([token_ids], batch, logit_count, chunk_size)[tree.row_indices[-1]], tree

    @torch.no_grad()
    def prefill(self, ids: TokenIds) -> LayerCaches:
        """Return the unablated KV cache of the prompt `ids`, reusing the longest common prefix with a cached prompt."""
        if not ids:
            return {}
        if ids not in self._prefix_caches:
            batch = VariantBatch(suffix_cache=self._find_cached_prefix(ids))
            if batch.cached_token_count < len(ids):
                self.run_forward([ids[batch.cached_token_count :]], batch)
            if len(self._prefix_caches) == _PREFIX_CACHE_SIZE:
                oldest_ids = next(iter(self._prefix_caches))
                del self._prefix_caches[oldest_ids]
            self._prefix_caches[ids] = batch.suffix_cache
        return self._prefix_caches[ids]

    def _find_cached_prefix(self, ids: TokenIds) -> LayerCaches:
        if not self._prefix_caches:
            return {}
        closest_ids = max(self._prefix_caches, key=lambda cached_ids: count_common_prefix(ids, cached_ids))
        length = count_common_prefix(ids, closest_ids)
        return {
            layer: (key[:, :, :length], value[:, :, :length])
            for layer, (key, value) in self._prefix_caches[closest_ids].items()
        }

    def run_forward(
        self,
        token_rows: Sequence[TokenIds],
        batch: VariantBatch,
        logit_count: int = 1,
        chunk_size: int = _PREFILL_CHUNK_SIZE,
    ) -> Tensor:
        """Run the model on `token_rows`, extending the KV cache of `batch`. Return [rows, logit_count, vocab] logits.

        Raises:
            ReadoutError: The sequence exceeds the engine's `max_sequence_length`, or a logit is not finite.
        """
        tokens = torch.tensor(token_rows, device=self.device)
        sequence_length = batch.cached_token_count + tokens.shape[1]
        if sequence_length > self._engine.max_sequence_length:
            raise ReadoutError(
                f"This model's heads can be ablated only in prompts of up to {self._engine.max_sequence_length:,} "
                f"tokens, got {sequence_length:,}."
            )
        with use_attention(self._model, ATTENTION_IMPLEMENTATION):
            for chunk in _split_into_chunks(tokens, logit_count, chunk_size):
                start = batch.cached_token_count
                positions = torch.arange(start, start + chunk.shape[1], device=chunk.device)
                batch.layer_index = 0
                with restrict_last_mlp(self._model, positions[-logit_count:] - start):
                    logits: Tensor = self._model(
                        input_ids=chunk,
                        position_ids=positions[None],
                        logits_to_keep=logit_count,
                        use_cache=False,
                        batch=batch,
                    ).logits
        return require_finite(logits)

    @torch.no_grad()
    def find_incompatibility(self) -> str | None:
        """Test head ablation on a short input. Return the reason why it fails for this model, or None if it works.

        An unablated variant must reproduce the logits of eager attention, and ablating all of layer 0 must change them.
        """
        ids = tuple(range(10, 22))
        logit_count = 3
        first_layer_heads = tuple((0, head) for head in range(self.heads_per_layer))
        with use_attention(self._model, "eager"):
            expected = self._model(torch.tensor([ids], device=self.device), use_cache=False).logits[0, -logit_count:]
        try:
            batch = VariantBatch(self.prefill(ids[:-logit_count]))
            (ablated, unablated), _ = self.run_variants(ids[-logit_count:], [first_layer_heads, ()], batch, logit_count)
        except (TypeError, ValueError, RuntimeError, IndexError) as error:
            return f"the decoder layers do not support changing the batch size between layers ({get_first_line(error)})"
        if torch.equal(ablated, unablated):
            return "ablating every head of layer 0 does not change the logits"
        return find_logit_mismatch(unablated, expected, self._model.dtype)


def _find_decoder_layers(decoder: nn.Module, layer_count: int) -> nn.ModuleList:
    """Return the decoder's `ModuleList` of `layer_count` layers, or an empty list if the model has none."""
    for module in decoder.modules():
        if isinstance(module, nn.ModuleList) and len(module) == layer_count:
            return module
    return nn.ModuleList()


def _split_into_chunks(tokens: Tensor, logit_count: int, chunk_size: int) -> list[Tensor]:
    """Split `tokens` by position for a chunked prefill. The last `logit_count` positions stay in the last chunk."""
    last_chunk_start = tokens.shape[1] - max(logit_count, chunk_size)
    if last_chunk_start <= 0:
        return [tokens]
    return [*tokens[:, :last_chunk_start].split(chunk_size, dim=1), tokens[:, last_chunk_start:]]
