"""Measures a model's logits, continuations and attention with sets of heads ablated or patched."""

from collections.abc import Callable, Iterable, Sequence
from functools import partial
from itertools import batched, pairwise
from math import ceil
from typing import NamedTuple

import torch
from torch import Tensor

from cot_readout.ablation.attention import AttentionHook, VariantBatch
from cot_readout.ablation.model_runner import GatedModelRunner, TokenIds
from cot_readout.ablation.variant_cache import VariantPrefixCache
from cot_readout.ablation.variants import build_gates, sort_variants
from cot_readout.backends.base import Backend
from cot_readout.engine.engine import Engine
from cot_readout.engine.sampler import compute_logprob, sample_token
from cot_readout.errors import ReadoutError, UnsupportedModelError
from cot_readout.generation import Completion, Request
from cot_readout.models.attention import Heads

_MAX_DECODE_ROWS = 16  # Each row has its own copy of the prompt's KV cache.
_MIN_SHARING_ROWS = 48  # Long variants still run together, since each batch repeats the unablated layers.

type TokenPair = tuple[int, int]  # The ids of two candidate next tokens whose logits are compared.


class ContrastScore(NamedTuple):
    """The scores of two candidate next tokens: the first one's log-probability, and their logit difference."""

    target_logprob: float
    logit_difference: float  # The first candidate token's logit minus the second's.


