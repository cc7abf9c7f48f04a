"""Assignment of roles to fields."""

import pytest

from cot_readout import ReadoutError
from cot_readout.data.sources import load_data

AMBIGUOUS_ROW = {"prompt": "Q", "answer": "3", "target": "7", "reply": {"texts": ["#### 3"]}}


def test_two_aliases_of_one_role_are_rejected():
    with pytest.raises(ReadoutError, match=r"`answer`, `target` could each be the gold.*`prompt`"):
        load_data([AMBIGUOUS_ROW])


def test_columns_option_resolves_ambiguous_and_nested_fields():
    (item,) = load_data([AMBIGUOUS_ROW], columns="gold=Target,trace=reply.texts.0").items
    assert (item.question, item.gold, item.output) == ("Q", "7", "#### 3")


@pytest.mark.parametrize("entry", ["solution=text", "gold=", ":gold=text"])
def test_invalid_columns_entry_is_quoted_in_error(entry):
    with pytest.raises(ReadoutError, match=f"invalid entry `{entry}`"):
        load_data([AMBIGUOUS_ROW], columns=entry)
