"""The options of `readout heads`, and the parsers of `--heads` and `--top-k`, which need the model's head count."""

import re
from collections.abc import Sequence
from typing import Annotated, Literal

from pydantic import PositiveInt, SkipValidation

from cot_readout.config import ModelConfig
from cot_readout.errors import ReadoutError
from cot_readout.models.attention import Heads
from cot_readout.options import Option, Role

DEFAULT_RANK_ITEM_COUNT = 10
_DEFAULT_SET_SIZES = (1, 2, 5, 10, 20)
# Matches a layer index and a head index: "23.14", "L23H14" or "L23.H14".
_HEAD_PATTERN = re.compile(r"\s*L?(?P<layer>\d{1,9})(?:\.H?|H)(?P<head>\d{1,9})\s*", re.IGNORECASE)


class HeadsConfig(ModelConfig):
    """The options of `readout heads`."""

    edit: Annotated[Literal["replace", "distractor"], Option("The copy to explain: `replace` or `distractor`.")] = (
        "replace"
    )
    rank_by: Annotated[
        Literal["patching", "ablation", "attention"],
        Option(
            "Rank by `patching` from the clean prompt, `ablation`, or the paper's `attention` mass.", always_shown=True
        ),
    ] = "patching"
    scope: Annotated[
        Literal["readout", "all"], Option("Ablate at the `readout` positions, or at `all`.", always_shown=True)
    ] = "readout"
    ablate: Annotated[
        Literal["zero", "mean"],
        Option("A head that is off gives `zero`, or its `mean`.", Role.SELECTION, always_shown=True),
    ] = "mean"
    rank_items: Annotated[
        PositiveInt | None,
        Option("How many of the items rank heads.", Role.SELECTION, default_description=str(DEFAULT_RANK_ITEM_COUNT)),
    ] = None
    screen: Annotated[
        Literal["exact", "gradient"],
        Option("`gradient` estimates all heads and measures only the leaders.", Role.SELECTION, always_shown=True),
    ] = "gradient"
    top_k: Annotated[
        SkipValidation[str | int | Sequence[int] | None],
        Option(
            "The sizes of the sets to test.", Role.SELECTION, default_description=",".join(map(str, _DEFAULT_SET_SIZES))
        ),
    ] = None
    heads: Annotated[
        SkipValidation[str | Sequence[Sequence[int]] | None],
        Option("Test this one set, such as L26H0,L24H9, with no sweep.", Role.SELECTION),
    ] = None


def parse_heads(heads: str | Sequence[Sequence[int]], layer_count: int, heads_per_layer: int) -> Heads:
    """Return the distinct heads that the `--heads` option names, in the order given.

    Raises:
        ReadoutError: `heads` is empty or malformed, or names a head that the model doesn't have.
    """
    names = heads.split(",") if isinstance(heads, str) else [".".join(map(str, head)) for head in heads]
    parsed_heads = []
    for name in names or [""]:
        match = _HEAD_PATTERN.fullmatch(name)
        if not match:
            raise ReadoutError(f"{name!r} is not a head. Write LAYER.HEAD, as in `--heads 23.14,24.9`.")
        layer = int(match["layer"])
        head = int(match["head"])
        if layer >= layer_count or head >= heads_per_layer:
            raise ReadoutError(
                f"`--heads` is out of range. There is no head {name.strip()}: the model has layers 0 to "
                f"{layer_count - 1}, with heads 0 to {heads_per_layer - 1} in each."
            )
        parsed_heads.append((layer, head))
    return tuple(dict.fromkeys(parsed_heads))


def parse_set_sizes(top_k: str | int | Sequence[int] | None, total_head_count: int) -> list[int]:
    """Return the distinct head set sizes that `--top-k` lists, in ascending order: "5,1,2" gives [1, 2, 5].

    Raises:
        ReadoutError: `top_k` is empty, or holds anything but integers from 1 to `total_head_count`.
    """
    if top_k is None:
        return [size for size in _DEFAULT_SET_SIZES if size <= total_head_count]
    texts = str(top_k).split(",") if isinstance(top_k, str | int) else [str(size) for size in top_k]
    if not texts or not all(text.strip().isdecimal() and 1 <= int(text) <= total_head_count for text in texts):
        raise ReadoutError(
            f"`--top-k` takes integers from 1 to the model's {total_head_count} heads, as in `--top-k 1,2,5`, "
            f"got {top_k!r}."
        )
    return sorted({int(text) for text in texts})
