"""Content hashes of models: an overwritten checkpoint gets a new fingerprint, and a copy keeps its fingerprint."""

import hashlib
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import NamedTuple

import torch
from safetensors import safe_open
from torch import Tensor

from cot_readout.hashing import compute_digest

_TOKENIZER_FILE_PATTERNS = (
    "tokenizer*",
    "chat_template*",
    "special_tokens_map.json",
    "added_tokens.json",
    "vocab.*",
    "merges.txt",
)
_MODEL_FILE_PATTERNS = (
    "pytorch_model*.bin",
    "config.json",
    "generation_config.json",
    "adapter_config.json",
    "adapter_model.bin",
    "*.py",
)


class Fingerprint(NamedTuple):
    """The content hashes that identify a model. Stored runs record them under these field names.

    Attributes:
        weights: A hash of the tensor values, which is the same on disk and in memory, or else a Hub commit.
        setup: A hash that also covers tensor names, the configuration, the tokenizer and hooks. None for a Hub commit.
    """

    weights: str
    setup: str | None = None


def compute_fingerprint(named_tensors: Iterable[tuple[str, Tensor]], metadata: object) -> Fingerprint:
    """Return the content hashes of a model's tensors and of its JSON-serializable `metadata`."""
    named_hashes = sorted((name, _hash_tensor(tensor)) for name, tensor in named_tensors)
    # Duplicate hashes are dropped, because a file stores tied weights once and a state dict lists them twice.
    unique_hashes = sorted({tensor_hash for _, tensor_hash in named_hashes})
    return Fingerprint(
        weights=f"sha256 {compute_digest(unique_hashes or metadata)}", setup=compute_digest([named_hashes, metadata])
    )


def compute_directory_fingerprint(directory: Path) -> Fingerprint:
    """Return content hashes of the weights, configuration, code and tokenizer of the checkpoint in `directory`."""
    tokenizer_directory = directory.parent if uses_parent_tokenizer(directory) else directory
    paths = _find_files(directory, _MODEL_FILE_PATTERNS) | _find_files(tokenizer_directory, _TOKENIZER_FILE_PATTERNS)
    file_hashes = [(path.name, _hash_file(path)) for path in sorted(paths)]
    return compute_fingerprint(_read_tensors(directory), file_hashes)


def has_tokenizer(directory: Path) -> bool:
    """Return whether `directory` contains tokenizer files."""
    return any(directory.glob("tokenizer*")) or any(directory.glob("vocab.*"))


def uses_parent_tokenizer(directory: Path) -> bool:
    """Return whether `directory` is a Trainer checkpoint whose tokenizer is saved only in the parent directory."""
    return (
        directory.name.startswith("checkpoint-")
        and not has_tokenizer(directory)
        and any(directory.parent.glob("tokenizer*"))
    )


def _find_files(directory: Path, patterns: Iterable[str]) -> set[Path]:
    return {path for pattern in patterns for path in directory.glob(pattern) if path.is_file()}


def _read_tensors(directory: Path) -> Iterator[tuple[str, Tensor]]:
    for path in directory.glob("*.safetensors"):
        with safe_open(path, "pt") as file:
            for name in file.keys():  # noqa: SIM118
                yield name, file.get_tensor(name)


def _hash_file(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def _hash_tensor(tensor: Tensor) -> str:
    """Hash the values of `tensor`. Floats are hashed as bfloat16 if that is lossless, so upcasting keeps the hash."""
    tensor = tensor.detach().cpu()
    if tensor.dtype in (torch.float32, torch.float16):
        downcast = tensor.bfloat16()
        is_lossless = torch.equal(downcast.to(tensor.dtype), tensor)
        tensor = downcast if is_lossless else tensor.float()
    return hashlib.sha256(tensor.contiguous().flatten().view(torch.uint8).numpy().data).hexdigest()
