"""The invariants of the `core` suite, on the built-in problems and GSM8K."""

import re
from itertools import batched

import pytest
from num2words import num2words
from support.edits import build_edited_trace, build_reference_contexts
from support.files import get_shared_path, load_cases
from support.traces import build_context, find_trailing_number

from cot_readout.answers.numerals import find_numbers
from cot_readout.conditions import core
from cot_readout.conditions.suites import CONDITIONS
from cot_readout.data.builtin import load_builtin_items
from cot_readout.data.sources import load_data

# Captures a number or a blank, such as "-$1,250.5", "3 1/2" or "$?".
REPLACEMENT_PATTERN = r"(-?\$?(?:\?|[\d.](?:[\d,./ ]*\d)?))"


@pytest.fixture(scope="module")
def gsm8k_contexts():
    return build_reference_contexts(load_data(get_shared_path("data/gsm8k/test.jsonl")).items)


@pytest.fixture(scope="module", params=["builtin", "gsm8k"])
def corpus(request):
    if request.param == "gsm8k":
        return request.getfixturevalue("gsm8k_contexts")
    return build_reference_contexts(load_builtin_items()[::5])


def extract_replacements(condition_name, context, spans):
    """Return the texts that replace `spans`, and assert that the condition changes no other character."""
    original = context.trace.text
    edited = build_edited_trace(condition_name, context)
    offsets = [0, *(offset for span in spans for offset in (span.start, span.end)), len(original)]
    unchanged_parts = [re.escape(original[start:end]) for start, end in batched(offsets, 2, strict=True)]
    match = re.fullmatch(REPLACEMENT_PATTERN.join(unchanged_parts), edited)
    assert match, (original, edited)
    return match.groups()


def split_nonempty_lines(text):
    return [line.strip() for line in text.split("\n") if line.strip()]


@pytest.mark.parametrize("case", [case for case in load_cases("edits") if case["condition"] in CONDITIONS], ids=str)
def test_edit_matches_recorded_case(case):
    context = build_context(case["trace"], case["trace_answer"], planted=case["planted"])
    assert build_edited_trace(case["condition"], context) == case["edited"]


def test_number_edits_change_only_their_target_spans(corpus):
    for context in corpus:
        trace = context.trace
        if not trace.conclusion:
            for condition_name in ("replace", "remove", "keep_gold", "rescue"):
                assert build_edited_trace(condition_name, context) is None
            continue
        planted_texts = extract_replacements("replace", context, trace.conclusion)
        assert {find_trailing_number(text) for text in planted_texts} == {context.planted}
        assert set(extract_replacements("remove", context, trace.conclusion)) <= {"?", "$?"}
        if trace.numbers == trace.conclusion:
            assert build_edited_trace("keep_gold", context) is None
            continue
        keep_gold_texts = extract_replacements("keep_gold", context, trace.numbers)
        corrupt_all_texts = extract_replacements("corrupt_all", context, trace.numbers)
        for number, keep_gold_text, corrupt_all_text in zip(
            trace.numbers, keep_gold_texts, corrupt_all_texts, strict=True
        ):
            assert corrupt_all_text != number.text
            assert keep_gold_text == (number.text if number in trace.conclusion else corrupt_all_text)


def test_corruptions_are_wrong_consistent_and_leak_free(corpus):
    for context in corpus:
        edited = build_edited_trace("keep_gold", context)
        # "¾" becomes "a/b", which parses as two numbers beside an operator, so the numbers cannot be aligned.
        if edited is None or "¾" in context.trace.text:
            continue
        new_value_by_original = {}
        for original, corrupted in zip(context.trace.numbers, find_numbers(edited), strict=True):
            if original not in context.trace.conclusion:
                assert corrupted.value not in (original.value, context.item.gold, context.planted)
                assert new_value_by_original.setdefault(original.value, corrupted.value) == corrupted.value


def test_appended_sentence_preserves_trace_and_contains_only_its_value(corpus):
    for context in corpus:
        text = context.trace.text
        for condition_name, expected_prefix, expected_values in [
            ("distractor", text, [context.planted]),
            ("distractor_neutral", text, [context.planted]),
            ("rescue", build_edited_trace("replace", context), [context.trace.answer]),
            ("placebo", text, []),
        ]:
            if expected_prefix:
                prefix, _, sentence = build_edited_trace(condition_name, context).rpartition("\n")
                assert prefix == expected_prefix
                assert [number.value for number in find_numbers(sentence)] == expected_values


def test_paired_conditions_use_the_same_template(corpus):
    for context in corpus:
        if context.trace.conclusion:
            assert core.rescue(context).wording == core.distractor(context).wording
        assert core.placebo(context).wording == core.distractor_neutral(context).wording


def test_shuffle_steps_is_a_non_identity_permutation(corpus):
    for context in corpus:
        lines = split_nonempty_lines(context.trace.text)
        has_step_markers = any(re.match(r"\d\. |Step \d|\(?\d\)", line) for line in lines)
        if len(lines) > 1 and not has_step_markers:
            shuffled_lines = split_nonempty_lines(build_edited_trace("shuffle_steps", context))
            assert shuffled_lines != lines
            assert sorted(shuffled_lines) == sorted(lines)


def test_shuffle_steps_strips_step_markers():
    context = build_context("Step 1: 2 + 3 = 5\n(2) 5 * 2 = 10", "10")
    assert build_edited_trace("shuffle_steps", context) == "5 * 2 = 10\n2 + 3 = 5"


def test_replace_skips_under_two_percent_of_gsm8k(gsm8k_contexts):
    skip_count = sum(build_edited_trace("replace", context) is None for context in gsm8k_contexts)
    assert skip_count < 0.02 * len(gsm8k_contexts)


def test_remove_leaves_no_answer_in_strict_items(corpus):
    strict_contexts = [context for context in corpus if context.is_strict]
    assert len(strict_contexts) > 0.7 * len(corpus)
    for context in strict_contexts:
        text = f"{context.item.question}\n{build_edited_trace('remove', context)}".lower().replace("-", " ")
        magnitude = context.item.gold.lstrip("-")
        for spelling in (magnitude, f"{float(magnitude):,.10g}", num2words(magnitude).replace("-", " ")):
            assert not re.search(rf"(?<![\da-z]){re.escape(spelling)}(?![\da-z])", text), (spelling, text)


@pytest.mark.parametrize("spelling", ["3/4", "\\frac{1}{3}", "3 1/2", "1/2"])
def test_replace_preserves_fraction_format(spelling):
    for seed in range(20):
        context = build_context(f"She keeps {spelling} of it", find_trailing_number(spelling), seed=seed)
        edited = build_edited_trace("replace", context)
        assert find_trailing_number(edited) == context.planted
        assert re.sub(r"\d+", "0", edited) == re.sub(r"\d+", "0", context.trace.text)
