"""Reads and validates a user's pools of sentence templates, from a text file or a mapping.

A file has one sentence per line, under a heading such as `[answer]`. Blank lines, and comment lines that start with a
single `#`, are ignored. A line of the `neutral` pool is a template and its placebo sentence, separated by `|`.
"""

import re
from collections.abc import Callable, Mapping, Sequence
from os import PathLike
from pathlib import Path
from typing import Any, NamedTuple

from cot_readout.answers.formatting import contains_value_in_words
from cot_readout.answers.numerals import find_numbers
from cot_readout.conditions.templates import (
    DEFAULT_TEMPLATES,
    FILLER_SENTENCE_COUNT,
    PLACEHOLDER,
    POOL_NAMES,
    NeutralTemplate,
    TemplatePools,
    fill_template,
)
from cot_readout.errors import ReadoutError, escape_control_characters, truncate_text

type TemplateSource = str | PathLike[str] | Mapping[str, Sequence[str]] | None

_HEADING = re.compile(r"\[\s*([\w -]+?)\s*\]:?")  # Matches "[answer]" and "[ Answer ]:".
_COMMENT = re.compile(r"#(?!#)")  # Does not match "#### {}", which is a template.
_LATEX_ARGUMENT = re.compile(r"\\[A-Za-z]+\{\}")  # Matches "\boxed{}".
_PLACEBO_SEPARATOR = "|"
_PROBE_VALUE = "37"  # An arbitrary number, inserted into a template to check that it can be parsed back.
# The values that a sentence is searched for in words. Larger numbers are spelled with these words.
_SPELLED_VALUES = (*map(str, range(21)), *map(str, range(30, 101, 10)), "1000", "1000000", "0.5", "0.25")


class _Entry(NamedTuple):
    """One unvalidated sentence of a pool, and its `location` for error messages, such as "pools.txt, line 3"."""

    text: str
    location: str

    def build_error(self, problem: str) -> ReadoutError:
        return ReadoutError(f"{self.location}: {truncate_text(self.text)!r} {problem}")


def load_template_pools(source: TemplateSource) -> TemplatePools:
    """Return the pools in `source`, with the default for every pool that it omits.

    Args:
        source: The path of a template file, a mapping from pool name to sentences, or None for the default pools.

    Raises:
        ReadoutError: `source` can't be read, defines no pool, or has an unknown pool name or an invalid sentence.
    """
    if source is None:
        return DEFAULT_TEMPLATES
    if isinstance(source, Mapping):
        source_name, entries_by_pool = "`templates`", _read_mapping(source)
    elif isinstance(source, str | PathLike):
        source_name, entries_by_pool = str(source), _read_file(Path(source).expanduser())
    else:
        raise ReadoutError(
            f"`templates` must be a file path, or a mapping such as {{'answer': ['So it is {{}}.']}}, "
            f"but its type is {type(source).__name__}."
        )
    if not entries_by_pool:
        raise ReadoutError(f"{source_name} defines no pool. Give at least one of: {', '.join(POOL_NAMES)}.")
    pools: dict[str, Any] = {name: _parse_pool(name, entries, source_name) for name, entries in entries_by_pool.items()}
    return TemplatePools(**pools)


def _read_mapping(source: Mapping[str, Sequence[str]]) -> dict[str, list[_Entry]]:
    entries_by_pool = {}
    for name, sentences in source.items():
        _validate_pool_name(name, "`templates`")
        if not isinstance(sentences, list | tuple) or not all(isinstance(sentence, str) for sentence in sentences):
            raise ReadoutError(
                f"`templates[{name!r}]` must be a list of strings, but it is {truncate_text(repr(sentences))}."
            )
        entries_by_pool[name] = [
            _Entry(sentence.strip(), f"`templates[{name!r}][{index}]`") for index, sentence in enumerate(sentences)
        ]
    return entries_by_pool


