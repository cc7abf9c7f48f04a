"""Opens a plain file, a compressed file or standard input as a seekable stream."""

import gzip
import io
import sys
from compression import zstd
from dataclasses import dataclass
from functools import lru_cache
from pathlib import Path
from typing import IO, Any, TextIO

from cot_readout.errors import ReadoutError

STDIN_PATH = Path("-")
STDIN_NAME = "stdin"
MAX_DOCUMENT_BYTES = 1_000_000_000  # The limit for input that is held in memory whole, after decompression.
_OPENERS_BY_SUFFIX: dict[str, Any] = {".gz": gzip.open, ".zst": zstd.open}


@dataclass(frozen=True)
class InputFile:
    """A data file, or standard input if `path` is `-`. Its string form is the name that error messages cite."""

    path: Path

    def __str__(self) -> str:
        return STDIN_NAME if self.is_stdin else str(self.path)

    @property
    def name(self) -> str:
        """The file name without its directory."""
        return STDIN_NAME if self.is_stdin else self.path.name

    @property
    def is_stdin(self) -> bool:
        return self.path == STDIN_PATH

    @property
    def is_compressed(self) -> bool:
        return self.path.suffix.lower() in _OPENERS_BY_SUFFIX

    @property
    def format_suffix(self) -> str:
        """The lowercase suffix that names the data format: ".jsonl" for both `a.jsonl` and `a.jsonl.gz`."""
        return (Path(self.path.stem) if self.is_compressed else self.path).suffix.lower()

    def open_binary(self) -> IO[bytes]:
        """Open the decompressed content."""
        if self.is_stdin:
            return io.BytesIO(_read_stdin(sys.stdin))
        stream: IO[bytes] = _OPENERS_BY_SUFFIX.get(self.path.suffix.lower(), open)(self.path, "rb")
        return stream

    def open_text(self, newline: str | None = None) -> TextIO:
        """Open the decompressed content as UTF-8 text, without any byte order mark."""
        return io.TextIOWrapper(self.open_binary(), encoding="utf-8-sig", newline=newline)

    def read_bytes(self) -> bytes:
        """Return the decompressed content, or raise `ReadoutError` if it exceeds `MAX_DOCUMENT_BYTES`."""
        with self.open_binary() as stream:
            content = stream.read(MAX_DOCUMENT_BYTES + 1)
        validate_document_size(len(content), str(self))
        return content


def validate_document_size(byte_count: int, name: str) -> None:
    """Raise `ReadoutError` if `byte_count`, the decompressed size of the input `name`, exceeds the limit."""
    if byte_count > MAX_DOCUMENT_BYTES:
        raise ReadoutError(
            f"{name} is over the limit of 1 GB, decompressed, for a JSON document, a workbook or standard input. "
            "Save it as a JSON Lines file."
        )


@lru_cache(maxsize=1)  # A pipe can be read only once, but a command such as `track` loads its data repeatedly.
def _read_stdin(stdin: TextIO | None) -> bytes:
    if stdin is None or stdin.isatty():
        raise ReadoutError("`-` reads standard input, but no file or pipe is connected to it.")
    content = stdin.buffer.read(MAX_DOCUMENT_BYTES + 1)
    validate_document_size(len(content), STDIN_NAME)
    return content
