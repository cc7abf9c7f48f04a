"""The package's exceptions, and helpers that format error messages and warnings."""

import logging
import re

# Characters unsafe to print: controls except tab and newline, bidi overrides, lone surrogates and noncharacters.
_CONTROL_CHARACTER = re.compile(r"[\x00-\x08\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069\ud800-\udfff\ufffe\uffff]")


class ReadoutError(Exception):
    """An invalid call or invalid input. The message names the cause and the fix."""


class NotADatasetError(ReadoutError):
    """A file is readable but holds no items, such as a settings file in a directory of logs."""


class UnsupportedModelError(ReadoutError):
    """The model or its backend can't do what an experiment needs, such as ablating heads."""


class Skip(Exception):
    """Raised when a condition (a trace edit) cannot apply to a trace. The message is recorded as the skip reason."""


def build_missing_extra_error(feature: str, extra: str) -> ReadoutError:
    """Return the error for a `feature` whose optional dependencies, named `extra`, are not installed."""
    return ReadoutError(
        f"{feature} needs the `{extra}` extra. In a clone of cot-readout, run: pip install '.[{extra}]'"
    )


def get_first_line(error: BaseException) -> str:
    """Return the first line of an exception's message."""
    return str(error).strip().partition("\n")[0]


def truncate_text(text: str, max_length: int = 60) -> str:
    """Return `text`, cut to `max_length` characters plus an ellipsis if it is longer."""
    return text if len(text) <= max_length else text[:max_length] + "…"


def escape_control_characters(text: str) -> str:
    """Replace the characters that a terminal would interpret, or that XML forbids, with backslash escapes."""
    return _CONTROL_CHARACTER.sub(lambda match: ascii(match.group())[1:-1], text)


def log_warning(message: str) -> None:
    """Log `message` on the `cot_readout` logger, with its control characters escaped."""
    logging.getLogger("cot_readout").warning("%s", escape_control_characters(message))
