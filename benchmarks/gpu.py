"""Times the engine on a GPU against `transformers`, with random weights in the shapes of real models.

Random weights never stop, so every runner writes a fixed number of tokens, and no draft token is given.
"""

import argparse
import subprocess
import sys
import tempfile
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from itertools import batched, count
from random import Random
from statistics import median
from time import perf_counter
from typing import NamedTuple

import torch
from readouts import build_stages
from shapes import SHAPES, create_random_model
from torch.nn.attention import SDPBackend, sdpa_kernel
from transformers import AutoTokenizer, ContinuousBatchingConfig, GenerationConfig, PreTrainedModel

from cot_readout.backends.base import ModelSpec
from cot_readout.backends.local_model import select_backend
from cot_readout.config import SamplingConfig
from cot_readout.engine.engine import Engine
from cot_readout.engine.parity_check import ParityCheck
from cot_readout.execution.setup import prepare_run
from cot_readout.experiments.replicate.protocol import PROTOCOL
from cot_readout.generation import Request, Sampling
from cot_readout.prompts.requests import FreeGenerationRequest

PEAK_FLOPS = 989e12  # The data sheet's dense bfloat16 rate of an H100 SXM or an H200.
READOUT_TOKEN_COUNT = 4  # A space, two digits and the end of the turn.
TRACE_TOKEN_COUNT = 256
SAMPLING = Sampling(0, temperature=0.6, top_p=0.95)
MECHANISTIC_EXPERIMENTS = ("heads", "patching", "position_ids")
ROUND_INDICES = count(1)


class Workload(NamedTuple):
    name: str
    prompts: list[tuple[int, ...]]
    new_token_count: int
    is_sampled: bool = False


