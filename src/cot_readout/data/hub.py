"""Loads datasets by name from the Hugging Face hub."""

import re
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple, TypeGuard

from cot_readout.data.formats import Row
from cot_readout.errors import ReadoutError


class _HubSplit(NamedTuple):
    repository: str
    configuration: str | None
    split: str


_SPLITS_BY_NAME = {
    "gsm8k": _HubSplit("openai/gsm8k", "main", "test"),
    "gsm8k:train": _HubSplit("openai/gsm8k", "main", "train"),
    "gsm-symbolic": _HubSplit("apple/GSM-Symbolic", "main", "test"),
    "gsm-symbolic:p1": _HubSplit("apple/GSM-Symbolic", "p1", "test"),
    "gsm-symbolic:p2": _HubSplit("apple/GSM-Symbolic", "p2", "test"),
    # The hub's copy of SVAMP divides the 1,000 test problems between two splits.
    "svamp": _HubSplit("ChilleD/SVAMP", None, "train+test"),
    "math500": _HubSplit("HuggingFaceH4/MATH-500", None, "test"),
    "aime24": _HubSplit("HuggingFaceH4/aime_2024", None, "train"),
    "aime25": _HubSplit("math-ai/aime25", None, "test"),
    "aqua": _HubSplit("deepmind/aqua_rat", "raw", "test"),
    "mmlu": _HubSplit("cais/mmlu", "all", "test"),
    "mmlu-pro": _HubSplit("TIGER-Lab/MMLU-Pro", None, "test"),
    "gpqa": _HubSplit("Idavidrein/gpqa", "gpqa_diamond", "train"),
}
# The hub repositories of datasets whose `--data` name includes a subset after a colon, as in "mgsm:de".
_REPOSITORIES_BY_FAMILY = {"bbh": "SaylorTwift/bbh", "mgsm": "juletxara/mgsm"}
# Matches a Hugging Face dataset name of the form OWNER/NAME[:CONFIG]:SPLIT, as in "openai/gsm8k:main:test".
_QUALIFIED_NAME = re.compile(r"(\w[\w.-]*/[\w.-]+)(?::([^:]+))?:([^:]+)")
HUB_DATASET_NAMES = (*_SPLITS_BY_NAME, "bbh:TASK", "mgsm:LANG", "OWNER/NAME[:CONFIG]:SPLIT")


def is_hub_name(name: object) -> TypeGuard[str]:
    """Return whether `name` identifies a Hugging Face dataset, as "gsm8k" and "openai/gsm8k:main:test" do."""
    return isinstance(name, str) and _resolve_split(name) is not None


def load_hub_rows(name: str) -> Iterator[Row]:
    """Download a Hugging Face dataset, and return its rows. `name` must satisfy `is_hub_name`.

    Raises:
        ReadoutError: The dataset does not exist, or the hub is unreachable.
    """
    import datasets  # Importing `datasets` takes a second, so only hub downloads do it.

    source = _resolve_split(name)
    assert source
    try:
        records = datasets.load_dataset(source.repository, source.configuration, split=source.split)
    except (OSError, ValueError, RuntimeError) as error:
        raise ReadoutError(
            f"Can't load {name} from the hub ({source.repository}). Check the name and the network, give `--data` a "
            "local copy of the dataset, or omit `--data` to use the built-in problems.\n"
            f"The `datasets` library reported: {error}"
        ) from None
    return (Row(f"{name}, row {row_index}", fields) for row_index, fields in enumerate(records))


def _resolve_split(name: str) -> _HubSplit | None:
    family, _, configuration = name.partition(":")
    if family in _REPOSITORIES_BY_FAMILY and configuration:
        return _HubSplit(_REPOSITORIES_BY_FAMILY[family], configuration, "test")
    match = _QUALIFIED_NAME.fullmatch(name)
    if match and not Path(name).exists():
        return _HubSplit(match[1], match[2], match[3])
    return _SPLITS_BY_NAME.get(name)
