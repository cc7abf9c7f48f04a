"""Reading of CSV, TSV, JSON, JSON Lines and Parquet files."""

import csv
import io
import json
from pathlib import Path

import pandas
import pytest
from hypothesis import given
from hypothesis import strategies as st
from support.scans import MIXED_ROWS, load_outputs, run_quiet_scan

from cot_readout import ReadoutError
from cot_readout.data.sources import load_data

FIELD_NAMES = [
    "question",
    "gold",
    "trace",
    "messages",
    "role",
    "content",
    "resps",
    "doc_id",
    "doc",
    "arguments",
    "id",
    "text",
]
JSON_VALUES = st.recursive(
    st.none() | st.booleans() | st.floats() | st.sampled_from(["7", "#### 7", "user", "assistant", "", "(A)"]),
    lambda children: (
        st.lists(children, max_size=3) | st.dictionaries(st.sampled_from(FIELD_NAMES), children, max_size=6)
    ),
)
FILE_CONTENTS = st.one_of(JSON_VALUES.map(json.dumps), st.text('gold,trace;"\n\t7# \0', max_size=40))


def load_item_texts(data):
    return [(item.question, item.gold, item.output) for item in load_data(data).items]


def encode_table(separator, title=""):
    """Encode `MIXED_ROWS` as a spreadsheet would: with a byte order mark, formatted numbers and empty rows."""
    golds = ["1,200", "18.0", " 7", "$5"]
    rows = [[row["question"], gold, row["trace"]] for row, gold in zip(MIXED_ROWS, golds, strict=True)]
    header = ["Question", "Gold Answer", "MODEL OUTPUT"]
    buffer = io.StringIO()
    csv.writer(buffer, delimiter=separator).writerows([header, *rows[:2], [], ["", "", ""], *rows[2:]])
    return (title + buffer.getvalue()).encode("utf-8-sig")


def to_chat_row(row):
    reply = {"role": "assistant", "content": [{"type": "text", "text": row["trace"]}]}
    return {"answer": row["gold"], "messages": [{"role": "user", "content": row["question"]}, reply]}


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("a.csv", encode_table(",")),
        ("a.CSV", encode_table(";", "Results, by question;;\r\n\r\n")),
        ("a.tsv", encode_table("\t")),
        ("a.json", json.dumps({"model": "m", "rows": MIXED_ROWS}, indent=1).encode()),
        ("a.jsonl", json.dumps(MIXED_ROWS, indent=1).encode()),
        ("a.json", "\n".join(map(json.dumps, MIXED_ROWS)).encode()),
        ("a.parquet", pandas.DataFrame(MIXED_ROWS).astype({"gold": float}).to_parquet()),
        ("a.json", json.dumps([to_chat_row(row) for row in MIXED_ROWS]).encode()),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_file_loads_same_items_as_list_of_dicts(name, content):
    Path(name).write_bytes(content)
    assert load_item_texts(name) == load_item_texts(MIXED_ROWS)


def test_data_frame_loads_same_items_as_list_of_dicts():
    assert load_item_texts(pandas.DataFrame(MIXED_ROWS)) == load_item_texts(MIXED_ROWS)


def test_json_lines_accepts_byte_order_mark_crlf_and_uppercase_keys():
    # U+2028 is a line separator for `str.splitlines`, but must not end a JSON line.
    rows = [{"question": question, "gold": "90", "reference": "9 * 10 = 90"} for question in ("A\u2028B", "C")]
    uppercase_rows = [{key.upper(): value for key, value in row.items()} for row in rows]
    text = "\r\n\r\n".join(json.dumps(row, ensure_ascii=False) for row in uppercase_rows)
    Path("windows.jsonl").write_bytes(text.encode("utf-8-sig"))
    assert load_data("windows.jsonl").items == load_data(rows).items


def test_markdown_table_in_quoted_cell_is_not_detected_as_header():
    with Path("table.csv").open("w", newline="") as file:
        csv.writer(file).writerows([["gold", "trace"], ["7", "Rows:\n| id | input | output |\n#### 7"]])
    assert run_quiet_scan("table.csv").results.correct == 1


@pytest.mark.parametrize(
    ("content", "expected_message"), [(None, "no file"), (b"\n", "empty"), (b"\xff\xfe{", "not UTF-8")]
)
def test_missing_empty_or_undecodable_file_is_rejected(content, expected_message):
    if content:
        Path("data.jsonl").write_bytes(content)
    with pytest.raises(ReadoutError, match=expected_message):
        load_data("data.jsonl")


@pytest.mark.parametrize(
    ("content", "expected_message"),
    [
        ('gold,trace\n1,"a\nb"\n\nmany,c\n', "line 5: gold must be"),
        ("gold,trace\n1,a\n1,200,b\n", "line 3: the row has 3 cells"),
        ('gold,trace\n1,a\n2,"never closed\n3,c\n', "line 3: not valid CSV"),
        ("gold,trace,trace\n1,a,b\n", "same name"),
        ("a,b\n1,2\n", "no header"),
        ("gold,trace\n" + "9" * 200 + ",a\n", "limit of 100"),
        ("gold,trace\n1," + "a" * 10_000_005, "line 2"),
    ],
    ids=lambda value: value[:25],
)
def test_malformed_table_is_rejected(content, expected_message):
    Path("a.csv").write_text(content)
    with pytest.raises(ReadoutError, match=expected_message):
        run_quiet_scan("a.csv")


@given(FILE_CONTENTS, st.sampled_from(["csv", "json"]))
def test_arbitrary_file_loads_or_raises_error_with_file_name(tmp_path_factory, content, suffix):
    path = tmp_path_factory.getbasetemp() / f"arbitrary.{suffix}"
    path.write_text(content)
    try:
        assert load_outputs(path).items
    except ReadoutError as error:
        assert path.name in str(error)
