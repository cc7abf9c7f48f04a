"""Times four readouts that share one long trace against a single plain `transformers` forward pass over that trace."""

import argparse
from time import perf_counter

import torch
from peers import generate_with_backend
from transformers import AutoModelForCausalLM

from cot_readout.config import DEFAULT_MODEL, ModelConfig
from cot_readout.execution.setup import prepare_run
from cot_readout.generation import Request


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model", nargs="?", default=DEFAULT_MODEL)
    parser.add_argument("--tokens", type=int, default=4200)
    options = parser.parse_args()

    setup = prepare_run(ModelConfig(model=options.model, n=400, device="cpu"))
    trace_ids = setup.model.encode("\n".join(item.reference for item in setup.items))[: options.tokens]
    requests = [
        Request(trace_ids + setup.model.encode(f"\nSo it is {value}.\n####"), max_new_tokens=4)
        for value in (17, 28, 39, 40)
    ]
    engine = setup.model.load_backend()
    peer_model = AutoModelForCausalLM.from_pretrained(options.model, dtype="float32")

    start_time = perf_counter()
    generate_with_backend(engine, requests)
    engine_seconds = perf_counter() - start_time

    start_time = perf_counter()
    with torch.inference_mode():
        peer_model(torch.tensor([trace_ids]), logits_to_keep=1, use_cache=False)
    peer_seconds = perf_counter() - start_time
    print(
        f"{len(trace_ids):,} tokens: ours {engine_seconds:.1f} s, one plain pass {peer_seconds:.1f} s, "
        f"{peer_seconds / engine_seconds:.2f}x"
    )


if __name__ == "__main__":
    main()
