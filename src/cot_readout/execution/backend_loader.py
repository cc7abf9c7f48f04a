"""Loads a model's backend on first use, and measures its speed for estimates of a run's duration."""

import gc
import sys
from collections.abc import Sequence
from functools import cached_property
from time import perf_counter

from cot_readout.backends.base import Backend, ModelSpec
from cot_readout.generation import Request
from cot_readout.progress import Progress

_BENCHMARK_REQUEST_COUNT = 32
_BENCHMARK_NEW_TOKENS = 12
_BENCHMARK_PROMPT_TOKENS = 32


class BackendLoader:
    """Holds the backend of one model, so that several sessions can share its weights.

    Attributes:
        load_seconds: The duration of loading, or 0 if the backend is not loaded.
    """

    def __init__(self, model: ModelSpec, show_progress: bool) -> None:
        self.load_seconds = 0.0
        self._model = model
        self._progress = Progress(show_progress)

    @cached_property
    def backend(self) -> Backend:
        """The inference backend in this process. The first access loads the model."""
        start_time = perf_counter()
        self._progress.print_message(f"Loading {self._model.name}")
        backend = self._model.load_backend()
        self.load_seconds = perf_counter() - start_time
        return backend

    def unload(self) -> None:
        """Release the backend, so that another model has its memory. The next access loads it again."""
        if vars(self).pop("backend", None) and (torch := sys.modules.get("torch")):
            gc.collect()
            torch.cuda.empty_cache()

    def estimate_seconds(self, generated_count: int, prompt_count: int) -> float:
        """Estimate the time to generate `generated_count` tokens and to read `prompt_count` tokens of prompts."""
        prompt_seconds = prompt_count * self._seconds_per_prompt_token if prompt_count else 0
        return generated_count * self._seconds_per_generated_token + prompt_seconds

    @cached_property
    def _seconds_per_generated_token(self) -> float:
        prompts = [self._model.encode(f"{index} apples") for index in range(_BENCHMARK_REQUEST_COUNT)]
        seconds, generated_count = self._time_requests([Request(ids, _BENCHMARK_NEW_TOKENS) for ids in prompts])
        return seconds / max(1, generated_count)

    @cached_property
    def _seconds_per_prompt_token(self) -> float:
        # The prompts start differently, so that a prefix cache saves no work.
        texts = [f"{index} pears " * _BENCHMARK_PROMPT_TOKENS for index in range(_BENCHMARK_REQUEST_COUNT)]
        prompts = [self._model.encode(text)[:_BENCHMARK_PROMPT_TOKENS] for text in texts]
        seconds, _ = self._time_requests([Request(ids, 1) for ids in prompts])
        return seconds / sum(map(len, prompts))

    def _time_requests(self, requests: Sequence[Request]) -> tuple[float, int]:
        """Return the seconds that `requests` take, and the number of tokens generated for them."""
        backend = self.backend
        start_time = perf_counter()
        generated_count = sum(len(completion.ids) for _, completion in backend.complete(requests))
        return perf_counter() - start_time, generated_count
