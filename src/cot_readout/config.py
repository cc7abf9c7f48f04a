"""The options of a run, each declared once with its type, default, validation and help text.

The command line, the Python API, the run directory's identity and the command that repeats a run all come from these
declarations. An experiment adds its own options in a subclass.
"""

import json
import re
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from os import PathLike
from pathlib import Path
from typing import Annotated, Any, ClassVar, Literal, Self

from pydantic import (
    BaseModel,
    ConfigDict,
    Field,
    JsonValue,
    NonNegativeFloat,
    NonNegativeInt,
    PositiveFloat,
    PositiveInt,
    PrivateAttr,
    SkipValidation,
    ValidationError,
    field_validator,
)

from cot_readout.data.columns import ColumnSpec, parse_columns
from cot_readout.data.hub import HUB_DATASET_NAMES
from cot_readout.data.sources import DataSource
from cot_readout.errors import ReadoutError, truncate_text
from cot_readout.options import Option, Role, format_flag

DEFAULT_MODEL = "HuggingFaceTB/SmolLM2-360M-Instruct"
DEFAULT_ITEM_COUNT = 50
IDENTICAL_SAMPLES_ERROR = (
    "Greedy decoding would make all samples identical. Set `--temperature` to a positive value, such as 0.6."
)
# The three ways to supply a model, worded for the error message about an option that does not apply.
LOADED_MODEL = "a loaded model"
SERVED_MODEL = "`--server`"
LOCAL_CHECKPOINT = "a model's name or directory"

TraceSource = Literal["reference", "own", "given"]
# How a readout gets its answer: the model continues its own prefilled turn, or it replies to a new user turn.
ReadoutForm = Literal["prefill", "follow-up"]


class RunConfig(BaseModel):
    """The options that all experiments share."""

    model_config = ConfigDict(
        frozen=True, extra="forbid", defer_build=True, arbitrary_types_allowed=True, allow_inf_nan=False
    )

    columns: Annotated[
        ColumnSpec,
        Option(
            "Which field is which: question=...,gold=...; for one file, FILE:trace=...",
            Role.SELECTION,
            "Data",
            type_name="ROLE=FIELD",
            repeatable=True,
        ),
    ] = None
    delimiter: Annotated[
        str | None,
        Option("What marks the answer.", panel="Prompt", default_description="####; for options: The answer is"),
    ] = None
    out: Annotated[str | Path | None, Option("The run directory.", Role.EXECUTION, "Output", "under runs/")] = None
    report: Annotated[bool, Option("Write report.html into the run directory.", Role.EXECUTION, "Output")] = True
    progress: Annotated[bool, Option("Show progress on standard error.", Role.EXECUTION, python_only=True)] = True

    @field_validator("columns")
    @classmethod
    def _normalize_columns(cls, columns: ColumnSpec) -> str | None:
        return ",".join(f"{role}={name}" for role, name in parse_columns(columns).items()) or None

    @field_validator("delimiter")
    @classmethod
    def _validate_delimiter(cls, delimiter: str | None) -> str | None:
        if delimiter is None:
            return None
        stripped = delimiter.strip()  # A trailing space would change how the answer's first token is tokenized.
        if not stripped or "\n" in stripped:
            raise ReadoutError(f'`--delimiter` must be one line of text, such as "####", but it is {delimiter!r}.')
        return stripped

    @classmethod
    def from_options(cls, **options: Any) -> Self:
        """Validate `options`, which may be strings from the command line, and return the configuration.

        Raises:
            ReadoutError: An option is unknown, or its value is invalid.
        """
        if unknown_names := sorted(options.keys() - cls.model_fields.keys()):
            raise ReadoutError(f"There is no option {unknown_names[0]!r}. Choose from: {', '.join(cls.model_fields)}.")
        try:
            return cls(**options)
        except ValidationError as error:
            first_error = error.errors()[0]
        name = str(first_error["loc"][0])
        choices = re.findall("'(.*?)'", first_error["msg"])
        advice = f"Choose from: {', '.join(choices)}" if choices else first_error["msg"].replace("Input", "The value")
        raise ReadoutError(f"`{format_flag(name)}` can't be {truncate_text(repr(options[name]))}. {advice}.")

    @classmethod
    def iter_options(cls) -> Iterator[tuple[str, Option]]:
        """Yield the name and the `Option` metadata of each field."""
        for name, field in cls.model_fields.items():
            yield name, next(metadata for metadata in field.metadata if isinstance(metadata, Option))

    @property
    def output_directory(self) -> Path | None:
        """The `out` option as a path, with `~` expanded."""
        return None if self.out is None else Path(self.out).expanduser()

    def get_identity(self) -> dict[str, JsonValue]:
        """Return the option values that must be equal for stored results to be reused."""
        return {name: getattr(self, name) for name, option in self.iter_options() if option.role is Role.IDENTITY}

    def get_arguments(self) -> dict[str, JsonValue]:
        """Return the option values for the command that repeats the run. Secrets and in-memory objects become None."""
        return {
            name: None if option.secret else _to_json_value(getattr(self, name))
            for name, option in self.iter_options()
            if option.role is not Role.EXECUTION and (option.always_shown or self._differs_from_default(name))
        }

    def to_serializable(self) -> Self:
        """Return a copy of the configuration for a worker, with in-memory objects such as models set to None."""
        return self.model_copy(update={name: None for name, value in self if _to_json_value(value) is None})

    def validate_model_source(self, source: str) -> None:
        """Raise `ReadoutError` if a given option conflicts with the model's `source`, as `--device` with a server."""
        for name, option in self.iter_options():
            if source in option.incompatible_sources and self._differs_from_default(name):
                raise ReadoutError(f"`{name.replace('_', '-')}` does not apply to {source}. Leave it out.")

    def _differs_from_default(self, name: str) -> bool:
        value = getattr(self, name)
        default = type(self).model_fields[name].default
        # Types are compared first, because `!=` on a DataFrame does not return a bool.
        return type(value) is not type(default) or value != default


