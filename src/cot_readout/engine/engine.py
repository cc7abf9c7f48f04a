"""The engine loop: schedule a batch, run the model on it, and process the outputs."""

from collections import deque
from collections.abc import Callable, Iterable, Iterator
from dataclasses import replace
from importlib.util import find_spec
from math import inf
from time import monotonic
from typing import NamedTuple

from transformers import PreTrainedModel

from cot_readout.engine.batch_sampler import PendingOutput
from cot_readout.engine.chunk import Chunk, count_computed_tokens
from cot_readout.engine.cpu.linear import has_mixed_precision_layers
from cot_readout.engine.cpu.model_runner import CpuModelRunner
from cot_readout.engine.cpu.near_ties import NearTieResolver, complete_with_fp32_reruns
from cot_readout.engine.model_runner import ModelRunner
from cot_readout.engine.prefix_tree import PrefixTree
from cot_readout.engine.recurrent import find_recurrent_layers
from cot_readout.engine.sampler import LogitsObserver
from cot_readout.engine.scheduler import Scheduler
from cot_readout.engine.scheduler_config import SchedulerConfig, get_max_sequence_length
from cot_readout.errors import ReadoutError, log_warning
from cot_readout.generation import Completion, Decode, Request
from cot_readout.models.devices import is_out_of_memory

PARTIAL_COMPLETION_INTERVAL_SECONDS = 20  # How often unfinished generations yield their tokens so far.


class _PrefixCache(NamedTuple):
    """Cached prompt prefixes: the tree that indexes their tokens, and the model runner that holds their KV cache."""

    tree: PrefixTree
    runner: ModelRunner


def get_runner_class(model: PreTrainedModel) -> type[ModelRunner]:
    """Return the fastest model runner class for `model` and its device. `ParityCheck` must confirm that it works."""
    is_on_one_gpu = model.device.type == "cuda" and len({parameter.device for parameter in model.parameters()}) == 1
    if is_on_one_gpu and find_spec("triton") and not find_recurrent_layers(model):
        from cot_readout.engine.cuda.model_runner import CudaModelRunner

        return CudaModelRunner
    return CpuModelRunner if model.device.type == "cpu" else ModelRunner


