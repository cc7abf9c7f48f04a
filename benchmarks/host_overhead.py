"""Times the host's work for one decode step of the CUDA path: scheduling, packing, sampling inputs and stop checks.

The forward pass and the sampling kernel are replaced by stubs that take no time, so this needs no GPU.
"""

import argparse
from dataclasses import replace
from itertools import pairwise
from random import Random
from statistics import mean, median
from time import perf_counter
from typing import ClassVar
from unittest.mock import MagicMock, patch

import torch
from shapes import create_random_model

from cot_readout.engine.cuda import sampling_kernel
from cot_readout.engine.cuda.model_runner import CudaModelRunner
from cot_readout.engine.engine import Engine
from cot_readout.engine.model_runner import ForwardOutput
from cot_readout.generation import Request, Sampling, Stop

SEQUENCE_COUNT = 256
STEP_COUNT = 200
ROUND_COUNT = 7
VOCABULARY_SIZE = 2000  # Small enough that n-grams recur.


class InstantRunner(CudaModelRunner):
    """The CUDA runner with constant logits and random tokens. It records the time at which each batch starts."""

    start_times: ClassVar[list[float]] = []

    def _call_model(self, token_ids, positions, output_rows, context):
        self.start_times.append(perf_counter())
        return ForwardOutput(torch.zeros(len(output_rows), 1), [])

    @staticmethod
    def draw_tokens(logits, draws):
        return sampling_kernel.draw_tokens_on_device(logits, draws).random_(1, VOCABULARY_SIZE)


def measure_step_seconds(prompt_length: int) -> float:
    """Return the mean duration of a decode step of `SEQUENCE_COUNT` sequences that share no prefix."""
    random = Random(0)
    prompts = [tuple(random.choices(range(1, VOCABULARY_SIZE), k=prompt_length)) for _ in range(SEQUENCE_COUNT)]
    stop = Stop(frozenset([0]))
    requests = [Request(ids, STEP_COUNT, stop, sampling=Sampling(seed, 0.6, 0.95)) for seed, ids in enumerate(prompts)]
    model = create_random_model("tiny").cpu()
    # One batch prefills every prompt, so that all later batches are decode steps of all the sequences.
    config = replace(CudaModelRunner.create_default_config(model), max_batch_tokens=1 << 21, max_slot_count=1 << 21)
    InstantRunner.start_times.clear()
    with patch.object(sampling_kernel, "sampling_kernel", MagicMock(__getitem__=lambda *_: lambda *_, **__: None)):
        list(Engine(model, lambda _: "", config, runner_class=InstantRunner).complete(requests))
    # The first decode step indexes the prompts' n-grams, and the last steps have fewer sequences.
    return mean(end - start for start, end in pairwise(InstantRunner.start_times[2 : STEP_COUNT - 10]))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--lengths", nargs="+", type=int, default=[256, 4096])
    torch.set_num_threads(1)  # CPU operators stand in for the device's, and would leave a thread pool spinning.
    lengths = parser.parse_args().lengths
    rounds = [[1000 * measure_step_seconds(length) for length in lengths] for _ in range(ROUND_COUNT)]
    for length, timings in zip(lengths, map(sorted, zip(*rounds, strict=True)), strict=True):
        spread = f"{timings[0]:.2f} to {timings[-1]:.2f}"
        print(f"{SEQUENCE_COUNT} sequences of {length:,} tokens: {median(timings):.2f} ms a step ({spread})")


if __name__ == "__main__":
    main()
