"""Shared benchmark code: runners for a backend and for batched `transformers`, and a timed comparison of runners."""

from collections.abc import Callable
from dataclasses import replace
from itertools import batched, chain
from statistics import median
from time import perf_counter
from typing import NamedTuple

import torch
from transformers import GenerationConfig

from cot_readout.backends.base import Backend
from cot_readout.generation import Decode, Request

type Continuations = list[tuple[int, ...]]  # The generated token ids of each request, in request order.
type Runner = Callable[[list[Request]], Continuations]
type Stages = list[list[Request]]  # Lists of requests that run one after another, such as generation and then edits.

_MAX_SLOWDOWN_TO_REPEAT = 3


class _Timing(NamedTuple):
    runner: Runner
    stage_seconds: list[float]
    continuations: Continuations

    @property
    def total_seconds(self) -> float:
        return sum(self.stage_seconds)


def generate_with_backend(backend: Backend, requests: list[Request]) -> Continuations:
    """Complete `requests` on `backend`, without the constrained retry."""
    return [completion.ids for _, completion in sorted(backend.complete(requests))]


def generate_with_transformers(
    model: torch.nn.Module, decode: Decode, requests: list[Request], batch_size: int
) -> Continuations:
    """Complete `requests` with `model.generate`, in batches of similar prompt length to minimize padding."""
    continuations = {}
    indices_by_length = sorted(range(len(requests)), key=lambda index: len(requests[index].ids))
    for indices in batched(indices_by_length, batch_size, strict=False):
        batch = [requests[index] for index in indices]
        continuations.update(zip(indices, _generate_batch(model, decode, batch), strict=True))
    return [continuations[index] for index in range(len(requests))]


def _generate_batch(model: torch.nn.Module, decode: Decode, batch: list[Request]) -> Continuations:
    padded_length = max(len(request.ids) for request in batch)

    def pad_left(rows: list[list[int]]) -> torch.Tensor:
        return torch.tensor([[0] * (padded_length - len(row)) + row for row in rows], device=model.device)

    input_ids = pad_left([list(request.ids) for request in batch])
    attention_mask = pad_left([[1] * len(request.ids) for request in batch])
    finished_rows: dict[int, tuple[int, ...]] = {}

    def check_stop_conditions(sequences: torch.Tensor, scores: None) -> torch.Tensor:
        for row_index, generated_ids in enumerate(sequences[:, padded_length:].tolist()):
            if row_index not in finished_rows and batch[row_index].build_completion_if_done(generated_ids, decode):
                finished_rows[row_index] = tuple(generated_ids)
        return torch.tensor([row_index in finished_rows for row_index in range(len(batch))], device=model.device)

    model.generation_config = GenerationConfig(do_sample=False, pad_token_id=0)
    model.generate(
        input_ids,
        attention_mask=attention_mask,
        max_new_tokens=batch[0].max_new_tokens,
        stopping_criteria=[check_stop_conditions],
    )
    return [finished_rows[row_index] for row_index in range(len(batch))]


def compare_runners(runners: dict[str, list[Runner]], stages: Stages, repeats: int) -> None:
    """Time the implementations in interleaved rounds, and print each one's time and agreement relative to the first.

    Args:
        runners: For each implementation's name, one runner per configuration. The first round times all
            configurations, and later rounds only the fastest.
        stages: The workload.
        repeats: The number of rounds. An implementation that takes three times as long as the first runs only once.
    """
    warmup_requests = [replace(request, ids=request.ids[:32], max_new_tokens=2) for request in stages[-1][:2]]
    for runner in chain(*runners.values()):
        runner(warmup_requests)

    timings: dict[str, list[_Timing]] = {name: [] for name in runners}
    baseline_timings = next(iter(timings.values()))
    for _ in range(repeats):
        for name, previous_timings in timings.items():
            candidates = runners[name]
            if previous_timings:
                if previous_timings[0].total_seconds >= _MAX_SLOWDOWN_TO_REPEAT * baseline_timings[0].total_seconds:
                    continue
                candidates = [previous_timings[0].runner]
            candidate_timings = [_time_runner(runner, stages) for runner in candidates]
            fastest = min(candidate_timings, key=lambda timing: timing.total_seconds)
            previous_timings.append(fastest)
            if len(stages) > 1:
                stage_times = ", ".join(f"{seconds:.1f} s" for seconds in fastest.stage_seconds)
                print(f"  {name}, by stage: {stage_times}", flush=True)
    for name in runners:
        _print_comparison(name, timings[name], baseline_timings)


def _time_runner(runner: Runner, stages: Stages) -> _Timing:
    stage_seconds = []
    continuations = []
    for requests in stages:
        start_time = perf_counter()
        continuations += runner(requests)
        stage_seconds.append(perf_counter() - start_time)
    return _Timing(runner, stage_seconds, continuations)


def _print_comparison(name: str, timings: list[_Timing], baseline_timings: list[_Timing]) -> None:
    rounds = zip(timings, baseline_timings, strict=False)
    ratios = [timing.total_seconds / baseline.total_seconds for timing, baseline in rounds]
    continuation_pairs = list(zip(timings[-1].continuations, baseline_timings[-1].continuations, strict=True))
    match_count = sum(actual == expected for actual, expected in continuation_pairs)
    median_seconds = median(timing.total_seconds for timing in timings)
    print(
        f"{name:22} {median_seconds:6.1f} s {median(ratios):5.2f}x "
        f"({min(ratios):.2f}-{max(ratios):.2f}, {len(timings)} rounds), {match_count}/{len(continuation_pairs)} same"
    )
