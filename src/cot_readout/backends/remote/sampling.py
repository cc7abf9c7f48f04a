"""A request's sampling parameters, and a check that the server honours its seed."""

from collections.abc import Callable

from cot_readout.backends.remote.client import RequestBody
from cot_readout.generation import Sampling

SEED_PROBE_TEXT = "Here are ten unrelated words:"  # Many continuations are likely, so unseeded samples differ.
SEED_PROBE_TOKEN_COUNT = 16
# Servers take their defaults from the checkpoint, and a repetition penalty would discourage copying from the trace.
_NEUTRAL_PENALTIES = {
    "frequency_penalty": 0,
    "presence_penalty": 0,
    "repetition_penalty": 1,  # The repetition penalty's name in vLLM and SGLang.
    "repeat_penalty": 1,  # The repetition penalty's name in llama.cpp.
    "dry_multiplier": 0,  # Disables llama.cpp's penalty on repeated token sequences (DRY).
}


def build_sampling_parameters(sampling: Sampling | None) -> RequestBody:
    """Return the fields of a request body for `sampling`, or for greedy decoding if it is None."""
    if sampling is None:
        return {"temperature": 0, "top_p": 1, **_NEUTRAL_PENALTIES}
    return {
        "temperature": sampling.temperature,
        "top_p": sampling.top_p,
        "seed": (sampling.seed + sampling.token_offset) % 2**31,  # A resumed generation needs new noise.
        # llama.cpp's defaults for `top_k` and `min_p` would truncate the distribution.
        "top_k": sampling.top_k or -1,
        "min_p": 0,
        **_NEUTRAL_PENALTIES,
    }


def is_seed_honoured(sample_text: Callable[[Sampling], str]) -> bool:
    """Return whether `sample_text`, which samples a continuation of `SEED_PROBE_TEXT`, depends on the seed alone."""
    first, repeat, other = (sample_text(Sampling(seed, temperature=1)) for seed in (1, 1, 2))
    return first == repeat and first != other
