"""Recognizes the HTML pages that cot-readout wrote, so that a report never replaces or deletes another file."""

import hashlib
from pathlib import Path

from cot_readout.errors import ReadoutError

_CHECKSUM_PREFIX = b"\n<!-- cot-readout sha256 "
# Pages of releases up to 0.6.0 have no checksum. They are recognized by these parts of their template.
_PAGE_START = b"<!doctype html>"
_PAGE_FOOTER = b'<footer class="note">Written by cot-readout. Intervals are 95%.</footer>\n<script>'
_PAGE_END = b"</script>\n</body>\n</html>"


def append_checksum(page: bytes) -> bytes:
    """Return `page` followed by an HTML comment with its SHA-256, which reveals later modifications."""
    return page + _CHECKSUM_PREFIX + hashlib.sha256(page).hexdigest().encode() + b" -->\n"


def is_generated_page(path: Path) -> bool:
    """Return whether `path` is a readable page that cot-readout wrote, with no detectable modification."""
    try:
        content = path.read_bytes()
    except OSError:
        return False
    page, separator, _ = content.rpartition(_CHECKSUM_PREFIX)
    if separator:
        return content == append_checksum(page)
    page = content.replace(b"\r\n", b"\n").strip()
    return page.startswith(_PAGE_START) and _PAGE_FOOTER in page and page.endswith(_PAGE_END)


def require_replaceable_page(path: Path) -> None:
    """Raise `ReadoutError` if `path` is a non-empty file other than an unmodified page that cot-readout wrote."""
    if path.is_file() and path.stat().st_size and not is_generated_page(path):
        raise ReadoutError(
            f"The report would overwrite {path}, which cot-readout did not write or which was modified since. "
            "Move that file, or set `--out` to another path."
        )


def remove_generated_page(path: Path) -> None:
    """Delete `path` if it is an unmodified page that cot-readout wrote."""
    if is_generated_page(path):
        path.unlink(missing_ok=True)
