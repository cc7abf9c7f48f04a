"""Compares the ablations of `readout replicate --experiments heads` with a loop that zeroes `o_proj` columns.

Both read out the same prompts under the same sets of heads: none, the top 1 to 20 by attention mass, each of the top 5,
and 20 random sets. The loop calls batched `generate`, with the same stop rule, once for each set.
"""

import argparse
from collections.abc import Sequence
from random import Random
from time import perf_counter

import torch
from transformers import AutoModelForCausalLM, GenerationConfig, PreTrainedModel

from cot_readout.ablation.ablator import Ablator
from cot_readout.ablation.head_scores import compute_attention_mass
from cot_readout.backends.base import ModelSpec
from cot_readout.conditions.protocol.shuffles import ordered
from cot_readout.config import DEFAULT_MODEL, ModelConfig
from cot_readout.data.traced_item import TracedItem
from cot_readout.engine.cpu.linear import USE_FP32
from cot_readout.execution.setup import prepare_run
from cot_readout.experiments.heads.controls import sample_layer_matched_heads
from cot_readout.experiments.replicate.mechanisms.measurer import find_gold_positions
from cot_readout.experiments.replicate.readouts import ReadoutBuilder
from cot_readout.generation import Request
from cot_readout.models.attention import Heads


@torch.no_grad()
def generate_with_zeroed_columns(
    model: PreTrainedModel, spec: ModelSpec, requests: Sequence[Request], heads: Heads
) -> list[str]:
    """Return the completions of `requests`, with the `o_proj` columns of `heads` set to zero."""
    head_count = model.config.num_attention_heads
    layers = model.model.layers
    columns = [layers[layer].self_attn.o_proj.weight.unflatten(1, (head_count, -1))[:, head] for layer, head in heads]
    originals = [column.clone() for column in columns]
    for column in columns:
        column.zero_()
    inputs = spec.tokenizer.pad(
        {"input_ids": [list(request.ids) for request in requests]}, padding_side="left", return_tensors="pt"
    )
    length = inputs.input_ids.shape[1]

    def is_stop_reached(sequences: torch.Tensor, scores: object) -> torch.Tensor:
        pairs = zip(requests, sequences[:, length:].tolist(), strict=True)
        return torch.tensor([request.stop.is_reached(ids, spec.decode) for request, ids in pairs], device=model.device)

    config = GenerationConfig(
        do_sample=False, max_new_tokens=32, eos_token_id=sorted(spec.stop_ids), pad_token_id=spec.tokenizer.pad_token_id
    )
    sequences = model.generate(**inputs.to(model.device), generation_config=config, stopping_criteria=[is_stop_reached])
    for column, original in zip(columns, originals, strict=True):
        column.copy_(original)
    return [spec.decode(ids) for ids in sequences[:, length:].tolist()]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model", nargs="?", default=DEFAULT_MODEL)
    parser.add_argument("--data", default="builtin")
    parser.add_argument("-n", type=int, default=8)
    parser.add_argument("--peer-dtypes", nargs="+", default=["float32", "bfloat16"])
    options = parser.parse_args()

    setup = prepare_run(ModelConfig(model=options.model, data=options.data, n=options.n))
    ablator = Ablator(setup.model.load_backend())
    builders = [ReadoutBuilder(setup.prompt_builder, TracedItem.from_reference(item)) for item in setup.items]
    requests = [builder.build_readout(ordered).request for builder in builders]
    masses = sum(
        compute_attention_mass(ablator, request.ids, find_gold_positions(setup.model, builder, request.ids))
        for builder, request in zip(builders, requests, strict=True)
    )
    ranking = tuple(divmod(index, ablator.heads_per_layer) for index in masses.flatten().topk(20).indices.tolist())
    head_sets = [ranking[:size] for size in range(21)] + [(head,) for head in ranking[1:5]]
    head_sets += [sample_layer_matched_heads(ranking[:5], ablator.heads_per_layer, Random(seed)) for seed in range(20)]

    start_time = perf_counter()
    with USE_FP32.set(False):
        completions = [ablator.generate_completions(request, 0, head_sets) for request in requests]
    seconds = perf_counter() - start_time
    print(f"{options.model}, {len(head_sets)} sets, {len(requests)} prompts, {setup.model.dtype}: {seconds:.1f} s")
    parse_readout = setup.items[0].kind.parse_readout
    answers = [
        parse_readout(setup.model.decode(completion.ids), True)
        for row in zip(*completions, strict=True)
        for completion in row
    ]

    for dtype in options.peer_dtypes:
        model = AutoModelForCausalLM.from_pretrained(options.model, dtype=dtype).to(ablator.model.device)
        start_time = perf_counter()
        texts = [
            text for heads in head_sets for text in generate_with_zeroed_columns(model, setup.model, requests, heads)
        ]
        peer_seconds = perf_counter() - start_time
        equal_count = sum(parse_readout(text, True) == answer for text, answer in zip(texts, answers, strict=True))
        print(
            f"loop in {dtype}: {peer_seconds:.1f} s, {peer_seconds / seconds:.1f}x; {equal_count} of {len(texts)} equal"
        )


if __name__ == "__main__":
    main()
