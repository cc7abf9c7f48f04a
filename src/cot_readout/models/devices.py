"""Device and dtype selection, and memory queries."""

import re

import psutil
import torch

from cot_readout.errors import ReadoutError

MIXED_PRECISION = "mixed"  # The `--dtype` value that runs a float32 model with bfloat16 matrix multiplications.
_DTYPES = {
    **dict.fromkeys(("float32", "fp32", MIXED_PRECISION), torch.float32),
    **dict.fromkeys(("bfloat16", "bf16"), torch.bfloat16),
    **dict.fromkeys(("float16", "fp16"), torch.float16),
}


def choose_device(name: str | None) -> torch.device:
    """Return the device for the `--device` value `name`. None and "auto" prefer CUDA, then MPS, then the CPU.

    Raises:
        ReadoutError: This machine has no such device.
    """
    available_names = [f"cuda:{index}" for index in _find_supported_gpus()]
    if torch.backends.mps.is_available():
        available_names.append("mps")
    available_names.append("cpu")
    if name is None or name == "auto":
        return torch.device(available_names[0])
    full_name = available_names[0] if name == "cuda" and available_names[0].startswith(name) else name
    if full_name not in available_names:
        raise ReadoutError(
            f"This machine has no device {name!r} that torch {torch.__version__} can run on. "
            f"Choose `--device` from: {', '.join(available_names)}."
        )
    return torch.device(full_name)


def _find_supported_gpus() -> list[int]:
    """Return the indices of the CUDA devices for which the installed torch has kernels."""
    if not torch.cuda.is_available():
        return []
    architectures = torch.cuda.get_arch_list()
    return [
        index
        for index in range(torch.cuda.device_count())
        if torch.version.hip or has_kernels(torch.cuda.get_device_capability(index), architectures)
    ]


def has_kernels(capability: tuple[int, int], architectures: list[str]) -> bool:
    """Return whether a GPU of compute `capability` runs code built for any of `architectures`, such as "sm_86".

    Machine code ("sm") runs on later minor versions of its major version, and PTX ("compute") on all later versions.
    """
    for architecture in architectures:
        if match := re.fullmatch(r"(sm|compute)_(\d+)(\d)[a-z]?", architecture):
            version = int(match[2]), int(match[3])
            if version <= capability and (match[1] == "compute" or version[0] == capability[0]):
                return True
    return False


def get_usable_devices(name: str | None) -> list[torch.device]:
    """Return the devices that a model may be split across, preferred first: all GPUs, unless `name` selects one."""
    device = choose_device(name)
    if device.type == "cuda" and name in (None, "auto", "cuda"):
        return [torch.device("cuda", index) for index in _find_supported_gpus()]
    return [device]


def choose_dtype(name: str | None, device: torch.device) -> torch.dtype:
    """Return the weight dtype for the `--dtype` value `name`.

    The default is bfloat16 on GPUs with native support, and float32 elsewhere. float16 is never a default, because
    some models overflow in it.

    Raises:
        ReadoutError: `name` is not a supported dtype.
    """
    if name is None or name == "auto":
        has_native_bfloat16 = device.type == "cuda" and torch.cuda.get_device_capability(device)[0] >= 8
        return torch.bfloat16 if has_native_bfloat16 else torch.float32
    if name not in _DTYPES:
        raise ReadoutError(f"There is no dtype {name!r}. Choose `--dtype` from: float32, mixed, bfloat16, float16.")
    return _DTYPES[name]


def is_out_of_memory(error: RuntimeError) -> bool:
    """Return whether `error` is an allocation failure. Only CUDA raises a dedicated class, so check the message too."""
    return isinstance(error, torch.OutOfMemoryError) or bool(re.search("out of memory|allocate memory", str(error)))


def get_free_memory(device: torch.device) -> int:
    """Return the number of bytes that this process can still allocate on `device`."""
    if device.type == "cuda":
        cached_bytes = torch.cuda.memory_reserved(device) - torch.cuda.memory_allocated(device)
        return torch.cuda.mem_get_info(device)[0] + cached_bytes
    if device.type == "mps":
        return torch.mps.recommended_max_memory() - torch.mps.current_allocated_memory()
    return int(psutil.virtual_memory().available)