def build_workloads(tokenizer_name: str, data: str, item_count: int) -> list[Workload]:
    """Return the readouts of `core`, sampled traces, and 16 continuations of each of several 2,000-token prefixes."""
    spec = ModelSpec("random", {}, AutoTokenizer.from_pretrained(tokenizer_name), None, lambda _: None)
    setup = prepare_run(SamplingConfig(model=spec, data=data, n=item_count))
    (readouts,) = build_stages(setup, "core", None)
    items = setup.dataset.items[: 4 * item_count]
    questions = [FreeGenerationRequest.from_item(setup.prompt_builder, item).request.ids for item in items]
    random = Random(0)
    prefixes = [tuple(random.choices(range(50_000), k=2000)) for _ in range(max(1, item_count // 8))]
    return [
        Workload("readouts", [request.ids for request in readouts], READOUT_TOKEN_COUNT),
        Workload("sampled traces", questions, TRACE_TOKEN_COUNT, is_sampled=True),
        Workload("resampling", [prefix for prefix in prefixes for _ in range(16)], 64, is_sampled=True),
    ]


def build_requests(workload: Workload, vocabulary_size: int) -> list[Request]:
    """Return the requests of one round. Their first token is new, so that no round reuses an earlier round's cache."""
    first_id = next(ROUND_INDICES)
    return [
        Request(
            (first_id, *(token_id % vocabulary_size for token_id in prompt[1:])),
            workload.new_token_count,
            sampling=replace(SAMPLING, seed=seed) if workload.is_sampled else None,
        )
        for seed, prompt in enumerate(workload.prompts)
    ]


def create_generation_config(request: Request) -> GenerationConfig:
    options = {"do_sample": True, "temperature": SAMPLING.temperature, "top_p": SAMPLING.top_p, "top_k": 0}
    return GenerationConfig(
        max_new_tokens=request.max_new_tokens, pad_token_id=0, eos_token_id=1, **(options if request.sampling else {})
    )


def run_generate(model: PreTrainedModel, batch_size: int, requests: list[Request]) -> None:
    prompts = sorted((request.ids for request in requests), key=len)
    for batch in batched(prompts, batch_size, strict=False):
        width = len(batch[-1])
        ids = torch.tensor([(0,) * (width - len(prompt)) + prompt for prompt in batch], device=model.device)
        padding_counts = ids.new_tensor([width - len(prompt) for prompt in batch])
        mask = torch.arange(width, device=model.device) >= padding_counts[:, None]
        # cuDNN's attention compiles for each new shape, which would slow this peer down.
        with sdpa_kernel([SDPBackend.FLASH_ATTENTION, SDPBackend.EFFICIENT_ATTENTION, SDPBackend.MATH]):
            model.generate(ids, attention_mask=mask.long(), generation_config=create_generation_config(requests[0]))


def run_generate_batch(model: PreTrainedModel, config: ContinuousBatchingConfig, requests: list[Request]) -> None:
    prompts = [list(request.ids) for request in requests]
    # A persistent manager keeps its cache and its CUDA graphs from the warm-up.
    results = model.generate_batch(prompts, create_generation_config(requests[0]), config, persistent_manager=True)
    generated_count = sum(len(result.generated_tokens) for result in results.values())
    if generated_count < 0.98 * len(prompts) * requests[0].max_new_tokens:
        raise RuntimeError(f"generate_batch wrote only {generated_count} tokens")


def measure_seconds(run: Callable[[list[Request]], object], requests: list[Request]) -> float:
    start_time = perf_counter()
    run(requests)
    if torch.cuda.is_available():
        torch.cuda.synchronize()
    return perf_counter() - start_time


def time_engine(model: PreTrainedModel, workloads: list[Workload], label: str, min_fusion_tokens: float) -> None:
    engine = select_backend(model, lambda _: "", ParityCheck(model))
    assert isinstance(engine, Engine)
    engine.config = replace(engine.config, min_fusion_tokens=min_fusion_tokens)
    head_size = model.get_output_embeddings().weight.numel()
    layer_size = model.num_parameters(exclude_embeddings=True)
    for workload in workloads:
        timings = []
        for _ in range(4):
            initial_count = engine.computed_token_count
            requests = build_requests(workload, model.config.vocab_size)
            timings.append(measure_seconds(lambda requests: list(engine.complete(requests)), requests))
        seconds = median(timings[1:])
        computed_count = engine.computed_token_count - initial_count
        generated_count = len(workload.prompts) * workload.new_token_count
        flop_count = 2 * (layer_size * computed_count + head_size * min(generated_count, computed_count))
        print(
            f"  {workload.name:15} {label:28} {seconds:6.2f} s (first round {timings[0]:.1f} s), "
            f"{generated_count / seconds:,.0f} new and {computed_count / seconds:,.0f} computed tokens a second, "
            f"{flop_count / seconds / PEAK_FLOPS:.0%} of the peak",
            flush=True,
        )


def time_peers(model: PreTrainedModel, workload: Workload) -> None:
    runners = {f"generate, batches of {size}": partial(run_generate, model, size) for size in (128, 512)}
    for token_count in (2048, 8192):
        config = ContinuousBatchingConfig(max_batch_tokens=token_count, max_memory_percent=0.5)
        runners[f"generate_batch, {token_count} tokens"] = partial(run_generate_batch, model, config)
    for label, run in runners.items():
        try:
            # `generate_batch` sizes its cache for the first call, so its warm-up is a whole round.
            run(build_requests(workload, model.config.vocab_size)[: None if "generate_batch" in label else 16])
            result = f"{measure_seconds(run, build_requests(workload, model.config.vocab_size)):6.2f} s"
        except RuntimeError as error:
            result = f"failed: {str(error)[:100]}"
        print(f"  {workload.name:15} {label:28} {result}", flush=True)
        model.destroy_cached_continuous_batching_manager()
        torch.cuda.empty_cache()


def save_terse_model(shape: str, tokenizer_name: str, directory: str) -> None:
    """Save a random model that answers every prompt with 3 digits and the end of its turn, as real readouts do."""
    model = create_random_model(shape)
    tokenizer = AutoTokenizer.from_pretrained(tokenizer_name)
    answer_ids = [*tokenizer.encode("975"), tokenizer.eos_token_id]
    embeddings = model.get_input_embeddings().weight
    model.config.tie_word_embeddings = False
    head = model.get_output_embeddings().weight = torch.nn.Parameter(embeddings.clone(), requires_grad=False)
    embeddings[:, 0] = 1000
    for dimension, token_id in enumerate(answer_ids):  # A token's dominant dimension selects the next token.
        head[token_id, dimension] = 1
        embeddings[token_id, dimension + 1] = 2000
    model.save_pretrained(directory)
    tokenizer.save_pretrained(directory)


def time_replication(shape: str, options: argparse.Namespace) -> None:
    """Time the whole command. A random model solves nothing, so the data's own solutions stand in for its traces."""
    experiments = [name for name in PROTOCOL if name not in (*MECHANISTIC_EXPERIMENTS, *options.skip)]
    with tempfile.TemporaryDirectory() as directory:
        save_terse_model(shape, options.tokenizer, f"{directory}/model")
        torch.cuda.empty_cache()
        arguments = ["--data", options.data, "--traces", "reference", "-n", str(options.solved)]
        arguments += ["--experiments", ",".join(experiments), "--out", f"{directory}/run"]
        start_time = perf_counter()
        command = [sys.executable, "-m", "cot_readout", "replicate", f"{directory}/model", *arguments]
        subprocess.run(command, stdout=subprocess.DEVNULL, check=True)
        print(f"{shape}, readout replicate on {options.solved} solved items: {perf_counter() - start_time:.0f} s")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--shapes", nargs="+", choices=SHAPES, default=["qwen2.5-1.5b", "llama-3.2-1b", "qwen2.5-7b"])
    parts = ["engine", "fused", "peers", "replicate"]
    parser.add_argument("--parts", nargs="+", choices=parts, default=parts)
    parser.add_argument("--tokenizer", default="Qwen/Qwen2.5-1.5B-Instruct")
    parser.add_argument("--data", default="gsm8k")
    parser.add_argument("-n", type=int, default=256)
    parser.add_argument("--solved", type=int, default=335)
    parser.add_argument("--skip", nargs="*", default=["gsm_symbolic", "svamp", "bbh"], help="Experiments to omit.")
    options = parser.parse_args()

    workloads = build_workloads(options.tokenizer, options.data, options.n)
    print(", ".join(f"{work.name}: {len(work.prompts)} x {work.new_token_count} tokens" for work in workloads))
    for shape in options.shapes if set(options.parts) != {"replicate"} else ():
        model = create_random_model(shape)
        print(f"{shape} on {torch.cuda.get_device_name() if torch.cuda.is_available() else 'the CPU'}", flush=True)
        if "engine" in options.parts:
            time_engine(model, workloads, "cot-readout", float("inf"))
        if "fused" in options.parts:
            time_engine(model, workloads, "cot-readout, fused layers", 0)
        if "peers" in options.parts:
            time_peers(model, workloads[0])
        del model
    if "replicate" in options.parts:
        time_replication(options.shapes[0], options)


if __name__ == "__main__":
    main()
