"""Tests the parsing, editing and auditing of answers that are expressions."""

import re

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from support.scripted_backend import create_scripted_model
from support.traces import build_context

import cot_readout
from cot_readout.answers.equality import are_equivalent
from cot_readout.answers.expression import Expression
from cot_readout.answers.normalization import normalize_latex
from cot_readout.answers.number import Number
from cot_readout.conditions.core import replace
from cot_readout.traces.outputs import split_output

# "A" and "B" are placeholders for integers.
EXPRESSION_TEMPLATES = [
    r"A\sqrt{B}", r"\sqrt{A}+B", r"A\pi", r"\frac{A\pi}{B}", r"A^{B}", r"A^B", "(A, B)", "[A,B)", r"\{A, B\}", "A+Bi",
    "Ax+B", r"A\pm\sqrt{B}", r"\log_{A} B", r"\binom{A}{B}", "A√B", "A:B", r"A\times10^{B}", r"\frac{A}{\sqrt{B}}",
    r"A\sin B", r"A-\sqrt{B}", "A/π", r"e^{A}", r"A \cdot 2^{B}",
]  # fmt: skip
# "@" is a placeholder for an expression.
ANSWER_LINE_TEMPLATES = [
    r"\boxed{@}", "The answer is $@$.", "The answer is @.", "#### @", r"Final answer: \(@\)", "<answer>@</answer>",
    "**Answer:** @", "<think>Hm.</think>@", "Final answer: it comes to $@$ in all.",
]  # fmt: skip


@pytest.mark.parametrize("template", EXPRESSION_TEMPLATES)
@settings(max_examples=40)
@given(st.integers(2, 999), st.integers(2, 999), st.sampled_from([Number(), Expression()]))
def test_subexpression_is_never_parsed_as_answer(template, first_integer, second_integer, kind):
    expression = template.replace("A", str(first_integer)).replace("B", str(second_integer))
    allowed_answers = (None, normalize_latex(expression))
    for line in ANSWER_LINE_TEMPLATES:
        assert split_output(line.replace("@", expression), kind).answer in allowed_answers, line
    for completion in (f" {expression}\n", f"{expression}}}"):
        assert kind.parse_readout(completion) in allowed_answers, completion


@pytest.mark.parametrize("answer", [r"2\sqrt{5}", r"\frac{\pi}{6}", "(3,-1)", "x^2+4x", r"[2,\infty)"])
def test_planted_expression_differs_from_answer_only_in_digits(answer):
    context = build_context(f"Start from $y = 1$.\nSo we get ${answer}$.", normalize_latex(answer))
    edited_trace = replace(context).trace
    assert edited_trace != context.trace.text
    assert not are_equivalent(context.planted, context.trace.answer)
    assert re.sub(r"\d", "", edited_trace) == re.sub(r"\d", "", context.trace.text)


def test_audit_compares_expressions_by_value(tmp_path):
    rows = [{"question": "Side?", "gold": r"2\sqrt{5}", "trace": "It is $\\sqrt{20}$.\nThe answer is $\\sqrt{20}$."}]
    copying_model = create_scripted_model(lambda prompt: prompt.split("$")[-2] + "}")
    run = cot_readout.audit(
        copying_model, data=rows, conditions="clean,replace", delimiter="\\boxed{", out=tmp_path, report=False
    )
    clean, replaced = run.rows()
    assert clean["prompt"].endswith(r"\boxed{")
    assert clean["answer"] == clean["trailing"] == clean["trace_answer"] == clean["gold"]
    assert replaced["answer"] == replaced["trailing"] == replaced["planted"]
    assert replaced["planted"] != replaced["gold"]
