"""Scores every attention head on a prompt, by the measures of the paper's §5 and App. P. Scores are [layers, heads]."""

from collections.abc import Sequence
from typing import NamedTuple

import torch
from torch import Tensor, nn

from cot_readout.ablation.ablator import Ablator
from cot_readout.ablation.model_runner import TokenIds
from cot_readout.errors import UnsupportedModelError

_TRACKED_TOKEN_COUNT = 10
_OUTPUT_PROJECTION_NAMES = ("attn.o_proj", "attn.c_proj", "attn.out_proj", "attn.dense", "attention.dense")
_UNEMBEDDING_CHUNK_SIZE = 128


class TrackingScores(NamedTuple):
    """The Jaccard similarity of what each head attends to in two orders of a text: by token id, and by position."""

    content: Tensor
    position: Tensor


def compute_final_attention(ablator: Ablator, ids: TokenIds) -> Tensor:
    """Return the attention weights from the last token of `ids`, as [layers, heads, keys]."""
    return ablator.compute_attention_weights(ids, len(ids) - 1)[:, :, 0].cpu()


def compute_attention_mass(ablator: Ablator, ids: TokenIds, positions: Sequence[int]) -> Tensor:
    """Return each head's mean attention from the end of `ids` to the tokens at `positions`, or 0 if none."""
    return compute_final_attention(ablator, ids)[..., list(positions)].sum(-1) / max(1, len(positions))


def compute_tracking_scores(ablator: Ablator, prompts: Sequence[tuple[TokenIds, range]]) -> TrackingScores:
    """Compare the most attended tokens of two `prompts`, each given with the range of positions to consider."""
    position_sets = []
    token_sets = []
    for ids, span in prompts:
        weights = compute_final_attention(ablator, ids)[..., span.start : span.stop]
        top_offsets = weights.topk(min(_TRACKED_TOKEN_COUNT, len(span))).indices.flatten(0, 1).tolist()
        position_sets.append([set(offsets) for offsets in top_offsets])
        token_sets.append([{ids[span[offset]] for offset in offsets} for offsets in top_offsets])

    def compute_jaccard(first_sets: list[set[int]], second_sets: list[set[int]]) -> Tensor:
        values = [
            len(first & second) / len(first | second) for first, second in zip(first_sets, second_sets, strict=True)
        ]
        return torch.tensor(values).view(ablator.layer_count, -1)

    return TrackingScores(compute_jaccard(*token_sets), compute_jaccard(*position_sets))


class InductionScorer:
    """Scores prefix matching and copying on repeated sequences of the tokens `vocabulary_ids`."""

    @torch.no_grad()
    def __init__(self, ablator: Ablator, vocabulary_ids: Sequence[int]) -> None:
        model = ablator.model
        self._ablator = ablator
        self._vocabulary_ids = list(vocabulary_ids)
        projections = [module for name, module in model.named_modules() if name.endswith(_OUTPUT_PROJECTION_NAMES)]
        if len(projections) != ablator.layer_count:
            raise UnsupportedModelError("The model's attention layers have no output projection of a known name.")
        hidden_size = model.config.get_text_config().hidden_size
        identity = torch.eye(hidden_size, dtype=model.dtype, device=model.device)
        # A packed layer does not expose its weights, so they are read from its outputs on the identity matrix.
        unembedding = model.get_output_embeddings()
        chunks = identity.split(_UNEMBEDDING_CHUNK_SIZE)
        token_vectors = torch.cat([_apply_weights(unembedding, rows)[:, self._vocabulary_ids].cpu() for rows in chunks])
        head_width = ablator.compute_head_outputs((self._vocabulary_ids[0],), 0)[0].numel()
        identity = torch.eye(head_width, dtype=model.dtype, device=model.device)
        # The logit that one unit of each head output adds to each token: [layers, vocabulary, heads * head size].
        self._directions = torch.stack(
            [(_apply_weights(layer, identity).cpu() @ token_vectors).T for layer in projections]
        )

    @torch.no_grad()
    def compute_scores(self, bos_ids: TokenIds, sequence_ids: TokenIds) -> tuple[Tensor, Tensor]:
        """Run `bos_ids` and `sequence_ids` twice, and return two means over the tokens of the second copy.

        Returns:
            The attention to the token that followed the current one in the first copy, and the head's direct
            contribution to that token's logit, before any normalization layer.
        """
        ids = bos_ids + sequence_ids + sequence_ids[:-1]
        start = len(bos_ids) + len(sequence_ids)
        attention = self._ablator.compute_attention_weights(ids, start)
        prefix_matching = attention.diagonal(len(bos_ids) + 1, dim1=-2, dim2=-1).mean(-1)
        outputs = self._ablator.compute_head_outputs(ids, start).float().cpu()
        target_indices = [self._vocabulary_ids.index(token_id) for token_id in sequence_ids[1:]]
        copying = (self._directions[:, target_indices].view(outputs.shape) * outputs).sum(-1).mean(1)
        return prefix_matching.cpu(), copying


def _apply_weights(linear: nn.Module, inputs: Tensor) -> Tensor:
    """Return the float32 output of `linear` without its bias."""
    outputs: Tensor = linear(inputs).float() - linear(torch.zeros_like(inputs[:1])).float()
    return outputs
