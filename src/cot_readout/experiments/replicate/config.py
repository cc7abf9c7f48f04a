"""The options of `readout replicate`."""

from collections.abc import Sequence
from pathlib import Path
from typing import Annotated

from pydantic import Field, PositiveInt, SkipValidation, field_validator

from cot_readout.config import ModelConfig, TraceSource
from cot_readout.data.sources import DataSource
from cot_readout.errors import ReadoutError
from cot_readout.experiments.replicate.protocol import PROTOCOL, ProtocolExperiment
from cot_readout.options import Option, Role

DEFAULT_PROBLEM_COUNT = 500
DEFAULT_SEED_COUNT = 5


class ReplicateConfig(ModelConfig):
    """The options of `readout replicate` and `cot_readout.replicate`."""

    models: Annotated[
        SkipValidation[Sequence[object]], Option("Hub ids or local directories.", Role.SELECTION, positional="MODEL...")
    ] = ()
    model: Annotated[object, Option("Not used.", Role.EXECUTION, python_only=True)] = None
    experiments: Annotated[
        str | Sequence[str] | None,
        Option(
            f"Some of these, separated by commas: {', '.join(PROTOCOL)}.",
            Role.SELECTION,
            None,
            "all",
            type_name="NAMES",
        ),
    ] = None
    seeds: Annotated[PositiveInt, Option("How many seeds each shuffle has.", Role.SELECTION)] = DEFAULT_SEED_COUNT
    permutation_alpha: Annotated[
        float,
        Field(ge=0.001, le=0.2),
        Option("Draw random sets of heads until it is decided whether p is at most this.", Role.SELECTION),
    ] = 0.05
    n: Annotated[
        int | str | None,
        Option(
            "How many problems of each data set, or `all`.",
            Role.SELECTION,
            "Data",
            type_name="INTEGER|all",
            always_shown=True,
        ),
    ] = DEFAULT_PROBLEM_COUNT
    data: Annotated[
        SkipValidation[DataSource],
        Option("A file or a data set, in place of GSM8K.", Role.SELECTION, "Data", type_name="PATH|NAME"),
    ] = "gsm8k"
    gsm_symbolic: Annotated[
        SkipValidation[DataSource],
        Option("A file with GSM-Symbolic's problems.", Role.SELECTION, "Data", type_name="PATH"),
    ] = "gsm-symbolic"
    svamp: Annotated[
        SkipValidation[DataSource], Option("A file with SVAMP's problems.", Role.SELECTION, "Data", type_name="PATH")
    ] = "svamp"
    bbh: Annotated[
        str | Path | None, Option("A directory with BIG-Bench Hard's task files.", Role.SELECTION, "Data", "the hub's")
    ] = None
    traces: Annotated[
        TraceSource | None,
        Option(
            "Edit the model's solutions (own), the data's (reference) or a log's (given).",
            panel="Data",
            default_description="own; for a base model: reference",
        ),
    ] = None
    seed: Annotated[int, Option("Fixes the edits.", panel="Data")] = 0
    delimiter: Annotated[str | None, Option("What marks the answer.", panel="Prompt", default_description="####")] = (
        None
    )
    max_new_tokens: Annotated[
        PositiveInt | None,
        Option("A hard limit on generated traces.", panel="Prompt", default_description="512; thinking: 32768"),
    ] = None
    out: Annotated[
        str | Path | None,
        Option("The directory of the runs, the page and the tables.", Role.EXECUTION, "Output", "under runs/"),
    ] = None
    report: Annotated[bool, Option("Write the page, the tables and the figures.", Role.EXECUTION, "Output")] = True

    @field_validator("experiments")
    @classmethod
    def _normalize_experiments(cls, experiments: str | Sequence[str] | None) -> str | None:
        if experiments is None:
            return None
        entries = experiments.split(",") if isinstance(experiments, str) else experiments
        names = {entry.strip().lower().replace("-", "_") for entry in entries} - {""}
        if unknown_names := sorted(names - PROTOCOL.keys()):
            raise ReadoutError(f"There is no experiment {unknown_names[0]!r}. Choose from: {', '.join(PROTOCOL)}.")
        if not names:
            raise ReadoutError(f"`--experiments` is empty. Choose from: {', '.join(PROTOCOL)}.")
        return ",".join(name for name in PROTOCOL if name in names)

    def get_experiments(self) -> list[ProtocolExperiment]:
        """Return the selected experiments, in the order of the paper."""
        return [PROTOCOL[name] for name in (str(self.experiments).split(",") if self.experiments else PROTOCOL)]
