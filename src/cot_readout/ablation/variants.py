"""Plans a batch in which each variant runs the model with a different set of attention heads ablated.

Two variants compute the same hidden states up to the first layer in which their sets differ, so up to that layer they
share one row of the batch. In particular, a variant shares the unablated row below its first ablated layer.
"""

from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from functools import partial
from math import inf
from typing import Any

import torch
from torch import Tensor, nn

from cot_readout.models.attention import Heads


def sort_variants(head_sets: Sequence[Heads]) -> list[int]:
    """Return the indices of `head_sets` in an order in which neighbours share the most layers."""
    return sorted(range(len(head_sets)), key=lambda index: [*sorted(head_sets[index]), (inf, 0)])


def build_gates(
    head_sets: Sequence[Heads], layer_count: int, heads_per_layer: int, device: torch.device
) -> dict[int, Tensor]:
    """Return a [head sets, heads] mask for each layer that has an ablated head: 0 ablates a head, and 1 keeps it."""
    gates = torch.ones(layer_count, len(head_sets), heads_per_layer)
    for variant_index, heads in enumerate(head_sets):
        for layer, head in heads:
            gates[layer, variant_index, head] = 0
    return {layer: gate.to(device) for layer, gate in enumerate(gates) if not gate.all()}


class VariantTree:
    """The batch rows of each decoder layer, for a set of variants.

    Attributes:
        row_indices: For each layer, the row of each variant.
        gates: For each layer that has an ablated head, the mask [rows, heads] of its rows.
    """

    def __init__(
        self, head_sets: Sequence[Heads], layer_count: int, heads_per_layer: int, device: torch.device
    ) -> None:
        self.row_indices: list[list[int]] = []
        self.gates: dict[int, Tensor] = {}
        self._parent_rows: dict[int, list[int]] = {}  # For each layer that forks rows, the input row of each row.
        variant_gates = build_gates(head_sets, layer_count, heads_per_layer, device)
        rows = [0] * len(head_sets)
        for layer in range(layer_count):
            if layer in variant_gates:
                layer_heads = (frozenset(head for index, head in heads if index == layer) for heads in head_sets)
                keys = list(zip(rows, layer_heads, strict=True))
                variant_by_key = {key: variant_index for variant_index, key in enumerate(keys)}
                row_by_key = {key: row for row, key in enumerate(variant_by_key)}
                self._parent_rows[layer] = [parent_row for parent_row, _ in row_by_key]
                self.gates[layer] = variant_gates[layer][list(variant_by_key.values())]
                rows = [row_by_key[key] for key in keys]
            self.row_indices.append(rows)

    @contextmanager
    def fork_rows(self, decoder_layers: nn.ModuleList) -> Iterator[None]:
        """Install hooks that expand a batch of one row to each layer's rows.

        Position embeddings broadcast over the batch dimension, so only the hidden states are copied.
        """
        with ExitStack() as hooks:
            for layer, parent_rows in self._parent_rows.items():
                hooks.enter_context(decoder_layers[layer].register_forward_pre_hook(partial(_select_rows, parent_rows)))
            yield


def _select_rows(rows: list[int], module: nn.Module, arguments: tuple[Any, ...]) -> tuple[Any, ...]:
    hidden_states, *other_arguments = arguments
    return (hidden_states[rows], *other_arguments)
