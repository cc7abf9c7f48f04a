"""The parity check, which compares the engine's logits with those of plain `transformers` on every model load."""

from dataclasses import replace
from random import Random
from typing import Any

import torch
from torch import Tensor
from transformers import PreTrainedModel

from cot_readout.engine.attention_interface import UnsupportedAttentionError
from cot_readout.engine.engine import get_runner_class
from cot_readout.engine.model_runner import ForwardOutput, ModelRunner
from cot_readout.engine.random_draws import Draws, draw_tokens
from cot_readout.engine.sampler import find_logit_mismatch, require_finite
from cot_readout.engine.scheduler import Scheduler
from cot_readout.errors import get_first_line
from cot_readout.generation import Request, Sampling
from cot_readout.models.attention import use_attention

INCOMPATIBILITY_ERRORS = (TypeError, ValueError, RuntimeError, LookupError, AttributeError, AssertionError)
_ATTENTION_LAYER_TYPES = {"full_attention", "sliding_attention", "chunked_attention", "hybrid", "hybrid_sliding"}
_OTHER_SUPPORTED_LAYER_TYPES = {"conv", "linear_attention", "moe", "mlp"}
_TOKEN_BUDGET = 22  # Tokens per batch: few enough that the test prompts need a second batch, which reads the KV cache.


class ParityCheck:
    """Checks that the inference engine gives the same logits as plain `transformers` on a few test prompts.

    The reference logits are computed on construction, so that later changes to the model are checked too.

    Attributes:
        prompts: The test prompts, which have shared prefixes.
    """

    def __init__(self, model: PreTrainedModel) -> None:
        self._model = model
        self.prompts = _build_prompts(model.config.get_text_config().vocab_size)
        with use_attention(model, "eager"), torch.inference_mode():
            rows = [
                model(torch.tensor([ids], device=model.device), use_cache=False).logits[0, -1] for ids in self.prompts
            ]
        self._expected_logits = require_finite(torch.stack(rows)).float()

    def find_mismatch(self, runner_class: type[ModelRunner] | None = None) -> str | None:
        """Return why `runner_class` (by default the device's fastest) can't run the model, or None if it can."""
        runner_class = runner_class or get_runner_class(self._model)
        config = self._model.config.get_text_config()
        layer_types = getattr(config, "layer_types", None) or ()
        # Reject unknown layer types: the engine could match `transformers` on short test prompts but not on long ones.
        if unknown_types := set(layer_types) - _ATTENTION_LAYER_TYPES - _OTHER_SUPPORTED_LAYER_TYPES:
            return f"it has layers of type {', '.join(sorted(unknown_types))}"
        try:
            logits, sliding_windows = self._run_prompts(runner_class)
        except UnsupportedAttentionError as error:
            return str(error)
        except INCOMPATIBILITY_ERRORS as error:
            return f"it fails on packed input ({type(error).__name__}: {get_first_line(error)})"
        if len(sliding_windows) < _count_attention_layers(config):
            return "not all of its layers use the shared attention interface"
        if _has_sliding_layers(config) and not any(sliding_windows):
            return "it applies its sliding window through masks alone"
        return self.compare_logits(logits) or self._compare_draws(runner_class)

    def compare_logits(self, logits: Tensor) -> str | None:
        """Describe how `logits` [len(prompts), vocabulary] differ from the reference, or return None if they match."""
        if logits.shape != self._expected_logits.shape:
            return f"its logits have shape {list(logits.shape)}, not the requested {list(self._expected_logits.shape)}"
        return find_logit_mismatch(logits, self._expected_logits, self._model.dtype)

    def _compare_draws(self, runner_class: type[ModelRunner]) -> str | None:
        logits = self._expected_logits.to(self._model.dtype)
        rows = list(range(len(logits)))
        draws = Draws(rows, [Sampling(row, temperature=2, top_p=0.9) for row in rows], rows)
        if torch.equal(runner_class.draw_tokens(logits, draws), draw_tokens(logits, draws)):
            return None
        return "the sampling kernel draws other tokens than the reference sampler"

    def _run_prompts(self, runner_class: type[ModelRunner]) -> ForwardOutput:
        # The first batch exceeds `max_graph_tokens` and the second doesn't, so that both paths are checked.
        config = replace(
            runner_class.create_default_config(self._model),
            max_batch_tokens=_TOKEN_BUDGET,
            max_slot_count=1000,
            min_cascade_length=4,
            max_graph_tokens=16,
        )
        runner = runner_class(self._model, config)
        scheduler = Scheduler([Request(ids, 1) for ids in self.prompts], lambda _: "", config.max_slot_count)
        outputs: list[ForwardOutput] = []
        with runner.activate():
            while chunks := scheduler.schedule_batch(_TOKEN_BUDGET):
                outputs.append(runner.compute_logits(chunks))
                list(scheduler.process_outputs(chunks, outputs[-1].logits.argmax(-1).tolist()))
        return ForwardOutput(torch.cat([output.logits for output in outputs]), outputs[-1].sliding_windows)


def _build_prompts(vocabulary_size: int) -> list[tuple[int, ...]]:
    random = Random(0)

    def draw_tokens(count: int) -> tuple[int, ...]:
        return tuple(random.randrange(min(vocabulary_size, 5000)) for _ in range(count))

    prefix = draw_tokens(7)
    long_suffix = draw_tokens(9)
    short_suffix = draw_tokens(4)
    return [prefix + long_suffix, prefix + short_suffix, prefix + long_suffix[:3] + short_suffix, short_suffix]


def _count_attention_layers(config: Any) -> int:
    if layer_types := getattr(config, "layer_types", None):
        return sum(layer_type in _ATTENTION_LAYER_TYPES for layer_type in layer_types)
    return int(config.num_hidden_layers)


def _has_sliding_layers(config: Any) -> bool:
    layer_types = getattr(config, "layer_types", None)
    return "sliding" in str(layer_types) if layer_types else bool(getattr(config, "sliding_window", None))
