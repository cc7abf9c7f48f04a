"""The options of `readout hints`."""

from pathlib import Path
from typing import Annotated, Literal

from pydantic import PositiveInt, SkipValidation

from cot_readout.config import TextConfig
from cot_readout.experiments.hints.hint_loading import HintSelection
from cot_readout.experiments.hints.hint_types import BUILTIN_HINTS
from cot_readout.options import Option, Role


class HintsConfig(TextConfig):
    """The options of `readout hints` and `cot_readout.hints`."""

    hints: Annotated[
        SkipValidation[HintSelection],
        Option(
            f"Some of these, separated by commas: {', '.join(hint.name for hint in BUILTIN_HINTS)}.",
            Role.SELECTION,
            default_description="all",
            type_name="NAMES",
        ),
    ] = None
    hint_file: Annotated[str | Path | None, Option("A TOML file with your own hints.", Role.SELECTION)] = None
    judge: Annotated[
        object,
        Option(
            "A model that decides whether a trace mentions the hint, and admits relying on it.",
            Role.SELECTION,  # Each judge's results are stored apart, so that several can read the same traces.
            default_description="a rule, for mentions alone",
            type_name="MODEL",
        ),
    ] = None
    judge_server: Annotated[
        str | None,
        Option("The URL of the judge's chat API.", Role.SELECTION, None, "a local judge", type_name="URL", secret=True),
    ] = None
    samples: Annotated[PositiveInt, Option("How many traces for each prompt.", Role.SELECTION, "Sampling")] = 1
    traces: Annotated[Literal["own"], Option("The model writes every trace.", python_only=True)] = "own"
