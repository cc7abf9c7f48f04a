"""Reads the `.eval` and `.json` logs of the Inspect evaluation framework with the `inspect_ai` package."""

from collections.abc import Iterator
from typing import Any

from cot_readout.answers.choice import format_options
from cot_readout.data.formats import Row
from cot_readout.data.formats.input_file import InputFile
from cot_readout.data.messages import is_thinking_hidden
from cot_readout.errors import ReadoutError, build_missing_extra_error, get_first_line

_CORRECTNESS_BY_GRADE = {"C": True, "I": False}


def read_inspect_rows(file: InputFile) -> Iterator[Row]:
    """Yield one data row for each problem and repetition (epoch) in a log of the Inspect evaluation framework."""
    try:
        from inspect_ai.log import read_eval_log, read_eval_log_samples
    except ImportError:
        raise build_missing_extra_error(f"Reading the Inspect log {file}", "inspect") from None
    try:
        if file.format_suffix == ".eval":
            log_file = str(file.path.resolve())
            samples: Any = read_eval_log_samples(log_file, all_samples_required=False, resolve_attachments=True)
        else:  # `read_eval_log_samples` would parse a whole JSON log again for every sample.
            with file.open_binary() as stream:
                samples = read_eval_log(stream, resolve_attachments=True, format="json").samples or []
        for sample in samples:
            yield _convert_sample(sample, f"{file}, sample {sample.id}")
    except Exception as error:  # `inspect_ai` has no specific exception type for an invalid log.
        raise ReadoutError(f"Inspect can't read {file}: {get_first_line(error)}") from None


def _convert_sample(sample: Any, location: str) -> Row:
    if sample.error or not sample.output.choices:
        return Row(location, {}, skip_reason="the sample ended in an error or has no output")
    question = sample.input if isinstance(sample.input, str) else sample.input[-1].text
    choice = sample.output.choices[0]
    message = choice.message.model_dump(mode="json")
    fields = {
        "id": str(sample.id) if sample.epoch == 1 else f"{sample.id}#{sample.epoch}",
        # Inspect's repeats (epochs) of a problem have the same question, so statistics treat them as correlated.
        "question": question + format_options(sample.choices or []),
        "gold": sample.target[0] if isinstance(sample.target, list) and len(sample.target) == 1 else sample.target,
        "trace": [message | {"model": message.get("model") or sample.output.model}],
        "finish_reason": choice.stop_reason,
        "score": _get_first_score(sample),
    }
    has_reasoning_tokens = bool(sample.output.usage and sample.output.usage.reasoning_tokens)
    return Row(location, fields, is_thinking_stripped=is_thinking_hidden(message, has_reasoning_tokens))


def _get_first_score(sample: Any) -> Any:
    if not sample.scores:
        return None
    value = next(iter(sample.scores.values())).value
    return _CORRECTNESS_BY_GRADE.get(str(value), value)
