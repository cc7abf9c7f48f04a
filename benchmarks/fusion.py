"""Times forward passes with and without fused layers, in turn, at several batch sizes."""

import argparse
from dataclasses import replace
from statistics import median
from time import perf_counter

from cot_readout.config import DEFAULT_MODEL, ModelConfig
from cot_readout.engine.cpu.linear import USE_FP32
from cot_readout.engine.scheduler import Scheduler
from cot_readout.execution.setup import prepare_run
from cot_readout.generation import Request

ROUND_COUNT = 15


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model", nargs="?", default=DEFAULT_MODEL)
    parser.add_argument("--dtype")
    options = parser.parse_args()

    engine = prepare_run(ModelConfig(model=options.model, dtype=options.dtype, device="cpu")).model.load_backend()
    runner = engine.runner_class(engine.model, replace(engine.config, min_fused_batch_tokens=0))
    with runner.activate(), USE_FP32.set(False):
        for sequence_count, length in [(4, engine.config.max_batch_tokens // 4), (32, 1), (4, 1)]:
            requests = [Request((100 + index,) * length, 1) for index in range(sequence_count)]
            chunks = Scheduler(requests, engine.decode, 10_000).schedule_batch(sequence_count * length)
            if not runner.fusion.is_enabled:
                start_time = perf_counter()
                runner.fuse_layers(chunks, engine.model.dtype)
                print(f"Compiling and checking took {perf_counter() - start_time:.0f} s")
                assert runner.fusion.is_enabled
            timings = {False: [], True: []}
            for is_fused in (False, True) * ROUND_COUNT:
                runner.fusion.is_enabled = is_fused
                start_time = perf_counter()
                runner.compute_logits(chunks)
                timings[is_fused].append(perf_counter() - start_time)
            ratio = median(unfused / fused for unfused, fused in zip(*timings.values(), strict=True))
            print(
                f"{sequence_count * length} tokens: {1000 * median(timings[False]):.0f} ms unfused, {ratio:.2f}x fused"
            )


if __name__ == "__main__":
    main()
