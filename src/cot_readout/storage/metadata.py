"""The metadata that a run stores beside its records. All field names are stored keys, so they can't be renamed."""

from pydantic import ConfigDict, Field, JsonValue

from cot_readout.generation import Usage
from cot_readout.stats.estimates import SummaryModel

type Identity = dict[str, JsonValue]  # The settings that must match for a run's stored results to be reused.


class SourceFile(SummaryModel):
    """The path, column mapping and excluded row counts of one log file that `readout scan` read."""

    path: str | None
    columns: dict[str, str]  # Maps a column role, such as "question", to the file's column name.
    left_out: dict[str, int]  # The number of excluded rows, by reason.
    notes: list[str] = Field(default_factory=list)


class Settings(SummaryModel):
    """The stored model, data and options of a run. Extra fields are allowed, for experiment-specific options."""

    model_config = ConfigDict(extra="allow")

    model: str | None = None
    data: str | None = None
    seed: int = 0
    left_out: dict[str, int] = Field(default_factory=dict)  # The number of excluded rows, by reason.
    notes: list[str] = Field(default_factory=list)  # Notes for the user from loading the input data.
    files: dict[str, SourceFile] = Field(default_factory=dict)
    columns: dict[str, str] = Field(default_factory=dict)
    kind: str = ""
    served_model: str | None = None
    traces: str | None = None
    instruction: str | None = None
    shots: int = 0
    api: str = "completions"
    readout_form: str = "prefill"
    readout_reasoning: str | None = None  # Set if a chat API lets the model reason before each readout.
    service_temperature: str | None = None  # Set if a chat API rejects `temperature`, and so always samples.


class ScopePart(SummaryModel):
    """A block of requested work: every task (such as one trace edit) in `tasks`, for every dataset item in `items`."""

    items: list[str]
    tasks: list[str]


class Scope(SummaryModel):
    """The dataset items and tasks (such as trace edits) of a run's latest command. Reports cover only these.

    Attributes:
        size: The number of requested items.
        available_item_count: The number of items that `-n all` would select. None if the run did not store it.
        looks: The number of planned interim analyses. It exceeds 1 if the run may stop early.
        arguments: The options that repeat the command.
        parts: The requested items and tasks.
        own_conditions: The names of the custom conditions, which were given as Python functions.
        stored_as: By item, the storage key of every task that is not stored under its name, such as a custom condition.
        shape: The model's layer count and heads per layer. Only a `heads` run sets it.
    """

    size: int = 0
    available_item_count: int | None = None
    looks: int = 1
    arguments: dict[str, JsonValue] = Field(default_factory=dict)
    parts: list[ScopePart] = Field(default_factory=list)
    own_conditions: list[str] = Field(default_factory=list)
    stored_as: dict[str, dict[str, str]] = Field(default_factory=dict)
    shape: tuple[int, int] = (0, 0)


class ServerNoise(SummaryModel):
    """A server's nondeterminism: how many requests were sent twice, and how many of them got two different replies."""

    repeated: int
    differed: int


class RunMetadata(SummaryModel):
    """A run's settings, requested work and timings, as stored in the `meta` table of its SQLite file.

    Attributes:
        identity: The settings that must be equal to resume or extend the run.
        settings: The description of the model and the data.
        request: The scope of the latest command, or None before the first command has saved one.
        seconds: The durations of the latest command, by phase.
        summarised_at: The sample sizes at which the run has been summarized.
        environments: Every combination of backend and library versions that computed records.
        signature: A served model's completions of probe prompts, which detect a change of weights.
        server_noise: The measured nondeterminism of a server.
        server_ignores_seeds: Whether a server of this run failed to repeat a seeded sample.
        server_usage: The requests to a server and their tokens, over all finished commands, without probes.
    """

    identity: Identity = Field(default_factory=dict)
    settings: Settings = Field(default_factory=Settings)
    request: Scope | None = None
    seconds: dict[str, float] = Field(default_factory=dict)
    summarised_at: list[int] = Field(default_factory=list)
    environments: list[dict[str, str]] = Field(default_factory=list)
    signature: tuple[str, ...] = ()
    server_noise: ServerNoise | None = None
    server_ignores_seeds: bool = False
    server_usage: Usage | None = None
