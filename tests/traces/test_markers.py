"""The substring filter before the marker search never hides a marker."""

from hypothesis import given, settings
from hypothesis import strategies as st

from cot_readout.traces.markers import _MARKER, iter_markers


@settings(max_examples=300, derandomize=True, database=None, deadline=None)
@given(st.from_regex(_MARKER.pattern.replace("*+", "*"), alphabet=st.characters(codec="utf-8")))
def test_filter_keeps_every_generated_marker(text):
    expected_spans = [marker.span() for marker in _MARKER.finditer(text)]
    assert [marker.span() for marker in iter_markers(text, "####", 0, len(text))] == expected_spans


def test_custom_delimiter_is_a_marker():
    text = "3 + 4 = 7\n>>>RESULT 7"
    assert [marker[0] for marker in iter_markers(text, ">>>RESULT", 0, len(text))] == [">>>RESULT"]
