"""The metadata of an option: its help text, its role in a run directory, and its form on the command line."""

from collections.abc import Iterator
from dataclasses import dataclass
from enum import Enum, auto
from pathlib import Path
from typing import Annotated, Literal, Union, get_args, get_origin

from pydantic.fields import FieldInfo

_TYPE_NAMES = {bool: "FLAG", int: "INTEGER", float: "NUMBER", Path: "PATH"}


class Role(Enum):
    """Whether an option must match for a run's stored results to be reused, and whether it is saved with them."""

    IDENTITY = auto()  # The option changes results, so a run can be resumed only with the same value.
    SELECTION = auto()  # The option selects what to measure, as `-n` does. It is saved, and may change on resume.
    EXECUTION = auto()  # Like `--device`: the option only controls how or where the run executes.


@dataclass(frozen=True)
class Option:
    """The metadata of a configuration field.

    Attributes:
        help: The option's description in `--help`.
        role: How the option affects a run directory.
        panel: The title of the option's group in `--help`.
        default_description: What `--help` shows for a default of None.
        positional: The metavariable of a positional argument, or None for a flag.
        type_name: What `--help` calls the value, if its annotation does not tell.
        python_only: Whether the command line omits the option.
        repeatable: Whether the flag may be given several times.
        always_shown: Whether the command that repeats a run includes the option even at its default.
        secret: Whether the value may hold a password, and is therefore never stored.
        incompatible_sources: The model sources, such as `SERVED_MODEL`, with which the option is an error.
    """

    help: str
    role: Role = Role.IDENTITY
    panel: str | None = None
    default_description: str | None = None
    positional: str | None = None
    type_name: str | None = None
    python_only: bool = False
    repeatable: bool = False
    always_shown: bool = False
    secret: bool = False
    incompatible_sources: tuple[str, ...] = ()


def format_flag(name: str) -> str:
    """Return the command-line flag of a configuration field, such as `--top-k` for `top_k`."""
    return f"-{name}" if len(name) == 1 else f"--{name.replace('_', '-')}"


def describe_option_type(field: FieldInfo, option: Option) -> str:
    """Return the type of an option's value as `--help` shows it, such as "INTEGER" or "auto|plain"."""
    if option.type_name:
        return option.type_name
    members = list(_iter_union_members(field.annotation))
    names = [name for value_type, name in _TYPE_NAMES.items() if value_type in members]
    return "|".join([*names, *(member for member in members if isinstance(member, str))]) or "TEXT"


def _iter_union_members(annotation: object) -> Iterator[object]:
    """Yield the types and literal values that `annotation` allows."""
    origin = get_origin(annotation)
    if origin in (Union, Literal):
        for member in get_args(annotation):
            yield from _iter_union_members(member)
    elif origin is Annotated:
        yield from _iter_union_members(get_args(annotation)[0])
    else:
        yield annotation
