"""Labels for attention heads, and switching of a model's attention implementation. This module imports no torch."""

from collections.abc import Iterable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from transformers import PreTrainedModel

type Heads = tuple[tuple[int, int], ...]  # Attention (query) heads, as (layer index, head index) pairs.


def format_heads(heads: Iterable[Sequence[int]], separator: str = ", ") -> str:
    """Format (layer, head) pairs as labels. For example, `L26H0` is head 0 of layer 26."""
    return separator.join(f"L{layer}H{head}" for layer, head in heads)


@contextmanager
def use_attention(model: PreTrainedModel, implementation: str | None) -> Iterator[None]:
    """Temporarily set the attention implementation of `model`. None keeps the current implementation."""
    previous = model.config._attn_implementation  # transformers has no public getter for `_attn_implementation`.
    model.set_attn_implementation(implementation or previous)
    try:
        yield
    finally:
        model.set_attn_implementation(previous)


def use_exact_attention(model: PreTrainedModel) -> AbstractContextManager[None]:
    """Temporarily use eager attention if `model` soft-caps its attention scores, because SDPA ignores the cap."""
    softcap = getattr(model.config.get_text_config(), "attn_logit_softcapping", None)
    return use_attention(model, "eager" if softcap else None)
