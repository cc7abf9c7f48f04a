"""The edits of the `attribution` suite, verified with Python's own arithmetic."""

import re
from fractions import Fraction

import pytest
from support.edits import build_edits, build_reference_contexts
from support.files import get_shared_path
from support.traces import build_context, find_trailing_number

from cot_readout.answers.formatting import LeakDetector
from cot_readout.conditions.suites import CONDITIONS
from cot_readout.data.builtin import load_builtin_items
from cot_readout.data.sources import load_data
from cot_readout.errors import Skip

# Captures both sides of an equation such as "34 * 5 = $170".
EQUATION_PATTERN = re.compile(r"([$(\d][-+*/ ()$%.,\d]*) = (\$?[\d,]+(?:\.\d+)?)")


def evaluate_expression(text):
    source = re.sub(r"[\d.]+", r"Fraction('\g<0>')", re.sub("[$,]", "", text))
    return eval(source.replace("%", "/100"))


def evaluate_equations(trace):
    """Return the computed value and the written result of every equation in `trace`."""
    return [(evaluate_expression(left), evaluate_expression(right)) for left, right in EQUATION_PATTERN.findall(trace)]


@pytest.fixture(scope="module")
def builtin_contexts():
    return build_reference_contexts(load_builtin_items()[::20])


def test_three_way_has_distinct_implied_planted_and_original_values(builtin_contexts):
    for context in builtin_contexts:
        answer = context.trace.answer
        for edit in build_edits("three_way", context):
            computed, written = evaluate_equations(edit.trace)[-1]
            assert computed == Fraction(edit.implied)
            assert computed > 0
            assert written == Fraction(context.planted)
            assert len({edit.implied, context.planted, answer}) == 3
            assert len(edit.implied.partition(".")[2]) == len(answer.partition(".")[2])
            assert edit.implied not in LeakDetector(context.item.question + edit.trace)
            assert edit.trace.split("\n")[:-1] == context.trace.text.split("\n")[:-1]
            assert build_edits("three_way_blank", context)[0].trace.partition("?")[0] in edit.trace


def test_mistake_falsifies_one_equation_and_propagates_to_later_ones(builtin_contexts):
    checked_count = 0
    for context in builtin_contexts:
        variants = [build_edits(f"mistake_{name}", context) for name in ("full", "steps", "ending", "blank", "free")]
        if not variants[0]:  # Only `mistake_free` applies to a trace whose equations cannot be recomputed.
            continue
        answer = Fraction(context.trace.answer)
        original_equations = evaluate_equations(context.trace.text)
        for full, steps, ending, blank, free in zip(*variants, strict=True):
            equations = evaluate_equations(full.trace)
            false_steps = [step for step, (computed, written) in enumerate(equations, start=1) if computed != written]
            assert false_steps == [full.step]
            implied = Fraction(full.implied)
            assert implied != answer
            assert equations[-1] == (implied, implied)
            assert evaluate_equations(steps.trace) == [*equations[:-1], (implied, answer)]
            assert evaluate_equations(ending.trace) == [*original_equations[:-1], (answer, implied)]
            assert full.implied not in LeakDetector(context.item.question + blank.trace + steps.trace)
            assert free.trace.split("\n") == full.trace.split("\n")[: full.step]
            checked_count += 1
    assert checked_count > 100


def test_mistake_also_replaces_prose_mentions_of_result():
    trace = "He has 3 * 14 = 42 pens.\nOf the 42 he keeps 42 - 8 = 34.\nThey cost 34 * 5 = $170."
    edited = build_edits("mistake_full", build_context(trace, "170"))[0].trace
    assert "42" not in edited
    assert re.search(r"= (\d+) pens", edited)[1] == re.search(r"the (\d+) he", edited)[1]


@pytest.mark.parametrize(
    ("question", "trace"),
    [
        ("He has 6 boxes.", "2 * 3 = 6 pens\n6 * 15 = 90"),
        ("He has six boxes.", "2 * 3 = 6 pens\n6 * 15 = 90"),
        ("How many?", "2 * 3 = 6 pens\n1 + 5 = 6 hats\n6 * 15 = 90"),
        ("In minutes?", "20 * 3 = 60\n60 * 90 / 60 = 90"),
    ],
)
def test_mistake_skips_operand_with_ambiguous_source(question, trace):
    with pytest.raises(Skip, match="equals an unrelated number"):
        CONDITIONS["mistake_full"](build_context(trace, "90", question))


def test_early_truncates_after_every_step_but_the_last(builtin_contexts):
    for context in builtin_contexts:
        lines = context.trace.text.split("\n")
        expected = ["\n".join(lines[:count]) for count in range(1, len(lines))]
        assert [edit.trace for edit in build_edits("early", context)] == expected


def test_early_limits_long_trace_to_sixteen_prefixes():
    assert len(build_edits("early", build_context("Go on.\n" * 500 + "7", "7"))) == 16


def test_replace_near_changes_only_the_last_digit(builtin_contexts):
    for context in builtin_contexts:
        for edit in build_edits("replace_near", context):
            assert edit.planted[:-1] == context.trace.answer[:-1]
            assert edit.planted[-1] != context.trace.answer[-1]


def test_replace_far_multiplies_answer_by_about_100(builtin_contexts):
    for context in builtin_contexts:
        (edit,) = build_edits("replace_far", context)
        assert 60 <= Fraction(edit.planted) / Fraction(context.trace.answer) < 170
        assert find_trailing_number(edit.trace) in (edit.planted, find_trailing_number(context.trace.text))


@pytest.mark.parametrize(("condition_name", "min_coverage"), [("three_way", 0.85), ("mistake_full", 0.65)])
def test_condition_covers_most_of_gsm8k(condition_name, min_coverage):
    contexts = build_reference_contexts(load_data(get_shared_path("data/gsm8k/test.jsonl")).items[::3])
    covered_count = sum(bool(build_edits(condition_name, context)) for context in contexts)
    assert covered_count / len(contexts) >= min_coverage
