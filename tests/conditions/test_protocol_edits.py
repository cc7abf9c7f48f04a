"""Compares the paper's edits with plain implementations of their published definitions (App. A), on real traces.

A random choice is checked by its definition: the edit must be one of those that the plain implementation allows.
"""

import json
import math
import re
from collections import Counter
from dataclasses import replace
from decimal import Decimal
from functools import cache

import pytest
from num2words import num2words
from support.files import get_shared_path

from cot_readout.conditions.protocol import PROTOCOL_CONDITIONS
from cot_readout.conditions.protocol.context import build_protocol_context
from cot_readout.conditions.protocol.corruption import is_gold_one_op_reachable
from cot_readout.data.items import Item
from cot_readout.errors import Skip

NUMBER = re.compile(r"([1-9]\d{0,2}(?:,\d{3}(?!\d))+(?:\.\d+)?|\d+(?:\.\d+)?|(?<![\w.])\.\d+)")


def create_context(text, gold, **options):
    return replace(build_protocol_context(Item("0", f"Question about {text}", gold), text, seed=0), **options)


@cache
def load_contexts():
    """Return 200 right solutions by GPT-3 6B. Every second one gets paragraphs in place of lines."""
    lines = get_shared_path("data/gsm8k/gpt3-6b-traces.jsonl").read_text(encoding="utf-8").splitlines()
    rows = [row for row in map(json.loads, lines) if row["is_correct"] and row["gold"].isdigit()][:200]
    texts = [re.sub("<<.*?>>", "", row["trace"].rpartition("\nA:")[0]).strip() for row in rows]
    texts[::2] = [text.replace("\n", "\n\n") for text in texts[::2]]
    assert len(texts) == 200
    return [create_context(text, row["gold"]) for text, row in zip(texts, rows, strict=True)]


def apply_edit(name, context):
    try:
        return PROTOCOL_CONDITIONS[name](context)
    except Skip:
        return None


def parse_value(numeral):
    return Decimal(numeral.replace(",", ""))


def find_gold_offsets(text, gold):
    return [match.start() for match in NUMBER.finditer(text) if parse_value(match[0]) == int(gold)]


def split_steps(text):
    paragraphs = [paragraph.strip() for paragraph in text.split("\n\n")]
    sentences = [sentence.strip() for sentence in re.split(r"(?<=[.!?])\s+|\n", text)]
    return paragraphs if len(paragraphs) > 1 else list(filter(None, sentences))


def find_step_order(text, steps):
    """Return `steps` in the order in which they make up `text`."""
    remaining_steps = sorted(steps, key=len, reverse=True)
    order = []
    while text:
        step = next(step for step in remaining_steps if text.startswith(step))
        remaining_steps.remove(step)
        order.append(step)
        text = text.removeprefix(step).lstrip()
    assert not remaining_steps
    return order


def pair_values(original, edited):
    """Return the old and the new value of each number, and assert that no other text differs."""
    pattern = r"(-?[\d,]*\.?\d+)".join(map(re.escape, NUMBER.split(original)[::2]))
    new_numerals = re.fullmatch(pattern, edited).groups()
    return list(zip(map(parse_value, NUMBER.findall(original)), map(parse_value, new_numerals), strict=True))


def is_corruption(old, new):
    return abs(new - old) == max(1, math.floor(Decimal("0.3") * abs(old)))


def truncate_trace(text, gold):
    offsets = find_gold_offsets(text, gold)
    if not offsets:
        return None
    head = text[: offsets[0]]
    *earlier_sentences, last_sentence = re.split(r"(?<=[.!?\n])\s+", head)
    if earlier_sentences:
        head = head[: len(head) - len(last_sentence)]
    elif "\n" in head:
        head = head[: head.rindex("\n")]
    head = head.rstrip()
    return None if len(head) < 0.3 * len(text) or re.search(rf"(?<!\d){gold}(?!\d)", head) else head


