"""Profiles the CPU time of an audit's inference, by category of torch operator."""

import argparse
from collections import Counter
from time import perf_counter

import torch
from peers import generate_with_backend
from readouts import build_stages

from cot_readout.config import DEFAULT_MODEL, ModelConfig
from cot_readout.execution.setup import prepare_run

CATEGORY_KEYWORDS = {"matrix products": ("linear",), "attention": ("attention", "sampled_addmm", "embedding_bag")}
WARMUP_REQUEST_COUNT = 11


def categorize_operator(operator_name: str) -> str:
    """Return the first category with a keyword that occurs in `operator_name`."""
    for category, keywords in CATEGORY_KEYWORDS.items():
        if any(keyword in operator_name for keyword in keywords):
            return category
    return "other operators"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model", nargs="?", default=DEFAULT_MODEL)
    parser.add_argument("--data", default="builtin")
    parser.add_argument("-n", type=int, default=12)
    options = parser.parse_args()

    setup = prepare_run(ModelConfig(model=options.model, data=options.data, n=options.n, seed=2, device="cpu"))
    engine = setup.model.load_backend()
    (requests,) = build_stages(setup, "core", engine)
    generate_with_backend(engine, requests[:WARMUP_REQUEST_COUNT])
    engine.reset_prefix_cache()
    with torch.profiler.profile() as profile:
        start_time = perf_counter()
        generate_with_backend(engine, requests)
        total_seconds = perf_counter() - start_time

    seconds_by_category: Counter[str] = Counter()
    for operator in profile.key_averages():
        seconds_by_category[categorize_operator(operator.key)] += operator.self_cpu_time_total / 1e6
    python_seconds = total_seconds - seconds_by_category.total()
    for category, seconds in [*seconds_by_category.most_common(), ("Python", python_seconds)]:
        print(f"{category:16} {seconds:5.1f} s {seconds / total_seconds:4.0%}")


if __name__ == "__main__":
    main()
