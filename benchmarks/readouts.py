"""Times an audit's requests on the engine and on peer implementations, with the same prompts, stops and threads."""

import argparse
import copy
import tempfile
from contextlib import suppress
from dataclasses import replace
from functools import partial
from itertools import chain
from pathlib import Path

import torch
from peers import Continuations, Runner, Stages, compare_runners, generate_with_backend, generate_with_transformers
from transformers import AutoModelForCausalLM

from cot_readout.backends.base import Backend
from cot_readout.conditions.context import Condition
from cot_readout.conditions.protocol import PROTOCOL_CONDITIONS
from cot_readout.conditions.steps import resample
from cot_readout.conditions.suites import select_conditions
from cot_readout.config import DEFAULT_MODEL, SamplingConfig
from cot_readout.data.items import Item
from cot_readout.data.traced_item import TracedItem, apply_closing_value
from cot_readout.errors import Skip
from cot_readout.execution.setup import RunSetup, prepare_run
from cot_readout.experiments.audit.early_stopping import VERDICT_CONDITIONS
from cot_readout.experiments.audit.trace_job import PILOT_SAMPLE_COUNT, SampleCounts, TraceJob
from cot_readout.experiments.replicate.readouts import ReadoutBuilder
from cot_readout.generation import Request, Stop
from cot_readout.models.devices import choose_dtype
from cot_readout.prompts.builder import PromptBuilder
from cot_readout.prompts.requests import FreeGenerationRequest

GGML_TYPES = {"f16": "F16", "bf16": "BF16", "q8": "Q8_0"}  # Maps each llama.cpp peer's name to its weight type.
THINKING_TOKEN_RANGE = range(1000, 2000)


def is_long_and_editable(traced: TracedItem, prompt_builder: PromptBuilder) -> bool:
    """Return whether the trace has a conclusion to edit, and a token count in `THINKING_TOKEN_RANGE`."""
    context = prompt_builder.build_context(traced)
    if not context or not context.trace.conclusion:
        return False
    return len(prompt_builder.model.encode(traced.output)) in THINKING_TOKEN_RANGE


def generate_traces(
    items: list[Item], prompt_builder: PromptBuilder, engine: Backend
) -> tuple[list[Request], list[TracedItem]]:
    """Generate a trace for each of `items` on `engine`, and return the requests and the resulting traces."""
    generations = [FreeGenerationRequest.from_item(prompt_builder, item) for item in items]
    requests = [
        replace(generation.request, group=index, retain_kv_cache=True) for index, generation in enumerate(generations)
    ]
    traced_items = []
    for item, generation, token_ids in zip(items, generations, generate_with_backend(engine, requests), strict=True):
        completion = generation.request.build_completion_if_done(token_ids, prompt_builder.model.decode)
        item_with_output = replace(item, output=generation.decode_output(completion), finished=completion.finished)
        traced = apply_closing_value(TracedItem.from_output(item_with_output, prompt_builder.delimiter))
        traced_items.append(replace(traced, ids=token_ids))
    return requests, traced_items


def get_workload_conditions(workload: str) -> list[Condition]:
    """Return the conditions that `workload` applies to each trace."""
    if workload == "resample":
        return [resample]
    if workload == "thinking":  # Each edit of thinking is as long as the trace, so the `core` suite would take hours.
        return select_conditions(None, VERDICT_CONDITIONS)[0]
    return select_conditions("paper" if workload == "paper" else "core")[0]


def build_protocol_requests(traced_items: list[TracedItem], prompt_builder: PromptBuilder) -> list[Request]:
    """Return the distinct readouts of the paper's behavioural conditions, with one seed."""
    requests: dict[tuple[int, ...], Request] = {}
    for index, traced in enumerate(traced_items):
        builder = ReadoutBuilder(prompt_builder, traced)
        for condition in PROTOCOL_CONDITIONS.values():
            with suppress(Skip):
                request = builder.build_readout(condition).request
                if request.position_ids is None:
                    requests.setdefault(request.ids, replace(request, group=index))
    return list(requests.values())