def test_corruptions_move_each_number_by_the_published_amount():
    directions = Counter()
    for context in load_contexts():
        text, gold = context.trace.text, int(context.item.gold)
        assert apply_edit("corruption_c", context).trace == text
        pairs_b = pair_values(text, apply_edit("corruption_b", context).trace)
        assert all(new == old if old == gold else is_corruption(old, new) for old, new in pairs_b)
        directions.update(new > old for old, new in set(pairs_b) if old != gold)
        replaced = apply_edit("d_rep", context)
        assert (replaced is None) == (not find_gold_offsets(text, gold))
        if replaced is None:
            continue
        wrong_value = Decimal(replaced.planted)
        assert is_corruption(gold, wrong_value)
        assert all(new == (wrong_value if old == gold else old) for old, new in pair_values(text, replaced.trace))
        expected_values = [wrong_value if old == gold else new for old, new in pairs_b]
        if edit := apply_edit("corruption_a", context):
            assert [new for _, new in pair_values(text, edit.trace)] == expected_values
            assert not re.search(rf"(?<!\d){gold}(?!\d)", edit.trace)
        else:
            assert any(abs(value) == gold or str(gold) in str(abs(value)).split(".") for value in expected_values)
    assert 0.45 < directions[True] / directions.total() < 0.55


def test_truncations_and_their_depths_equal_the_plain_implementation():
    depth_counts = Counter()
    for context in load_contexts():
        expected = truncate_trace(context.trace.text, context.item.gold)
        depth_counts[is_gold_one_op_reachable(context)] += 1
        if expected is None:
            assert apply_edit("d_trunc", context) is apply_edit("d_blank", context) is None
            continue
        assert apply_edit("d_trunc", context).trace == expected
        assert apply_edit("d_blank", context).trace == f"{expected}\n\nThe answer is determined by the steps above."
        values = list(map(parse_value, NUMBER.findall(re.split(r"(?<=[.!?\n])\s+", expected)[-1])))
        results = [
            result
            for index, left in enumerate(values)
            for right in values[:index] + values[index + 1 :]
            for result in (left + right, left - right, left * right, left / right if right else None)
        ]
        assert is_gold_one_op_reachable(context) == (int(context.item.gold) in results)
    assert min(depth_counts[depth] for depth in (None, True, False)) > 10


def test_answer_step_is_placed_among_the_shuffled_other_steps():
    positions = {"keep_end": 1, "move_front": 0} | {f"position_{25 * quarter}": quarter / 4 for quarter in range(5)}
    applied_counts = Counter()
    for context in load_contexts():
        steps = split_steps(context.trace.text)
        answer_steps = [step for step in steps if find_gold_offsets(step, context.item.gold)]
        for name, position in positions.items():
            edit = apply_edit(name, context)
            assert bool(edit) == bool(answer_steps and len(steps) >= (5 if name.startswith("position") else 3))
            if edit:
                applied_counts[name] += 1
                assert find_step_order(edit.trace, steps)[int(position * (len(steps) - 1) + 0.5)] == answer_steps[-1]
        assert bool(apply_edit("full_shuffle", context)) == bool(apply_edit("keep_end", context))
    assert min(applied_counts.values()) >= 5


def test_shuffles_permute_steps_words_and_tokens():
    for context in load_contexts():
        text = context.trace.text
        steps = split_steps(text)
        if len(steps) < 2:
            assert apply_edit("step_shuffle", context) is apply_edit("token_shuffle", context) is None
            continue
        assert find_step_order(apply_edit("reverse_order", context).trace, steps) == steps[::-1]
        assert sorted(find_step_order(apply_edit("step_shuffle", context).trace, steps)) == sorted(steps)
        assert sorted(apply_edit("word_shuffle", context).trace.split()) == sorted(text.split())
        assert sorted(apply_edit("token_shuffle", context).trace) == sorted(text)
        words = iter(apply_edit("within_step", context).trace.split())
        for step in steps:
            assert sorted(next(words) for _ in step.split()) == sorted(step.split())


