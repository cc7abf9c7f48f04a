"""Times the ablation of every attention head against a TransformerLens hook loop, extrapolated from sampled heads."""

import argparse
import statistics
from itertools import product
from random import Random
from time import perf_counter

import torch
from transformer_lens.model_bridge import TransformerBridge

from cot_readout.ablation.ablator import Ablator
from cot_readout.config import DEFAULT_MODEL, ModelConfig
from cot_readout.data.traced_item import TracedItem
from cot_readout.execution.setup import prepare_run
from cot_readout.experiments.heads.prompts import EditedPrompt, build_edited_prompt


@torch.inference_mode()
def compute_hooked_logprob(peer: TransformerBridge, prompt: EditedPrompt, layer: int, head: int) -> float:
    """Return the log-probability of the planted token, with one head zero-ablated at the prompt's last position."""

    def zero_head_output(head_outputs: torch.Tensor, hook: object) -> torch.Tensor:
        head_outputs[:, len(prompt.ids) - 1 :, head] = 0
        return head_outputs

    hooks = [(f"blocks.{layer}.attn.hook_z", zero_head_output)]
    logits = peer.run_with_hooks(torch.tensor([prompt.ids]), fwd_hooks=hooks)[0, -1]
    return logits.log_softmax(-1)[prompt.token_pair[0]].item()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model", nargs="?", default=DEFAULT_MODEL)
    parser.add_argument("--data", default="builtin")
    parser.add_argument("-n", type=int, default=4)
    parser.add_argument("--sampled-heads", type=int, default=6)
    options = parser.parse_args()

    setup = prepare_run(ModelConfig(model=options.model, data=options.data, n=options.n, seed=1, device="cpu"))
    ablator = Ablator(setup.model.load_backend())
    prompts = [build_edited_prompt(TracedItem.from_reference(item), setup.prompt_builder) for item in setup.items]
    peer = TransformerBridge.boot_transformers(options.model, device="cpu", dtype=torch.float32)
    heads = list(product(range(ablator.layer_count), range(ablator.heads_per_layer)))
    head_sets = [(head,) for head in heads]
    compute_hooked_logprob(peer, prompts[0], 0, 0)  # Warm up TransformerLens. The parity check warmed up the ablator.

    speedups = []
    for prompt_index, prompt in enumerate(prompts):
        start_time = perf_counter()
        logprobs = ablator.compute_logprobs(
            prompt.ids, prompt.token_pair[:1], prompt.get_ablation_start("readout"), head_sets
        )
        ablator_seconds = perf_counter() - start_time

        sampled_heads = Random(prompt_index).sample(heads, options.sampled_heads)
        start_time = perf_counter()
        max_difference = max(
            abs(compute_hooked_logprob(peer, prompt, *head) - logprobs[heads.index(head)]) for head in sampled_heads
        )
        peer_seconds = (perf_counter() - start_time) / len(sampled_heads) * len(heads)
        speedups.append(peer_seconds / ablator_seconds)
        print(
            f"{len(prompt.ids)} tokens: {ablator_seconds:.1f} s, TransformerLens {peer_seconds:.0f} s extrapolated, "
            f"gap {max_difference:.0e}"
        )
    print(f"{len(heads)} heads: {statistics.median(speedups):.0f}x ({min(speedups):.0f}-{max(speedups):.0f})")


if __name__ == "__main__":
    main()
