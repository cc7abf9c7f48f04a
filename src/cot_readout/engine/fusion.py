"""Fuses the element-wise operations of decoder layers with `torch.compile`, which caches its results on disk."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from typing import Any

import torch
from torch import nn
from transformers import PreTrainedModel

from cot_readout.errors import get_first_line, log_warning


class LayerFusion:
    """Compiled versions of a model's decoder layers. Layers of one class share their compiled code.

    Attributes:
        is_enabled: Whether `patch_layers` has an effect.
        has_failed: Whether a compilation failed or gave wrong results, so that fusion must stay disabled.
    """

    def __init__(self, model: PreTrainedModel) -> None:
        self.is_enabled = False
        self.has_failed = False
        # The last layer is excluded because the CPU's runner hooks its MLP, and so is a layer with its own `forward`.
        all_layers: Sequence[nn.Module] = list(getattr(model.get_decoder(), "layers", []))[:-1]
        self._layers = [layer for layer in all_layers if "forward" not in vars(layer)]
        self._compiled_forwards: dict[type[nn.Module], Callable[..., Any]] = {}

    @contextmanager
    def patch_layers(self) -> Iterator[None]:
        """Make the layers run their compiled code within the block."""
        layers = self._layers if self.is_enabled else []
        for layer in layers:
            vars(layer)["forward"] = partial(self._run_layer, layer)
        try:
            yield
        finally:
            for layer in layers:
                del vars(layer)["forward"]

    def disable(self, reason: str) -> None:
        """Run the unfused layers from now on, and tell the user why."""
        self.is_enabled = False
        self.has_failed = True
        log_warning(f"Continuing without fused layers, which is slower: {reason}.")

    def _run_layer(self, layer: nn.Module, *args: Any, **kwargs: Any) -> Any:
        from torch._dynamo.exc import FailOnRecompileLimitHit, TorchDynamoException

        layer_class = type(layer)
        if self.is_enabled:
            if layer_class not in self._compiled_forwards:
                # All models share one wrapper of `forward`, so their compilations must not count towards one limit.
                self._compiled_forwards[layer_class] = torch.compile(  # type: ignore[call-overload]
                    layer_class.forward, dynamic=True, fullgraph=True, isolate_recompiles=True
                )
            try:
                return self._compiled_forwards[layer_class](layer, *args, **kwargs)
            except (TorchDynamoException, FailOnRecompileLimitHit, OSError) as error:
                # With `fullgraph`, a compilation fails before any part of the layer has run.
                self.disable(f"torch.compile failed ({get_first_line(error)})")
        return layer_class.forward(layer, *args, **kwargs)
