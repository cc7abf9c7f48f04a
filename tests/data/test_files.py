"""Compressed files, workbooks, standard input, and the files that a directory scan skips."""

import gzip
import io
import json
from compression import zstd
from pathlib import Path

import pandas
import pytest
from openpyxl import Workbook
from support.commands import invoke_readout
from support.files import TESTS_DIRECTORY, write_json_lines
from support.scans import CORRECT_ROWS, load_outputs, run_quiet_scan

from cot_readout import ReadoutError
from cot_readout.data.formats import MAX_ROW_CHARS, input_file
from cot_readout.data.sources import load_data

ROWS = CORRECT_ROWS[:3]
CONTENT_BY_SUFFIX = {
    "jsonl": "\n".join(map(json.dumps, ROWS)).encode(),
    "json": json.dumps({"rows": ROWS}).encode(),
    "csv": pandas.DataFrame(ROWS).to_csv(index=False).encode("utf-8-sig"),
}
COMPRESSORS = {"gz": gzip.compress, "zst": zstd.compress}
TABLE = [list(ROWS[0]), *(list(row.values()) for row in ROWS)]


def write_workbook(**rows_by_title):
    workbook = Workbook()
    for title, rows in rows_by_title.items():
        worksheet = workbook.create_sheet(title)
        for row in rows:
            worksheet.append(row)
    workbook.save("a.xlsx")
    return "a.xlsx"


def set_stdin(monkeypatch, content):
    monkeypatch.setattr("sys.stdin", io.TextIOWrapper(io.BytesIO(content)))


@pytest.mark.parametrize("compression", COMPRESSORS)
@pytest.mark.parametrize("suffix", CONTENT_BY_SUFFIX)
def test_compressed_file_is_read(suffix, compression):
    path = Path(f"a.{suffix}.{compression}")
    path.write_bytes(COMPRESSORS[compression](CONTENT_BY_SUFFIX[suffix]))
    assert load_data(path).items == load_data(ROWS).items


def test_compressed_inspect_log_is_read():
    path = TESTS_DIRECTORY / "logs/inspect/log.json"
    Path("log.json.gz").write_bytes(gzip.compress(path.read_bytes()))
    assert load_outputs("log.json.gz").items == load_outputs(path).items


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("a.jsonl.gz", gzip.compress(CONTENT_BY_SUFFIX["jsonl"])[:-20]),
        ("a.jsonl.zst", zstd.compress(CONTENT_BY_SUFFIX["jsonl"])[:-20]),
        ("a.jsonl.gz", b"plain text"),
        ("a.jsonl.zst", b"plain text"),
        ("a.xlsx", b"plain text"),
    ],
    ids=["truncated-gz", "truncated-zst", "invalid-gz", "invalid-zst", "invalid-xlsx"],
)
def test_corrupt_file_is_rejected(name, content):
    Path(name).write_bytes(content)
    with pytest.raises(ReadoutError, match=name):
        load_outputs(name)


def test_row_limit_applies_after_decompression():
    Path("a.jsonl.zst").write_bytes(zstd.compress(b"x" * (MAX_ROW_CHARS + 1)))
    with pytest.raises(ReadoutError, match="line 1: the row is over the limit"):
        load_outputs("a.jsonl.zst")


@pytest.mark.parametrize("name", ["a.json.gz", "a.xlsx", "-"])
def test_document_limit_applies_after_decompression(name, monkeypatch):
    content = json.dumps(ROWS * 100).encode()
    Path("a.json.gz").write_bytes(gzip.compress(content))
    write_workbook(results=TABLE)
    set_stdin(monkeypatch, content)
    monkeypatch.setattr(input_file, "MAX_DOCUMENT_BYTES", 10_000)
    with pytest.raises(ReadoutError, match="over the limit"):
        load_outputs(name)


def test_workbook_table_is_found_below_title_rows():
    path = write_workbook(notes=[["score"], [1]], results=[["Results"], [], *TABLE[:2], [], *TABLE[2:]])
    assert load_data(path).items == load_data(ROWS).items


def test_workbook_with_several_tables_is_rejected():
    with pytest.raises(ReadoutError, match="`llama`, `qwen`"):
        load_data(write_workbook(llama=TABLE, qwen=TABLE))


@pytest.mark.parametrize("suffix", CONTENT_BY_SUFFIX)
def test_stdin_can_be_loaded_repeatedly(suffix, monkeypatch):
    set_stdin(monkeypatch, CONTENT_BY_SUFFIX[suffix])
    assert load_data("-").items == load_data("-").items == load_data(ROWS).items


def test_scan_command_reads_stdin(monkeypatch):
    set_stdin(monkeypatch, CONTENT_BY_SUFFIX["jsonl"])
    summary = json.loads(invoke_readout("scan", "-", "--json", "--no-report").stdout)
    assert summary["files"]["stdin"]["correct"] == 3


def test_directory_scan_names_every_skipped_file():
    Path("logs/.cache").mkdir(parents=True)
    write_json_lines(Path("logs/a.jsonl"), ROWS)
    skipped_names = ["notes.txt", "b.txt.gz", "old.xls", "listing.json", "config.json", ".hidden.jsonl"]
    for name in skipped_names:
        Path("logs", name).write_text("{}")
    Path("logs/broken.jsonl").symlink_to("missing")
    notes = " ".join(run_quiet_scan("logs").settings.notes)
    assert [name for name in [*skipped_names, ".cache", "broken.jsonl"] if name not in notes] == []
