"""Copies between the host and a device that don't wait for the kernels that are queued on a CUDA device."""

from collections.abc import Callable

import numpy as np
import torch
from numpy.typing import ArrayLike, DTypeLike
from torch import Tensor


def copy_to_device(values: ArrayLike, device: torch.device, dtype: DTypeLike = np.int64) -> Tensor:
    """Return `values` as a tensor on `device`."""
    tensor = torch.from_numpy(np.ascontiguousarray(values, dtype))
    # CUDA copies asynchronously only from page-locked memory.
    return tensor.pin_memory().to(device, non_blocking=True) if device.type == "cuda" else tensor.to(device)


def start_copy_to_host(*tensors: Tensor) -> Callable[[], list[Tensor]]:
    """Queue copies of `tensors`, which are on one device, and return a function that waits for the copies."""
    device = tensors[0].device
    copies = [tensor.to("cpu", non_blocking=device.type == "cuda") for tensor in tensors]
    event = torch.cuda.current_stream(device).record_event() if device.type == "cuda" else None

    def wait_for_copies() -> list[Tensor]:
        if event:
            event.synchronize()
        return copies

    return wait_for_copies
