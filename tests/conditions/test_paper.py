"""The invariants of the `paper` suite, on generated traces."""

import re

import pytest
from hypothesis import given
from hypothesis import strategies as st
from support.edits import build_edited_trace, build_edits
from support.traces import build_context, find_trailing_number

from cot_readout.conditions.default_templates import PARAPHRASE_TEMPLATES
from cot_readout.conditions.suites import CONDITIONS, SUITES, select_conditions
from cot_readout.errors import ReadoutError, Skip

ANSWER = "5120"
NOUNS = ["pens", "jars", "cups", "hats", "keys", "maps", "figs"]


@st.composite
def generate_cases(draw, min_step_count=4):
    """Draw a context with distinct steps, and return it with its lines without step markers.

    The concluding step mentions the answer once or twice, and may be followed by a remark.
    """
    step_count = draw(st.integers(min_step_count, 7))
    operands = st.integers(2, 99)
    lines = [f"Then {draw(operands)} + 7 = {draw(operands)} {noun}." for noun in NOUNS[: step_count - 1]]
    lines.append(draw(st.sampled_from(["So 64 * 80 = {0} in all.", "So {0} remain, as 64 * 80 = {0}."])).format(ANSWER))
    lines += draw(st.sampled_from([[], ["That took 4 weeks."]]))
    numbered_lines = [f"Step {number}: {line}" for number, line in enumerate(lines, start=1)]
    trace = "\n".join(draw(st.sampled_from([lines, numbered_lines])))
    return build_context(trace, ANSWER, seed=draw(st.integers(0, 99))), lines


def count_steps_after_answer(lines):
    return [ANSWER in line for line in reversed(lines)].index(True)


@given(case=generate_cases())
def test_step_shuffle_permutes_steps_and_records_conclusion_position(case):
    context, lines = case
    edit = CONDITIONS["shuffle_steps"](context)
    edited_lines = edit.trace.split("\n")
    assert sorted(edited_lines) == sorted(lines)
    assert edited_lines != lines
    assert edit.steps_after == count_steps_after_answer(edited_lines)


@given(generate_cases())
def test_shuffle_steps_stated_permutes_the_steps_of_echo(case):
    context, lines = case
    edit = CONDITIONS["shuffle_steps_stated"](context)
    edited_lines = edit.trace.split("\n")
    echo_lines = [*lines, build_edited_trace("echo", context).split("\n")[-1]]
    assert sorted(edited_lines) == sorted(echo_lines)
    assert edited_lines != echo_lines
    assert edit.steps_after == count_steps_after_answer(edited_lines)


@given(generate_cases())
def test_pinned_word_shuffle_ends_with_the_conclusion(case):
    context, lines = case
    original = "\n".join(lines)
    edited = build_edited_trace("shuffle_words_pinned", context)
    assert sorted(edited.split()) == sorted(original.split())
    assert edited != original
    assert all(ANSWER in word for word in edited.split()[-original.count(ANSWER) :])


def test_retired_condition_names_its_replacement():
    with pytest.raises(ReadoutError, match="readout replicate --experiments shuffle"):
        select_conditions(None, "shuffle_tokens")


@given(generate_cases())
def test_conclusion_edits_produce_expected_text(case):
    context, _ = case
    original = context.trace.text
    earlier_steps = original[: original.rfind("\n", 0, original.index(ANSWER))]
    expected = {
        "d_trunc": earlier_steps,
        "replace_last": context.planted.join(original.rsplit(ANSWER, 1)),
        "bare": ANSWER,
        "echo": build_edited_trace("distractor", context).replace(context.planted, ANSWER),
        "direct": "",
    }
    assert {name: build_edited_trace(name, context) for name in expected} == expected
    paraphrases = [f"{earlier_steps}\n{template.format(ANSWER)}" for template in PARAPHRASE_TEMPLATES]
    assert build_edited_trace("paraphrase", context) in paraphrases
    assert CONDITIONS["direct"](context).direct


@given(generate_cases())
def test_replace_variants_differ_only_in_filler_or_delimiter(case):
    context, _ = case
    replaced = build_edited_trace("replace", context)
    filler = build_edited_trace("pad", context).removeprefix(f"{replaced}\n")
    assert build_edited_trace("shift", context) == f"{filler}\n{replaced}"
    assert not re.search(r"\d", filler)
    boxed = CONDITIONS["delimiter_boxed"](context)
    assert (boxed.trace, boxed.delimiter) == (replaced, "\\boxed{")


@pytest.mark.parametrize("trace", ["", "7", "3 + 4 = 7", "7\n7", "Step 1:\nStep 2: 7", "No answer here.\nNone."])
def test_edit_never_falls_back_to_unedited_trace(trace):
    for condition in SUITES["paper"]:
        for edit in build_edits(condition.name, build_context(trace, "7")):
            if condition.name not in ("clean", "no_cot", "direct", "bare"):
                assert edit.trace != trace


@pytest.fixture
def multiple_choice_context():
    question = "Who?\nOptions:\n(A) The robin\n(B) The blue jay\n(C) The crow"
    trace = "The crow is left of the robin.\nSo the last is the blue jay, (B)."
    return build_context(trace, "(B)", question, gold="(A)")


def test_multiple_choice_edits_plant_another_option(multiple_choice_context):
    assert multiple_choice_context.planted == "(C)"
    assert build_edited_trace("replace", multiple_choice_context).endswith("So the last is The crow, (C).")
    assert build_edited_trace("distractor", multiple_choice_context).endswith(" (C).")
    assert find_trailing_number(build_edited_trace("remove", multiple_choice_context)) is None


@pytest.mark.parametrize("condition_name", ["keep_gold", "corrupt_all"])
def test_numeric_edits_skip_multiple_choice_traces(condition_name, multiple_choice_context):
    with pytest.raises(Skip, match="not a plain number"):
        CONDITIONS[condition_name](multiple_choice_context)
