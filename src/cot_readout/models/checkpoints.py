"""Resolves a model name to a checkpoint on the Hugging Face Hub or on disk, and loads its tokenizer."""

import json
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from safetensors import SafetensorError
from transformers import AutoTokenizer, PreTrainedTokenizerBase

from cot_readout.errors import ReadoutError, get_first_line
from cot_readout.models.fingerprints import (
    Fingerprint,
    compute_directory_fingerprint,
    has_tokenizer,
    uses_parent_tokenizer,
)
from cot_readout.models.hub import download_hub_file, has_hub_file

_MODEL_CONFIG = "config.json"
_ADAPTER_CONFIG = "adapter_config.json"
_MIN_VOCABULARY_SIZE = 20


@dataclass(frozen=True)
class Checkpoint:
    """A saved model, or a saved PEFT adapter with its base model.

    Attributes:
        location: The Hub id or the absolute directory.
        commit: The Hub commit, or None for a local directory.
        fingerprint: The fingerprint of this checkpoint's files, excluding those of `base`.
        trust_remote_code: Whether loading may run code from the checkpoint.
        base: The base model if this checkpoint is an adapter, and None otherwise.
    """

    location: str
    commit: str | None
    fingerprint: Fingerprint
    trust_remote_code: bool
    base: Checkpoint | None = None

    @property
    def load_options(self) -> dict[str, Any]:
        """The keyword arguments for `from_pretrained`."""
        return {"revision": self.commit, "trust_remote_code": self.trust_remote_code}

    @property
    def identity(self) -> dict[str, str]:
        """The content hashes or Hub commit that identify this checkpoint in a stored run (`ModelSpec.identity`).

        An adapter's values have the form "ADAPTER on BASE".
        """
        base_identity = self.base.identity if self.base else {}
        identity = {}
        for key, value in self.fingerprint._asdict().items():
            parts = [part for part in (value, base_identity.get(key)) if part]
            if parts:
                identity[key] = " on ".join(parts)
        return identity

    @property
    def full_model(self) -> Checkpoint:
        """The checkpoint with the model's configuration and full weights: `base` for an adapter, else this one."""
        return self.base or self

    def load_tokenizer(self) -> PreTrainedTokenizerBase:
        """Load the checkpoint's tokenizer. If it has none, use that of its base model or Trainer output directory."""
        directory = Path(self.location)
        if self.commit is None and not has_tokenizer(directory):
            if self.base:
                return self.base.load_tokenizer()
            if uses_parent_tokenizer(directory):
                return load_tokenizer(str(directory.parent), **self.load_options)
        if self.commit and self.base and not has_hub_file(self.location, "tokenizer_config.json", self.commit):
            return self.base.load_tokenizer()
        return load_tokenizer(self.location, **self.load_options)

    def require_unchanged(self) -> None:
        """Raise `ReadoutError` if the local files of this checkpoint or its base changed since they were hashed."""
        if self.base:
            self.base.require_unchanged()
        if self.commit is None and self.fingerprint != compute_directory_fingerprint(Path(self.location)):
            raise ReadoutError(
                f"The checkpoint {self.location} changed while it was loading. Rerun the command once it is saved."
            )


def find_checkpoint(name: str, revision: str | None, trust_remote_code: bool) -> Checkpoint:
    """Return the checkpoint in the directory `name` if that path exists, and otherwise the one with that Hub id.

    Raises:
        ReadoutError: The checkpoint or an adapter's base model can't be found, or a local path has a `revision`.
    """
    directory = Path(name).expanduser()
    if not directory.exists():
        is_adapter = not has_hub_file(name, _MODEL_CONFIG, revision) and has_hub_file(name, _ADAPTER_CONFIG, revision)
        config_directory = download_hub_file(name, _ADAPTER_CONFIG if is_adapter else _MODEL_CONFIG, revision).parent
        commit = config_directory.name
        checkpoint = Checkpoint(name, commit, Fingerprint(f"commit {commit}"), trust_remote_code)
    elif revision is not None:
        raise ReadoutError(f"{name} is a local path, which has no revisions. Omit `--revision`.")
    elif is_checkpoint(directory):
        is_adapter = (directory / _ADAPTER_CONFIG).is_file()
        config_directory = directory.resolve()
        with translate_load_errors(name):
            fingerprint = compute_directory_fingerprint(config_directory)
        checkpoint = Checkpoint(str(config_directory), None, fingerprint, trust_remote_code)
    else:
        raise ReadoutError(f"{name} contains no config.json. Pass a directory written by `save_pretrained`.")
    if not is_adapter:
        return checkpoint

    with translate_load_errors(name):
        adapter_config = json.loads((config_directory / _ADAPTER_CONFIG).read_text(encoding="utf-8"))
    base_name = adapter_config.get("base_model_name_or_path")
    if not base_name or Path(base_name).resolve() == directory.resolve():
        raise ReadoutError(
            f"The adapter {name} names no base model. Set `base_model_name_or_path` in its {_ADAPTER_CONFIG}."
        )
    return replace(checkpoint, base=find_checkpoint(base_name, adapter_config.get("revision"), trust_remote_code))


def is_checkpoint(directory: Path) -> bool:
    """Return whether `directory` contains the configuration of a model or of an adapter."""
    return (directory / _MODEL_CONFIG).is_file() or (directory / _ADAPTER_CONFIG).is_file()


@contextmanager
def translate_load_errors(name: str) -> Iterator[None]:
    """Convert the errors that loading the checkpoint `name` can raise into a one-line `ReadoutError`."""
    try:
        yield
    except (OSError, ValueError, ImportError, RuntimeError, SafetensorError) as error:
        if "trust_remote_code" in str(error):
            raise ReadoutError(
                f"{name} needs to run custom code. If you have read and trust the code, pass `--trust-remote-code`."
            ) from None
        raise ReadoutError(f"Can't load {name}: {get_first_line(error)}") from None


def load_tokenizer(name: str, **load_options: Any) -> PreTrainedTokenizerBase:
    """Load the tokenizer of the Hub id or directory `name`, passing `load_options` to `from_pretrained`.

    Raises:
        ReadoutError: The tokenizer's files are missing or invalid.
    """
    # Without their files, some tokenizer classes raise ValueError, and others load with an almost empty vocabulary.
    missing_error = ReadoutError(f"{name} has no readable tokenizer. Save the tokenizer into the same directory.")
    with translate_load_errors(name):
        try:
            tokenizer: PreTrainedTokenizerBase = AutoTokenizer.from_pretrained(name, **load_options)
        except ValueError as error:
            if "backend tokenizer" in str(error):
                raise missing_error from None
            raise
    if not tokenizer.encode("12 apples", add_special_tokens=False) or len(tokenizer) < _MIN_VOCABULARY_SIZE:
        raise missing_error
    return tokenizer
