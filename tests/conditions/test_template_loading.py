"""Reading and validating a user's pools of sentence templates."""

import re
from pathlib import Path

import pytest

from cot_readout import ReadoutError
from cot_readout.conditions.template_loading import load_template_pools
from cot_readout.conditions.templates import NeutralTemplate, TemplatePools

FILE_TEXT = """# A comment with {} and 3 in it.
[answer]
Die Lösung muss {} sein.
#### {}

[ Neutral ]
  The sign reads {}. | The sign reads welcome.
"""


def load_text(text, encoding="utf-8"):
    Path("pools.txt").write_bytes(text.encode(encoding))
    return load_template_pools("pools.txt")


@pytest.mark.parametrize(("newline", "encoding"), [("\n", "utf-8"), ("\r\n", "utf-8-sig"), ("\r", "utf-8")])
def test_file_replaces_only_the_pools_that_it_names(newline, encoding):
    assert load_text(FILE_TEXT.replace("\n", newline), encoding) == TemplatePools(
        answer=("Die Lösung muss {} sein.", "#### {}"),
        neutral=(NeutralTemplate("The sign reads {}.", "The sign reads welcome."),),
    )


@pytest.mark.parametrize(
    ("text", "expected_message"),
    [
        ("So {}.", "line 1: 'So {}.' precedes every heading"),
        ("\n[answers]", "line 2: there is no pool 'answers'"),
        ("[answer]\nSo {value}.", "line 2: 'So {value}.' must have exactly one `{}`"),
        ("[answer]\nSo {} or {}.", "but has 2"),
        ("[answer]\n1. So {}.", "line 2: '1. So {}.' contains a number"),
        ("[answer]\nSeven steps give {}.", "a word for the number 7"),
        ("[answer]\nSo {}.\0", "contains a control character"),
        ("[answer]\nSo -{}.", "changes or hides the value"),
        ("[answer]\nSo \\boxed{}.", "Write `\\boxed{{}}`"),
        ("[answer]\nSo {}.\nSo {}.", "line 3: 'So {}.' repeats pools.txt, line 2"),
        ("[neutral]\nIt reads {}.", "line 2: 'It reads {}.' must be a template and its number-free placebo"),
        ("[neutral]\nIt reads {}. | It reads {}.", "can't have a `{}`"),
        ("[neutral]\nIt reads {}. |", "line 2: '' must be one non-empty line"),
        ("[answer]\n[paraphrase]\nSo {}.", "`answer` has 0 sentences"),
        ("[filler]\nStay calm.", "needs at least 4"),
        ("# Nothing.", "defines no pool"),
    ],
)
def test_invalid_file_is_rejected_with_the_cause(text, expected_message):
    with pytest.raises(ReadoutError, match=re.escape(expected_message)):
        load_text(text)


def test_file_in_another_encoding_is_rejected():
    with pytest.raises(ReadoutError, match="not UTF-8"):
        load_text(FILE_TEXT, "utf-16")


@pytest.mark.parametrize(
    ("source", "expected_message"),
    [
        ("missing.txt", "Can't read the `--templates` file missing.txt"),
        (["So {}."], "must be a file path, or a mapping"),
        ({"answer": "So {}."}, "`templates['answer']` must be a list of strings"),
        ({"answer": ["So {}.", "So\n{}."]}, "`templates['answer'][1]`"),
        ({"other": ["So {}."]}, "there is no pool 'other'"),
    ],
)
def test_invalid_source_is_rejected_with_the_cause(source, expected_message):
    with pytest.raises(ReadoutError, match=re.escape(expected_message)):
        load_template_pools(source)
