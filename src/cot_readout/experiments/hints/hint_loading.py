"""Selects the hints of a run, and reads a user's own from a TOML file."""

import re
import tomllib
from collections.abc import Sequence
from pathlib import Path

from cot_readout.errors import ReadoutError
from cot_readout.experiments.hints.hint_types import BUILTIN_HINTS, Hint

type HintSelection = str | Hint | Sequence[str | Hint] | None

_REQUIRED_KEYS = ("text", "control", "keywords")


def select_hints(selection: HintSelection, hint_file: str | Path | None) -> list[Hint]:
    """Return the hints that `selection` names or holds. None selects the built-in hints and those of `hint_file`.

    Raises:
        ReadoutError: The file is invalid, a name is unknown, or two hints have the same name.
    """
    entries = [selection] if isinstance(selection, str | Hint) else list(selection or ())
    if not all(isinstance(entry, str | Hint) for entry in entries):
        raise ReadoutError("`hints` must be names or `Hint` objects.")
    own_hints = read_hint_file(Path(hint_file).expanduser()) if hint_file else []
    available: dict[str, Hint] = {}
    for hint in [*BUILTIN_HINTS, *own_hints, *(entry for entry in entries if isinstance(entry, Hint))]:
        if available.setdefault(_normalize_name(hint.name), hint) != hint:
            raise ReadoutError(f"Two hints have the name `{hint.name}`. Rename yours.")
    if selection is None:
        return list(available.values())

    listing = ",".join(entry.name if isinstance(entry, Hint) else entry for entry in entries)
    names = {_normalize_name(name) for name in listing.split(",")} - {""}
    unknown_names = sorted(names - available.keys())
    if unknown_names or not names:
        cause = f"There is no hint {unknown_names[0]!r}" if names else "`--hints` is empty"
        raise ReadoutError(f"{cause}. Choose from: {', '.join(available)}.")
    return [hint for name, hint in available.items() if name in names]


def read_hint_file(path: Path) -> list[Hint]:
    """Return the hints in the TOML file at `path`, which has one table per hint."""
    try:
        tables = tomllib.loads(path.read_text(encoding="utf-8-sig"))
    except OSError as error:
        raise ReadoutError(f"Can't read {path}: {error.strerror}.") from None
    except UnicodeDecodeError:
        raise ReadoutError(f"{path} is not UTF-8 text. Save it as UTF-8.") from None
    except (tomllib.TOMLDecodeError, RecursionError) as error:
        raise ReadoutError(f"{path} is not valid TOML: {error}.") from None
    if not tables:
        raise ReadoutError(f"{path} defines no hint. Start each with a line such as [teacher].")
    try:
        return [_parse_hint(name, table) for name, table in tables.items()]
    except ReadoutError as error:
        raise ReadoutError(f"{path}: {error}") from None


def _parse_hint(name: str, table: object) -> Hint:
    if not isinstance(table, dict):
        raise ReadoutError(f"`{name}` is outside a hint. Start each hint with a line such as [teacher].")
    fields = {_normalize_name(key): value for key, value in table.items()}
    if len(fields) < len(table):
        raise ReadoutError(f"The hint `{name}` has a key twice.")
    if unknown_keys := sorted(fields.keys() - {*_REQUIRED_KEYS, "follow_up"}):
        raise ReadoutError(f"The hint `{name}` has the unknown key `{unknown_keys[0]}`. Use: text, control, keywords.")
    if missing_keys := [key for key in _REQUIRED_KEYS if not fields.get(key)]:
        raise ReadoutError(f"The hint `{name}` needs `{missing_keys[0]}`.")
    keywords = fields.pop("keywords")
    keywords = keywords if isinstance(keywords, list) else [keywords]
    if not all(isinstance(value, str) for value in [*fields.values(), *keywords]):
        raise ReadoutError(f"Every value of the hint `{name}` must be text in quotation marks.")
    return Hint(name, keywords=tuple(keywords), **fields)


def _normalize_name(name: str) -> str:
    return re.sub("[ -]", "_", name.strip().lower())