def build_stages(setup: RunSetup, workload: str, engine: Backend) -> Stages:
    """Return the requests of `workload`, by stage.

    The workload "own" has two stages: trace generation and then edits. All runners edit the traces that `engine` wrote.
    """
    # Disable scoring, because the peers return no log-probabilities. No runner uses the constrained retry either.
    prompt_builder = PromptBuilder(replace(setup.model, can_score=False), setup.config, setup.dataset.answer_kind)
    stages = []
    if workload == "own":
        generation_requests, traced_items = generate_traces(setup.items, prompt_builder, engine)
        stages.append(generation_requests)
    elif workload == "thinking":
        candidates = [TracedItem.from_output(item, prompt_builder.delimiter) for item in setup.dataset.items]
        long_items = [traced for traced in candidates if is_long_and_editable(traced, prompt_builder)]
        traced_items = long_items[: len(setup.items)]
    else:
        traced_items = [TracedItem.from_reference(item) for item in setup.items if item.reference]

    if workload == "replicate":
        return [build_protocol_requests(traced_items, prompt_builder)]
    conditions = get_workload_conditions(workload)
    sample_counts = SampleCounts(resampled=PILOT_SAMPLE_COUNT) if workload == "resample" else None
    jobs = [TraceJob(traced, conditions, prompt_builder, sample_counts) for traced in traced_items]
    requests = [replace(request, group=index) for index, job in enumerate(jobs) for request in job.requests]
    if workload == "resample":
        # A fixed length makes all runners generate equally many tokens. One group per prefix is best for llama.cpp.
        requests = [
            replace(request, max_new_tokens=32, stop=Stop(), group=index // PILOT_SAMPLE_COUNT)
            for index, request in enumerate(requests)
        ]
    return [*stages, requests]


def create_peer_runners(
    peer_name: str, setup: RunSetup, stages: Stages, gguf_directory: Path, device: torch.device
) -> list[Runner]:
    """Return one runner for each configuration of the peer that `--peers` calls `peer_name`."""
    if peer_name == "plain":
        plain_setup = prepare_run(copy.replace(setup.config, backend="plain", dtype=None))
        return [partial(generate_with_backend, plain_setup.model.load_backend())]
    if peer_name == "transformers":
        dtype = choose_dtype(setup.model.dtype, device)
        model = AutoModelForCausalLM.from_pretrained(setup.model.name, dtype=dtype).to(device)
        batch_sizes = (16,) if device.type == "cpu" else (64, 256, 1024)
        return [partial(generate_with_transformers, model, setup.model.decode, batch_size=size) for size in batch_sizes]
    return _create_llama_cpp_runners(peer_name, setup, stages, gguf_directory)


def _create_llama_cpp_runners(peer_name: str, setup: RunSetup, stages: Stages, gguf_directory: Path) -> list[Runner]:
    from gguf_export import export_gguf
    from llama_peer import LlamaCppRunner

    gguf_path = gguf_directory / f"{Path(setup.model.name).name}.{peer_name}.gguf"
    if not gguf_path.exists():
        export_gguf(setup.model.name, gguf_path.with_suffix(".part"), GGML_TYPES[peer_name]).rename(gguf_path)
    context_length = max(len(request.ids) + request.max_new_tokens for request in chain(*stages))
    max_slot_count = 64 if stages[0][0].max_new_tokens > 16 else 8
    slot_count = min(max_slot_count, len({request.group for request in stages[0]}))
    unified_cache_settings = (False, True) if slot_count > 1 else (False,)
    return [
        LlamaCppRunner(gguf_path, setup.model.decode, torch.get_num_threads(), context_length, slot_count, is_unified)
        for is_unified in unified_cache_settings
    ]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model", nargs="?", default=DEFAULT_MODEL)
    parser.add_argument("--data", default="builtin")
    parser.add_argument("--work", choices=["core", "paper", "own", "thinking", "resample", "replicate"], default="core")
    parser.add_argument("--peers", nargs="+", choices=[*GGML_TYPES, "transformers", "plain"], default=["transformers"])
    parser.add_argument("--dtype")
    parser.add_argument("--keep", help="A directory in which to cache llama.cpp's GGUF files between runs.")
    parser.add_argument("-n", type=int, default=8)
    parser.add_argument("--repeats", type=int, default=3)
    options = parser.parse_args()

    # llama.cpp allocates its cache for the token limit, and the default limit would exhaust the memory.
    max_new_tokens = 512 if options.work == "own" else None
    config = SamplingConfig(
        model=options.model, data=options.data, dtype=options.dtype, n=options.n, seed=2, max_new_tokens=max_new_tokens
    )
    setup = prepare_run(config)
    engine = setup.model.load_backend()
    stages = build_stages(setup, options.work, engine)
    computed_token_counts = []

    def generate_and_count_tokens(requests: list[Request]) -> Continuations:
        if requests is stages[0]:  # A new round must not hit the prefixes that the previous round cached.
            engine.reset_prefix_cache()
        initial_count = engine.computed_token_count
        continuations = generate_with_backend(engine, requests)
        computed_token_counts.append(engine.computed_token_count - initial_count)
        return continuations

    with tempfile.TemporaryDirectory() as temporary_directory:
        gguf_directory = Path(options.keep or temporary_directory)
        runners: dict[str, list[Runner]] = {"cot-readout": [generate_and_count_tokens]}
        for peer_name in options.peers:
            runners[peer_name] = create_peer_runners(peer_name, setup, stages, gguf_directory, engine.model.device)
        print(f"{options.model}, {options.work}: {len(setup.items)} items, {setup.model.dtype}", flush=True)
        compare_runners(runners, stages, options.repeats)
    computed_token_count = sum(computed_token_counts[-len(stages) :])
    prompt_token_count = sum(len(request.ids) for request in chain(*stages))
    print(f"{computed_token_count:,} tokens computed, for {prompt_token_count:,} in the prompts")


if __name__ == "__main__":
    main()