class Ablator:
    """Runs ablation and patching measurements on the model of an `Engine`.

    The methods share these parameters:
        ids: The prompt's token ids.
        start: The first ablated position. Earlier positions come from an unablated prefix cache.
        head_sets: The sets of heads to ablate. Every set is one variant and gets one result.
        replacement: The output of an ablated head, as [layers, tokens or 1, heads, head size]. None means zero.

    Raises:
        UnsupportedModelError: `backend` is not the fast engine, or its model is recurrent or fails the parity check.
    """

    def __init__(self, backend: Backend) -> None:
        if not isinstance(backend, Engine):
            raise UnsupportedModelError(
                f"Heads can be ablated only on the fast engine, but this model runs on {backend.name}."
            )
        if backend.recurrent_layers:
            raise UnsupportedModelError("The heads of a model with recurrent layers can't be ablated.")
        self._engine = backend
        self.model = backend.model
        self._variant_cache = VariantPrefixCache()
        self._runner = GatedModelRunner(backend)
        self.layer_count = self._runner.layer_count
        self.heads_per_layer = self._runner.heads_per_layer
        if incompatibility := self._runner.find_incompatibility():
            raise UnsupportedModelError(f"The heads of this model can't be ablated: {incompatibility}.")

    def retry_on_out_of_memory[T](self, measure: Callable[[], T]) -> T:
        """Return `measure()`. After an out-of-memory error, retry it with a smaller batch size."""
        while True:
            try:
                return measure()
            except RuntimeError as error:
                self._engine.handle_out_of_memory(error)
                self._variant_cache = VariantPrefixCache()

    def compute_logprobs(
        self,
        ids: TokenIds,
        target_ids: TokenIds,
        start: int,
        head_sets: Sequence[Heads],
        replacement: Tensor | None = None,
    ) -> list[float]:
        """Return, for each set of ablated heads, the log-probability that `target_ids` follow the prompt `ids`."""
        score_logits = partial(compute_logprob, target_ids)
        input_ids = ids + target_ids[:-1]
        scores = self._score_variants(input_ids, start, head_sets, replacement, len(target_ids), score_logits)
        return [float(score) for score in scores]

    def find_strongest_competitor(self, ids: TokenIds, token_id: int) -> int:
        """Return the likeliest next token after `ids`, other than `token_id`, in the unablated model."""
        (top_ids,) = self._score_variants(ids, len(ids) - 1, [()], None, 1, lambda logits: logits[:, 0].topk(2).indices)
        return int(top_ids[1] if top_ids[0] == token_id else top_ids[0])

    def compute_mean_outputs(self, prompts: Iterable[tuple[TokenIds, int]]) -> Tensor:
        """Return the mean head outputs [layers, 1, heads, head size] of `prompts`, each with its first position."""
        output_sum = torch.zeros(())
        token_count = 0
        for ids, start in prompts:
            outputs = self.compute_head_outputs(ids, start)
            output_sum = output_sum + outputs.float().sum(1, keepdim=True)
            token_count += outputs.shape[1]
        return (output_sum / token_count).to(outputs.dtype)

    def compute_contrasts(
        self,
        ids: TokenIds,
        token_pair: TokenPair,
        start: int,
        head_sets: Sequence[Heads],
        replacement: Tensor | None = None,
    ) -> list[ContrastScore]:
        """Return, for each set of ablated heads, the logit difference of the candidate next tokens `token_pair`."""

        def get_pair_logprobs(logits: Tensor) -> Tensor:
            return logits[:, 0].log_softmax(-1, dtype=torch.float32)[:, list(token_pair)]

        logprob_pairs = self._score_variants(ids, start, head_sets, replacement, 1, get_pair_logprobs)
        return [ContrastScore(float(target), float(target - contrast)) for target, contrast in logprob_pairs]

    @torch.no_grad()
    def _score_variants(
        self,
        ids: TokenIds,
        start: int,
        head_sets: Sequence[Heads],
        replacement: Tensor | None,
        logit_count: int,
        score_logits: Callable[[Tensor], Tensor],
    ) -> list[Tensor]:
        prefix_cache = self._runner.prefill(ids[:start])
        suffix_ids = ids[start:]
        scores: dict[int, Tensor] = {}
        has_changed_output = False
        for variant_indices in self._split_into_batches(sort_variants(head_sets), len(suffix_ids)):
            batch = VariantBatch(prefix_cache, replacement=replacement)
            batch_sets = [head_sets[index] for index in variant_indices]
            logits, _ = self._runner.run_variants(suffix_ids, batch_sets, batch, logit_count)
            scores.update(zip(variant_indices, score_logits(logits).cpu(), strict=True))
            has_changed_output |= batch.has_changed_output
        if any(head_sets) and replacement is None and not has_changed_output:
            raise ReadoutError("Zero ablation never took effect: the ablated heads' outputs were already zero.")
        return [scores[index] for index in range(len(head_sets))]

    @torch.no_grad()
    def generate_completions(
        self,
        request: Request,
        start: int,
        head_sets: Sequence[Heads],
        replacement: Tensor | None = None,
        source_ids: TokenIds | None = None,
    ) -> list[Completion]:
        """Generate one completion of `request` for each set of ablated or patched attention heads in `head_sets`.

        If `source_ids` is given, the heads are patched and `replacement` is ignored: at every decoding step, they get
        the outputs that they have on `source_ids` followed by the tokens that the variant has generated.
        """
        prefix_cache = self._runner.prefill(request.ids[:start])
        suffix_ids = request.ids[start:]
        completions: dict[int, Completion] = {}
        for indices in self._split_into_batches(sort_variants(head_sets), len(suffix_ids)):
            batch_sets = [head_sets[index] for index in indices]
            batch = VariantBatch(prefix_cache, replacement=replacement)
            if len(suffix_ids) > 1 and not source_ids:
                batch_completions = self._verify_draft(request, suffix_ids, batch_sets, batch)
            else:
                batch_completions = self._decode_variants(request, suffix_ids, batch_sets, batch, source_ids)
            completions.update(zip(indices, batch_completions, strict=True))
        return [completions[index] for index in range(len(head_sets))]

    def _verify_draft(
        self, request: Request, suffix_ids: TokenIds, head_sets: Sequence[Heads], batch: VariantBatch
    ) -> list[Completion]:
        """Run the prompt with `request.speculative_ids`, and then decode only the variants that go on otherwise."""
        draft_ids = request.speculative_ids[: request.max_new_tokens - 1]
        is_whole_prompt = not batch.prefix_cache
        if is_whole_prompt:
            batch.suffix_cache = self._variant_cache.find_prefix(suffix_ids[:-1], head_sets, batch.replacement)
        new_ids = suffix_ids[batch.cached_token_count if is_whole_prompt else 0 :] + draft_ids
        logits, tree = self._runner.run_variants(new_ids, head_sets, batch, len(draft_ids) + 1)
        if is_whole_prompt:
            self._variant_cache.store_prefix(suffix_ids, head_sets, batch.replacement, batch.suffix_cache)
        completions: dict[int, Completion] = {}
        for index, variant_logits in enumerate(logits):
            generated_ids: list[int] = []
            for position_logits in variant_logits:
                generated_ids.append(sample_token(request, generated_ids, position_logits))
                if completion := request.build_completion_if_done(generated_ids, self._engine.decode):
                    completions[index] = completion
                if completion or tuple(generated_ids) != draft_ids[: len(generated_ids)]:
                    break
        unfinished_indices = [index for index in range(len(head_sets)) if index not in completions]
        for indices in batched(unfinished_indices, _MAX_DECODE_ROWS, strict=False):
            decode_batch = VariantBatch(batch.prefix_cache, replacement=batch.replacement)
            for layer, (key, value) in batch.suffix_cache.items():
                rows = [tree.row_indices[layer][index] for index in indices]
                decode_batch.suffix_cache[layer] = (
                    key[rows, :, : len(suffix_ids) - 1],
                    value[rows, :, : len(suffix_ids) - 1],
                )
            decoded = self._decode_variants(
                request, suffix_ids[-1:], [head_sets[index] for index in indices], decode_batch
            )
            completions.update(zip(indices, decoded, strict=True))
        return [completions[index] for index in range(len(head_sets))]

    def _decode_variants(
        self,
        request: Request,
        suffix_ids: TokenIds,
        head_sets: Sequence[Heads],
        batch: VariantBatch,
        source_ids: TokenIds | None = None,
    ) -> list[Completion]:
        """Run the uncached prompt tokens `suffix_ids` and decode one token at a time, with one row per variant."""
        batch.gates = build_gates(head_sets, self.layer_count, self.heads_per_layer, self._runner.device)
        generated_ids: list[list[int]] = [[] for _ in head_sets]
        completions: dict[int, Completion] = {}
        running_indices = list(range(len(head_sets)))
        token_rows = [suffix_ids] * len(head_sets)
        while running_indices:
            if source_ids:
                continuations = [tuple(generated_ids[index]) for index in running_indices]
                batch.replacement = self._compute_source_activations(source_ids, continuations)
            next_token_logits = self._runner.run_forward(token_rows, batch)[:, 0]
            for index, logits in zip(running_indices, next_token_logits, strict=True):
                generated_ids[index].append(sample_token(request, generated_ids[index], logits))
                if completion := request.build_completion_if_done(generated_ids[index], self._engine.decode):
                    completions[index] = completion
            unfinished_rows = [row for row, index in enumerate(running_indices) if index not in completions]
            if len(unfinished_rows) < len(running_indices):
                batch.select_rows(unfinished_rows)
            running_indices = [running_indices[row] for row in unfinished_rows]
            token_rows = [(generated_ids[index][-1],) for index in running_indices]
        return [completions[index] for index in range(len(head_sets))]

    def _compute_source_activations(self, source_ids: TokenIds, continuations: list[TokenIds]) -> Tensor:
        """Return every attention head's output at the last token of `source_ids` followed by each of `continuations`.

        The shape is [layers, continuations, 1, heads, head size].
        """
        unique_continuations = list(dict.fromkeys(continuations))
        layer_outputs: list[Tensor] = []
        batch = VariantBatch(
            self._runner.prefill(source_ids[:-1]),
            hook=lambda layer, weights, output: layer_outputs.append(output[:, -1:]),
        )
        self._runner.run_forward([(source_ids[-1], *continuation) for continuation in unique_continuations], batch)
        row_indices = [unique_continuations.index(continuation) for continuation in continuations]
        return torch.stack(layer_outputs)[:, row_indices]

    def estimate_contrast_drops(
        self, ids: TokenIds, token_pair: TokenPair, start: int, replacement: Tensor | None = None
    ) -> Tensor:
        """Estimate how much replacing each head's output lowers the logit difference between the tokens `token_pair`.

        Returns:
            First-order estimates from one backward pass (attribution patching), as [layers, heads].
        """
        target_id, contrast_id = token_pair
        prefix_cache = self._runner.prefill(ids[:start])
        with torch.enable_grad():
            gates = torch.ones(
                self.layer_count, 1, self.heads_per_layer, device=self._runner.device, requires_grad=True
            )
            batch = VariantBatch(prefix_cache, dict(enumerate(gates)), replacement)
            logits = self._runner.run_forward([ids[start:]], batch)[0, 0]
            (gradient,) = torch.autograd.grad(logits[target_id] - logits[contrast_id], gates)
        return gradient[:, 0]

    def compute_head_outputs(self, ids: TokenIds, start: int) -> Tensor:
        """Return the unablated head outputs from position `start` on, as [layers, tokens, heads, head size]."""
        chunks_by_layer: list[list[Tensor]] = [[] for _ in range(self.layer_count)]
        self._run_with_hook(ids, start, lambda layer, weights, output: chunks_by_layer[layer].append(output[0]))
        return torch.stack([torch.cat(chunks) for chunks in chunks_by_layer])

    def compute_attention_weights(self, ids: TokenIds, start: int) -> Tensor:
        """Return the attention weights of `ids[start:]` as [layers, heads, tokens, keys].

        `ids[start:]` must fit in one prefill chunk.
        """
        layer_weights: list[Tensor] = []
        self._run_with_hook(ids, start, lambda layer, weights, output: layer_weights.append(weights[0].float()))
        return torch.stack(layer_weights)

    @torch.no_grad()
    def _run_with_hook(self, ids: TokenIds, start: int, hook: AttentionHook) -> None:
        self._runner.run_forward([ids[start:]], VariantBatch(self._runner.prefill(ids[:start]), hook=hook))

    def _split_into_batches(self, variant_indices: list[int], tokens_per_variant: int) -> list[list[int]]:
        """Split `variant_indices` (one per ablation) into even batches, whose size grows with `max_batch_tokens`."""
        if not variant_indices:
            return []
        token_budget = 2 * self._engine.config.max_batch_tokens
        sharing_size = min(_MIN_SHARING_ROWS, token_budget, _MIN_SHARING_ROWS * token_budget // tokens_per_variant)
        max_batch_size = max(1, sharing_size, token_budget // tokens_per_variant)
        batch_count = ceil(len(variant_indices) / max_batch_size)
        boundaries = [len(variant_indices) * index // batch_count for index in range(batch_count + 1)]
        return [variant_indices[start:end] for start, end in pairwise(boundaries)]
