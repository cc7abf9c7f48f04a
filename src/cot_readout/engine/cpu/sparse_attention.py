"""Sparse attention for query tokens that share few keys, as in decoding. It reads the KV cache without copying it."""

import warnings

import numpy as np
import torch
from torch import Tensor

from cot_readout.engine.attention_scores import ScoreParameters, apply_softcap
from cot_readout.engine.chunk import Chunk


class SparseAttention:
    """Attention that computes only the scores of unmasked query-key pairs, as a sparse (CSR) matrix.

    The matrix has a row for each (token, query head) and a column for each (KV head, KV cache slot).
    """

    def __init__(
        self, chunks: list[Chunk], sliding_window: int | None, head_count: int, kv_head_count: int, cache_capacity: int
    ) -> None:
        visible_slots = []
        for chunk in chunks:
            for end in range(chunk.start_position + 1, len(chunk.slot_indices) + 1):
                start = max(0, end - sliding_window) if sliding_window else 0
                visible_slots.append(np.sort(chunk.slot_indices[start:end]))
        head_offsets = np.arange(head_count)[:, None] // (head_count // kv_head_count) * cache_capacity
        self._row_lengths = torch.tensor([len(slots) for slots in visible_slots]).repeat_interleave(head_count)
        self._row_offsets = torch.nn.functional.pad(self._row_lengths.cumsum(0), (1, 0))
        self._columns = torch.from_numpy(np.concatenate([(head_offsets + slots).ravel() for slots in visible_slots]))
        shape = (len(visible_slots) * head_count, kv_head_count * cache_capacity)
        # Silence torch's warning that sparse tensors are in beta: the engine's logits are verified at model load.
        with warnings.catch_warnings(action="ignore"):
            self._pattern = torch.sparse_csr_tensor(
                self._row_offsets, self._columns, torch.zeros(len(self._columns)), shape, check_invariants=False
            )

    def compute_output(self, query: Tensor, keys: Tensor, values: Tensor, parameters: ScoreParameters) -> list[Tensor]:
        """Attend from `query` [rows, heads, dim] to the cached `keys` and `values` [kv_heads, capacity, dim].

        Returns:
            The output [rows, heads, dim] and the log-sum-exp of its scores [rows, heads].
        """
        shape = query.shape[:2]
        row_starts = self._row_offsets[:-1]
        products = torch.sparse.sampled_addmm(
            self._pattern, query.flatten(0, 1), keys.flatten(0, 1).T, alpha=parameters.scale
        )
        # The softmax uses NumPy, which is faster than torch at the maximum and sum of rows of unequal length.
        scores = apply_softcap(products.values(), parameters.softcap).numpy()
        max_scores = np.maximum.reduceat(scores, row_starts.numpy())
        weights = torch.from_numpy(scores - max_scores.repeat(self._row_lengths.numpy())).exp_()
        weight_sums = np.add.reduceat(weights.numpy(), row_starts.numpy())
        log_sum_exp = torch.from_numpy(np.log(weight_sums) + max_scores).view(shape)
        if parameters.sinks is not None:
            log_sum_exp = log_sum_exp.logaddexp(parameters.sinks)
        weighted_values = torch.nn.functional.embedding_bag(
            self._columns, values.flatten(0, 1), row_starts, mode="sum", per_sample_weights=weights
        )
        normalizers = (torch.from_numpy(max_scores).view(shape) - log_sum_exp).exp()
        return [weighted_values.view(*shape, -1) * normalizers[..., None], log_sum_exp]
