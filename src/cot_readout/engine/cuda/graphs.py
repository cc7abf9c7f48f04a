"""CUDA graphs, which replay all the kernels of a forward pass with one call from the host."""

import warnings
from collections.abc import Callable

import torch


class GraphCapturer:
    """Captures functions as CUDA graphs that share one memory pool. A graph's output is valid until the next replay."""

    def __init__(self, device: torch.device) -> None:
        # Graphs reuse each other's memory only if they were captured on the same stream.
        self._stream = torch.cuda.Stream(device) if device.type == "cuda" else None
        self._pool = torch.cuda.graph_pool_handle() if device.type == "cuda" else None
        self._has_captured = False

    def capture_function[Output](self, function: Callable[[], Output]) -> Callable[[], Output] | None:
        """Return a faster equivalent of `function`, which must read its inputs from tensors at fixed addresses.

        Return None if the first function synchronizes with the device, as some mixtures of experts do.
        """
        if self._stream is None:
            return function
        function()  # Compiles kernels and allocates the KV cache, neither of which may happen during a capture.
        if not self._has_captured and _synchronizes_with_device(function):
            return None
        graph = torch.cuda.CUDAGraph()
        with torch.cuda.graph(graph, self._pool, self._stream, capture_error_mode="thread_local"):
            output = function()
        self._has_captured = True

        def replay_graph() -> Output:
            graph.replay()
            return output

        return replay_graph


def _synchronizes_with_device(function: Callable[[], object]) -> bool:
    """Return whether `function` synchronizes with the device, which would make its capture fail."""
    previous_mode = torch.cuda.get_sync_debug_mode()
    with warnings.catch_warnings(action="ignore"):  # torch warns that this mode is a prototype.
        torch.cuda.set_sync_debug_mode("error")
        try:
            function()
        except RuntimeError as error:
            if "synchronizing CUDA operation" not in str(error):
                raise
            return True
        finally:
            torch.cuda.set_sync_debug_mode(previous_mode)
    return False