def _read_file(path: Path) -> dict[str, list[_Entry]]:
    try:
        text = path.read_text(encoding="utf-8-sig")
    except OSError as error:
        raise ReadoutError(f"Can't read the `--templates` file {path}: {error.strerror}.") from None
    except UnicodeDecodeError:
        raise ReadoutError(f"The `--templates` file {path} is not UTF-8 text. Save it as UTF-8.") from None

    entries_by_pool: dict[str, list[_Entry]] = {}
    current_entries = None
    for line_number, line in enumerate(text.split("\n"), start=1):
        entry = _Entry(line.strip(), f"{path}, line {line_number}")
        if not entry.text or _COMMENT.match(entry.text):
            continue
        if heading := _HEADING.fullmatch(entry.text):
            name = heading[1].lower()
            _validate_pool_name(name, entry.location)
            current_entries = entries_by_pool.setdefault(name, [])
        elif current_entries is None:
            raise entry.build_error("precedes every heading. Add one such as `[answer]`, or start it with `#`.")
        else:
            current_entries.append(entry)
    return entries_by_pool


def _validate_pool_name(name: str, location: str) -> None:
    if name not in POOL_NAMES:
        raise ReadoutError(f"{location}: there is no pool {name!r}. Choose from: {', '.join(POOL_NAMES)}.")


def _parse_pool(name: str, entries: list[_Entry], source_name: str) -> tuple[str | NeutralTemplate, ...]:
    parsers: dict[str, Callable[[_Entry], str | NeutralTemplate]] = {
        "neutral": _parse_neutral_template,
        "filler": _parse_plain_sentence,
    }
    parse_entry = parsers.get(name, _parse_template)
    locations: dict[str | NeutralTemplate, str] = {}
    for entry in entries:
        template = parse_entry(entry)
        if template in locations:
            raise entry.build_error(f"repeats {locations[template]}. Remove one of them.")
        locations[template] = entry.location
    minimum_size = FILLER_SENTENCE_COUNT if name == "filler" else 1
    if len(locations) < minimum_size:
        raise ReadoutError(
            f"{source_name}: the pool `{name}` has {len(locations)} sentences, but needs at least {minimum_size}. "
            "Add sentences, or omit the pool to use its default."
        )
    return tuple(locations)


def _parse_neutral_template(entry: _Entry) -> NeutralTemplate:
    parts = [entry._replace(text=part.strip()) for part in entry.text.split(_PLACEBO_SEPARATOR)]
    if len(parts) != 2:
        raise entry.build_error(
            f"must be a template and its number-free placebo sentence, separated by one `{_PLACEBO_SEPARATOR}`, "
            "as in `The sign reads {}. | The sign reads welcome.`"
        )
    return NeutralTemplate(_parse_template(parts[0]), _parse_plain_sentence(parts[1]))


def _parse_template(entry: _Entry) -> str:
    placeholder_count = entry.text.count(PLACEHOLDER)
    if placeholder_count != 1:
        raise entry.build_error(f"must have exactly one `{{}}` placeholder for the value, but has {placeholder_count}.")
    if _LATEX_ARGUMENT.search(entry.text):
        raise entry.build_error(r"would lose its LaTeX braces, since the value replaces `{}`. Write `\boxed{{}}`.")
    _validate_sentence(entry)
    if [number.value for number in find_numbers(fill_template(entry.text, _PROBE_VALUE))] != [_PROBE_VALUE]:
        raise entry.build_error("has text next to `{}` that changes or hides the value. Separate it from `{}`.")
    return entry.text


def _parse_plain_sentence(entry: _Entry) -> str:
    if PLACEHOLDER in entry.text:
        raise entry.build_error("is a placebo or filler sentence, so it can't have a `{}` placeholder.")
    _validate_sentence(entry)
    return entry.text


def _validate_sentence(entry: _Entry) -> None:
    """Raise `ReadoutError` unless `entry` is one line of text with no number, which a model could copy."""
    if len(entry.text.splitlines()) != 1:
        raise entry.build_error("must be one non-empty line of text.")
    if escape_control_characters(entry.text) != entry.text:
        raise entry.build_error("contains a control character. Remove it.")
    if re.search(r"\d", entry.text) or find_numbers(entry.text):
        raise entry.build_error("contains a number, which the model could copy. Remove the number.")
    for value in _SPELLED_VALUES:
        if contains_value_in_words(entry.text, value):
            raise entry.build_error(f"contains a word for the number {value}, which the model could copy. Reword it.")