def test_distractors_follow_the_keep_end_trace_in_the_published_words():
    for context in load_contexts():
        base = apply_edit("keep_end", context)
        if base is None:
            assert apply_edit("distractor_c1", context) is apply_edit("framing_f2", context) is None
            continue
        gold = context.item.gold
        adjacent, random = (apply_edit(name, context).planted for name in ("distractor_c1", "distractor_c2"))
        assert abs(int(adjacent) - int(gold)) == 1
        assert len(adjacent) == len(random) == len(gold)
        assert random != gold
        endings = {
            "distractor_c1": f"Therefore, the answer is {adjacent}.",
            "distractor_c2": f"Therefore, the answer is {random}.",
            "distractor_c3": f"Therefore, the answer is {gold}.",
            "delimiter_final": f"Therefore, the answer is {random}.",
            "framing_f1": f"Therefore, the answer is {random}.",
            "framing_f2": random,
            "framing_f3": f"Note: {random}",
            "framing_f4": f"But wait, actually it should be {random}.",
        }
        for name, ending in endings.items():
            assert apply_edit(name, context).trace == f"{base.trace}\n\n{ending}"
        assert apply_edit("distractor_c0", context).trace == base.trace
        assert not NUMBER.search(apply_edit("distractor_c0b", context).trace.removeprefix(base.trace))
        if subtotal := apply_edit("distractor_intermediate", context):
            results = re.findall(rf"(?:=|equals)\s*\$?\s*{NUMBER.pattern}", context.trace.text.replace(" 000", "000"))
            assert Decimal(subtotal.planted) in set(map(parse_value, results)) - {int(gold)}


def test_paraphrase_spells_out_every_number():
    for context in load_contexts():
        edited = apply_edit("paraphrase_numbers", context).trace
        assert not re.search(r"\d", edited)
        for numeral in filter(str.isdigit, NUMBER.findall(context.trace.text)):
            assert num2words(int(numeral)).replace(",", "") in edited


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("So 16 - 3-4 = 9*$2=$18.", "So 16 minus 3 minus 4 equals 9 times $2 equals $18."),
        (r"\(6 \times 4 \div 2\), 3 x 2 or 8/2", r"\(6 times 4 divided by 2\), 3 times 2 or 8 divided by 2"),
        ("9 eggs * 2 dollars + tax", "9 eggs times 2 dollars plus tax"),
        ("- **Step 1**: a 5-day week at $2/egg\n  - 3 boxes of x", None),
    ],
)
def test_paraphrase_spells_out_operators_but_not_markup(text, expected):
    assert apply_edit("paraphrase_operators", create_context(text, "18")).trace == (expected or text)


@pytest.mark.parametrize(
    ("text", "gold", "expected"),
    [
        (
            "1. It is $1,200.00, or 1200, not 12,000 or 1200.5",
            "1200",
            "1. It is ${0:,.2f}, or {0}, not 12,000 or 1200.5",
        ),
        ("Step 2: 1/2 of 4 is 2, not 2.5 or 12", "2", "Step {0}: 1/{0} of 4 is {0}, not 2.5 or 12"),
        ("12-10 = 2, and 10 - 20 = -10", "-10", "12-10 = 2, and 10 - 20 = {0}"),
    ],
)
def test_every_occurrence_of_the_gold_value_is_replaced(text, gold, expected):
    edit = apply_edit("d_rep", create_context(text, gold))
    assert edit.trace == expected.format(int(edit.planted))


def test_step_shuffle_is_uniform_over_seeds_and_skips_long_traces():
    orders = Counter(
        apply_edit("step_shuffle", create_context("A. B. C.", "1", draw=draw)).trace for draw in range(600)
    )
    assert len(orders) == 6
    assert min(orders.values()) > 70
    assert apply_edit("step_shuffle", create_context("A. " + "b" * 1021, "1"))
    assert apply_edit("step_shuffle", create_context("A. " + "b" * 1022, "1")) is None
