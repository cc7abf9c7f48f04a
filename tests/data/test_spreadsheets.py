"""Rows of totals and accounting formats in tables that a spreadsheet saved."""

from pathlib import Path

import pytest
from support.scans import load_outputs

from cot_readout import ReadoutError

TABLE = "id,question,gold,trace\n1,Cups?,7,#### 7\n"


@pytest.mark.parametrize("line", ["Total,,7,", ",Total,7,", ",Average:,7,"])
def test_total_row_is_excluded(line):
    Path("a.csv").write_text(TABLE + line)
    assert load_outputs("a.csv").left_out == {"they are a table's totals": 1}


@pytest.mark.parametrize("gold", ["(3)", "3-"])
def test_accounting_negative_is_rejected(gold):
    Path("a.csv").write_text(f"{TABLE}2,Hats?,{gold},#### -3")
    with pytest.raises(ReadoutError, match=r"line 3: .*accounting format"):
        load_outputs("a.csv")