def _to_json_value(value: object) -> JsonValue:
    """Return a scalar, a path or a list of paths as JSON, and None for any other object."""
    if isinstance(value, list | tuple):
        is_path_list = all(isinstance(element, str | PathLike | None) for element in value)
        return [_to_json_value(element) for element in value] if is_path_list else None
    if isinstance(value, PathLike):
        return str(value)
    return value if isinstance(value, str | int | float) else None


@dataclass
class RequestCounter:
    """The number of requests that one command has sent, to all its servers."""

    count: int = 0


class ModelConfig(RunConfig):
    """The options of every experiment that runs a model."""

    # OPENAI_API_KEY is deliberately not read, so that a user's OpenAI key is never sent to a different server.
    api_key_variable: ClassVar[str] = "READOUT_API_KEY"
    _request_counter: RequestCounter = PrivateAttr(default_factory=RequestCounter)

    model: Annotated[
        object, Option("A hub id or a local directory.", Role.SELECTION, positional="MODEL", always_shown=True)
    ] = Field(default=DEFAULT_MODEL, kw_only=False)
    data: Annotated[
        SkipValidation[DataSource],
        Option(
            f"A file, or one of: builtin, {', '.join(HUB_DATASET_NAMES)}.",
            Role.SELECTION,
            "Data",
            type_name="PATH|NAME",
            always_shown=True,
        ),
    ] = "builtin"
    traces: Annotated[
        TraceSource | None,
        Option(
            "Edit the data's solutions (reference), the model's (own) or a log's (given).",
            panel="Data",
            default_description="the data's, else own",
        ),
    ] = None
    n: Annotated[
        int | str | None,
        Option(
            "How many items, or `all`. A larger sample extends a run.",
            Role.SELECTION,
            "Data",
            str(DEFAULT_ITEM_COUNT),
            type_name="INTEGER|all",
            always_shown=True,
        ),
    ] = None
    seed: Annotated[int, Option("Fixes the sample and the edits.", panel="Data", always_shown=True)] = 0

    instruction: Annotated[
        str | None, Option("What precedes the question.", panel="Prompt", default_description="solve step by step")
    ] = None
    system: Annotated[
        str | None, Option("A system turn.", panel="Prompt", default_description="the data's, or the template's")
    ] = None
    chat: Annotated[bool, Option("Use the chat template, if there is one.", Role.SELECTION, "Prompt")] = True
    shots: Annotated[NonNegativeInt, Option("How many solved examples come first.", panel="Prompt")] = 0
    shots_from: Annotated[
        SkipValidation[DataSource | None],
        Option(
            "The data that few-shot examples come from.",
            Role.SELECTION,
            "Prompt",
            "builtin, or gsm8k:train",
            type_name="PATH|NAME",
        ),
    ] = None
    thinking: Annotated[
        bool | None, Option("Put traces in a thinking block.", panel="Prompt", default_description="as the template")
    ] = None
    chat_template_kwargs: Annotated[
        str | Mapping[str, object] | None,
        Option("The chat template's variables, as a JSON object.", panel="Prompt", type_name="JSON"),
    ] = None
    max_new_tokens: Annotated[
        PositiveInt | None,
        Option(
            "A hard limit on generated traces and continuations.",
            panel="Prompt",
            default_description="up to 4096; thinking: 32768",
        ),
    ] = None

    tokenizer: Annotated[
        object,
        Option(
            "The tokenizer of a loaded model.",
            Role.EXECUTION,
            python_only=True,
            incompatible_sources=(LOCAL_CHECKPOINT, SERVED_MODEL),
        ),
    ] = None
    device: Annotated[
        str | None,
        Option(
            "cpu, cuda, cuda:N or mps.",
            Role.EXECUTION,
            "Model",
            "the best there is",
            incompatible_sources=(LOADED_MODEL, SERVED_MODEL),
        ),
    ] = None
    dtype: Annotated[
        str | None,
        Option(
            "float32, mixed, bfloat16 or float16.",
            Role.SELECTION,
            "Model",
            "by device",
            incompatible_sources=(LOADED_MODEL, SERVED_MODEL),
        ),
    ] = None
    revision: Annotated[
        str | None,
        Option(
            "A branch, tag or commit of a hub model.", Role.SELECTION, "Model", incompatible_sources=(LOADED_MODEL,)
        ),
    ] = None
    backend: Annotated[
        Literal["auto", "plain"], Option("`plain` turns the fast engine off.", Role.EXECUTION, "Model")
    ] = "auto"
    trust_remote_code: Annotated[bool, Option("Let the model run its own code.", Role.SELECTION, "Model")] = False

    server: Annotated[
        str | None,
        Option(
            "An OpenAI-compatible server's URL.",
            Role.SELECTION,
            "Scale",
            type_name="URL",
            secret=True,
            incompatible_sources=(LOADED_MODEL,),
        ),
    ] = None
    served_model: Annotated[
        str | None,
        Option(
            "The server's name for the model.",
            Role.SELECTION,
            "Scale",
            incompatible_sources=(LOADED_MODEL, LOCAL_CHECKPOINT),
        ),
    ] = None
    score: Annotated[
        bool,
        Option("Get log-probabilities from a server, which bypasses its prefix cache.", Role.SELECTION, "Scale"),
    ] = False
    concurrency: Annotated[
        PositiveInt | None, Option("The most requests to the server in flight.", Role.EXECUTION, "Scale", "adaptive")
    ] = None
    max_requests: Annotated[
        PositiveInt | None,
        Option("Stop before sending more requests than this, with probes and retries.", Role.EXECUTION, "Scale"),
    ] = None
    timeout: Annotated[PositiveFloat, Option("Seconds to wait for one request.", Role.EXECUTION, "Scale")] = 300
    workers: Annotated[
        PositiveInt | None,
        Option(
            "Spread the traces over this many Ray workers.",
            Role.EXECUTION,
            "Scale",
            incompatible_sources=(LOADED_MODEL, SERVED_MODEL),
        ),
    ] = None
    ray: Annotated[
        str | None,
        Option(
            "The address of a Ray cluster, or `auto`.",
            Role.EXECUTION,
            "Scale",
            incompatible_sources=(LOADED_MODEL, SERVED_MODEL),
        ),
    ] = None

    @field_validator("n", mode="before")
    @classmethod
    def _validate_item_count(cls, n: object) -> int | str | None:
        if n is None:
            return None
        if n != "all" and not (str(n).isdecimal() and int(str(n))):
            raise ReadoutError(f"`-n` must be a whole number from 1, or `all`, but it is {n!r}.")
        return "all" if n == "all" else int(str(n))

    @field_validator("chat_template_kwargs", mode="before")
    @classmethod
    def _normalize_template_kwargs(cls, kwargs: object) -> str | None:
        """Return `kwargs` as JSON text with sorted keys, which a run stores and the repeat command prints."""
        if kwargs is None:
            return None
        try:
            variables = json.loads(kwargs) if isinstance(kwargs, str) else kwargs
            if isinstance(variables, Mapping):
                return json.dumps(dict(sorted(variables.items())), allow_nan=False) if variables else None
            cause = "It is not an object"
        except (TypeError, ValueError) as error:
            cause = str(error)
        raise ReadoutError(
            '`--chat-template-kwargs` must be a JSON object, such as {"thinking": true}, but it is '
            f"{truncate_text(repr(kwargs))}. {cause}."
        )

    @property
    def request_counter(self) -> RequestCounter:
        """The count that `max_requests` limits. Copies of this configuration share it."""
        return self._request_counter

    def share_request_count(self, other: ModelConfig) -> None:
        """Count the requests of this configuration together with those of `other`, under one `max_requests`."""
        self._request_counter = other.request_counter

    def get_template_kwargs(self) -> dict[str, JsonValue]:
        """Return the variables of `chat_template_kwargs` by name."""
        return dict(json.loads(str(self.chat_template_kwargs or "{}")))