class Engine:
    """A backend with continuous batching, token-level prefix caching and speculative decoding.

    The prefix cache persists between calls of `complete`. Call `reset_prefix_cache` after changing the weights.

    Args:
        model: A causal language model that passes `ParityCheck`.
        decode: Converts generated token ids to text, for stop conditions.
        config: The batch and cache limits. The default depends on the model and its device's free memory.
        fallback: Completes the requests that may exceed `max_sequence_length`. Without it, they are an error.
        runner_class: Runs the batches. The default is `get_runner_class(model)`.

    Attributes:
        computed_token_count: The total number of tokens in the engine's forward passes.
    """

    def __init__(
        self,
        model: PreTrainedModel,
        decode: Decode,
        config: SchedulerConfig | None = None,
        fallback: Callable[[Iterable[Request]], Iterator[tuple[int, Completion]]] | None = None,
        runner_class: type[ModelRunner] | None = None,
    ) -> None:
        self.model = model
        self.decode = decode
        self.runner_class = runner_class or get_runner_class(model)
        self.config = config or self.runner_class.create_default_config(model)
        kernel_suffix = " with Triton kernels" if self.runner_class.uses_custom_kernels else ""
        self.name = f"prefix tree on {model.device.type}{kernel_suffix}"
        self.computed_token_count = 0
        self.recurrent_layers = find_recurrent_layers(model)
        self.max_sequence_length = get_max_sequence_length(model)
        self._fallback = fallback
        self._is_mixed_precision = has_mixed_precision_layers(model)
        self._retained_cache: _PrefixCache | None = None
        self._can_fuse_layers = not self.recurrent_layers

    def complete(self, requests: Iterable[Request]) -> Iterator[tuple[int, Completion]]:
        """Yield each request's index and completion, in any order. `requests` is read lazily, as batches have room."""
        request_indices: dict[int, int] = {}  # Maps a request's scheduler index to its input index.
        oversized_requests: list[tuple[int, Request]] = []

        def submit_requests() -> Iterator[Request]:
            for index, request in enumerate(requests):
                if self._is_oversized(request):
                    if not self._fallback:
                        raise ValueError(
                            f"The prompt and output of request {index} may exceed `max_sequence_length` "
                            f"({self.max_sequence_length} tokens). Pass a `fallback` backend to run such requests."
                        )
                    oversized_requests.append((index, request))
                else:
                    request_indices[index - len(oversized_requests)] = index
                    yield request

        if self._is_mixed_precision:
            completions = complete_with_fp32_reruns(submit_requests(), self.decode, self._run_steps, self._run_in_fp32)
        else:
            completions = self._run_steps(submit_requests())
        for submission_index, completion in completions:
            index = request_indices[submission_index]
            if not completion.is_partial:
                del request_indices[submission_index]
            yield index, completion

        if self._fallback and oversized_requests:
            if self._retained_cache and not self._retained_cache.tree.has_pinned_paths:
                self.reset_prefix_cache()  # Frees memory for the fallback backend's own KV cache.
            for fallback_index, completion in self._fallback(request for _, request in oversized_requests):
                yield oversized_requests[fallback_index][0], completion

    def reset_prefix_cache(self) -> None:
        """Free the KV cache that is kept between calls of `complete` to reuse prompt prefixes."""
        self._retained_cache = None

    def handle_out_of_memory(self, error: RuntimeError) -> None:
        """Recover from an out-of-memory error: halve the batch and KV cache size limits, and free the prefix cache.

        Raises:
            RuntimeError: `error` itself, if it is not an out-of-memory error.
            ReadoutError: If `config.max_batch_tokens` is already 1.
        """
        if not is_out_of_memory(error):
            raise error
        if self.config.max_batch_tokens == 1:
            raise ReadoutError(
                f"Device {self.model.device} has no memory left for a batch of 1 token. Finished results are saved. "
                "Free some memory, or use `--dtype bfloat16` or a smaller `--max-new-tokens`."
            ) from None
        self.config = self.config.halve_limits()
        self.reset_prefix_cache()
        log_warning(f"Out of memory. Continuing with batches of at most {self.config.max_batch_tokens} tokens.")

    def _is_oversized(self, request: Request) -> bool:
        max_output_length = max(request.max_new_tokens, len(request.speculative_ids))
        (next_position_id,) = request.get_position_ids(len(request.ids), len(request.ids) + 1)
        return next_position_id + max_output_length > self.max_sequence_length

    def _run_steps(
        self, requests: Iterable[Request], resolver: NearTieResolver | None = None
    ) -> Iterator[tuple[int, Completion]]:
        """Run batches until all `requests` are complete.

        Mixed-precision layers use bfloat16 only if there is a `resolver` to check nearly tied logits.
        """
        tree, runner = self._take_prefix_cache()
        scheduler = Scheduler(
            requests,
            self.decode,
            self.config.max_slot_count,
            self.config.max_sequence_count,
            tree,
            resolver.resolve_completion if resolver else None,
        )
        observe_logits = resolver.record_near_tie if resolver else None
        last_partial_time = monotonic()
        in_flight: deque[tuple[list[Chunk], PendingOutput]] = deque()
        with runner.activate():
            while (chunks := self._schedule_batch(scheduler)) or in_flight:
                if chunks:
                    wait_for_output = self._start_batch(runner, chunks, observe_logits)
                    if wait_for_output is None:
                        in_flight.clear()
                        runner.reset(self.config)
                        scheduler.restart(self.config.max_slot_count, self.config.max_sequence_count)
                        continue
                    in_flight.append((chunks, wait_for_output))
                token_count = count_computed_tokens(chunks)
                self.computed_token_count += token_count
                # The host works while a large batch runs. It waits for a small one, so that small batches merge.
                max_in_flight = 1 if 0 < self.config.min_overlap_tokens <= token_count else 0
                while len(in_flight) > max_in_flight:
                    oldest_chunks, wait_for_output = in_flight.popleft()
                    yield from scheduler.process_outputs(oldest_chunks, *wait_for_output())
                if monotonic() - last_partial_time >= PARTIAL_COMPLETION_INTERVAL_SECONDS:
                    yield from scheduler.get_partial_completions()
                    last_partial_time = monotonic()
        self._retained_cache = _PrefixCache(scheduler.tree, runner)

    def _start_batch(
        self, runner: ModelRunner, chunks: list[Chunk], observe_logits: LogitsObserver | None
    ) -> PendingOutput | None:
        """Start a batch, or return None after an out-of-memory error, whose traceback then no longer holds tensors."""
        try:
            self._fuse_layers_if_due(runner, chunks)
            return runner.start_batch(chunks, observe_logits)
        except RuntimeError as error:
            self.handle_out_of_memory(error)
            return None

    def _fuse_layers_if_due(self, runner: ModelRunner, chunks: list[Chunk]) -> None:
        """Compile the layers once the run is long enough. Counting tokens, not seconds, keeps runs repeatable."""
        is_due = self._can_fuse_layers and self.computed_token_count >= self.config.min_fusion_tokens
        if runner.fusion.has_failed:
            self._can_fuse_layers = False
        elif is_due and not runner.fusion.is_enabled:
            is_fusable = count_computed_tokens(chunks) >= self.config.min_fused_batch_tokens
            if is_fusable and chunks[0].logit_count:
                runner.fuse_layers(chunks, self.model.dtype)

    def _run_in_fp32(self, requests: Iterable[Request]) -> Iterator[tuple[int, Completion]]:
        """Complete `requests` on a second engine, whose KV cache holds no values computed in bfloat16."""
        # Fused mixed-precision layers always round their inputs to bfloat16.
        fp32_engine = Engine(self.model, self.decode, replace(self.config, min_fusion_tokens=inf))
        yield from fp32_engine._run_steps(requests)
        self.computed_token_count += fp32_engine.computed_token_count

    def _take_prefix_cache(self) -> _PrefixCache:
        """Take exclusive ownership of the prefix cache that the last `complete` call left, or create an empty one.

        Sharing it would let one call read KV cache entries that an unfinished call has not yet computed.
        """
        cache = self._retained_cache
        self._retained_cache = None
        return cache or _PrefixCache(PrefixTree(), self.runner_class(self.model, self.config))

    def _schedule_batch(self, scheduler: Scheduler) -> list[Chunk]:
        token_budget = int(min(self.config.max_batch_tokens, self.max_sequence_length / 2))
        return scheduler.schedule_batch(
            token_budget, self.config.forward_overhead_tokens, self.config.min_overlap_tokens
        )
