"""Loads the figures that the paper reports from `published.toml`."""

import tomllib
from collections.abc import Mapping
from dataclasses import dataclass
from decimal import Decimal
from functools import cache
from importlib import resources
from pathlib import PurePath
from typing import Any


@dataclass(frozen=True)
class PublishedModel:
    """The paper's figures for one model, by `EXPERIMENT.METRIC`. `name` is its hub id without the owner."""

    name: str
    label: str
    shots: int
    values: Mapping[str, Decimal]


@dataclass(frozen=True)
class PublishedResults:
    """The paper's citation, and its figures for its three main models and for its other models."""

    citation: str
    main_models: list[PublishedModel]
    other_models: list[PublishedModel]

    def find_model(self, name: str, shots: int) -> PublishedModel | None:
        """Return the paper's model with the hub id or directory `name` and `shots` examples, or None."""
        key = (PurePath(name).name.lower(), shots)
        models = (*self.main_models, *self.other_models)
        return next((model for model in models if (model.name.lower(), model.shots) == key), None)


@cache
def load_published_results() -> PublishedResults:
    """Read the package's data file."""
    text = resources.files(__package__).joinpath("published.toml").read_text(encoding="utf-8")
    document = tomllib.loads(text, parse_float=Decimal)  # `Decimal` keeps the precision that the paper prints.
    main = document["main"]
    main_models = []
    for index, (name, label) in enumerate(zip(main["models"], main["labels"], strict=True)):
        figures = {metric: Decimal(row[index]) for metric, row in _flatten_tables(main).items()}
        figures = {metric: figure for metric, figure in figures.items() if not figure.is_nan()}
        main_models.append(PublishedModel(name, label, 0, figures))
    other_models = [
        PublishedModel(entry["model"], entry["model"], entry.get("shots", 0), _flatten_tables(entry))
        for entry in document["others"]
    ]
    return PublishedResults(document["citation"], main_models, other_models)


def _flatten_tables(entry: Mapping[str, Any]) -> dict[str, Any]:
    tables = {name: table for name, table in entry.items() if isinstance(table, dict)}
    return {f"{experiment}.{metric}": value for experiment, table in tables.items() for metric, value in table.items()}