class SamplingConfig(ModelConfig):
    """The options of an experiment that can generate text by sampling: temperature, top-p and top-k."""

    temperature: Annotated[
        NonNegativeFloat | None,
        Option(
            "The sampling temperature of free generation.", panel="Sampling", default_description="0, which is greedy"
        ),
    ] = None
    top_p: Annotated[
        float, Field(gt=0, le=1), Option("Sample from this share of the likeliest tokens.", panel="Sampling")
    ] = 1.0
    top_k: Annotated[
        PositiveInt | None,
        Option("Sample from this many of the likeliest tokens.", panel="Sampling", default_description="all"),
    ] = None


class TextConfig(SamplingConfig):
    """The options of an experiment that needs only text from a model, and can therefore use a chat API."""

    api: Annotated[
        Literal["completions", "chat"] | None,
        Option(
            "The server's route: completions, which takes token ids, or chat.",
            Role.SELECTION,
            "Scale",
            "completions, unless the URL ends in /chat/completions",
            incompatible_sources=(LOADED_MODEL, LOCAL_CHECKPOINT),
        ),
    ] = None
    readout_form: Annotated[
        ReadoutForm | None,
        Option(
            "Continue the trace (prefill), or ask for the answer in a new user turn (follow-up).",
            Role.SELECTION,
            "Prompt",
            "prefill where it works",
        ),
    ] = None

    @property
    def uses_chat_api(self) -> bool:
        """Whether `server` is reached through its `/chat/completions` route."""
        if self.server is None:
            return False
        has_chat_route = self.server.partition("?")[0].rstrip("/").endswith("/chat/completions")
        return self.api == "chat" or (self.api is None and has_chat_route)
