"""Tests the parsing of a question's options in each notation, and that names such as "point A" are not options."""

import pytest

from cot_readout.answers.options import parse_options


@pytest.mark.parametrize(
    "question",
    [
        "Pick one.\n(A) 3\n(B) 9\n(C) 5",
        "Pick the largest: (A) 3, (B) 9, (C) 5.",
        "Is the largest (A) 3, (B) 9, or (C) 5?",
        "Which is largest? A) 3 B) 9 C) 5",
        "Which is largest? A. 3 B. 9 C. 5",
        "Which is largest? A: 3; B: 9; C: 5",
        "Which is largest? [A] 3 [B] 9 [C] 5",
        "Which is largest? (A)3(B)9(C)5",
        "Which is largest? (A) 3 (B) 9 (C) 5. Reply with a letter.",
        "Which is largest?\nA. 3   B. 9\nC. 5\nAnswer:",
        "Which is largest?\nA.3\nB.9\nC.5",
        "Which is largest?\n- A) 3\n- B) 9\n- C) 5",
        "Which is largest?\n**A.** 3\n**B.** 9\n**C.** 5",
        "Go from town A. Reach town B. How far is it? A. 3 B. 9 C. 5",
        "If P(A) = 1 and P(B) = 1, which is largest? (A) 3 (B) 9 (C) 5",
        "最大的是（ ）A．3 B．9 C．5",
        "哪个最大？A、3；B、9；C、5。",
        "哪个最大？（A）3 （B）9 （C）5",
        r"Largest? $\textbf{(A)}\ 3 \qquad \textbf{(B)}\ 9 \qquad \textbf{(C)}\ 5$",
        r"Largest? $\textbf{(A) }3\qquad\textbf{(B) }9\qquad\textbf{(C) }5$",
        r"Largest? $\mathrm{(A) \ } 3 \qquad \mathrm{(B) \ } 9 \qquad \mathrm{(C) \ } 5$",
        r"Largest? $(\mathrm{A})\ 3 \quad (\mathrm{B})\ 9 \quad (\mathrm{C})\ 5$",
        r"Largest? $\text{(A)}$ $3$ $\text{(B)}$ $9$ $\text{(C)}$ $5$",
    ],
)
@pytest.mark.parametrize("has_letter_gold", [False, True])
def test_options_are_parsed_in_each_notation(question, has_letter_gold):
    assert [option.text for option in parse_options(question, "", has_letter_gold)] == ["3", "9", "5"]


@pytest.mark.parametrize(
    "question",
    [
        "A train leaves station A. Another leaves station B. When do they meet?",
        "He starts at A. He walks to B. He rests at C. Find the distance.",
        "Let P(A) = 0.3, P(B) = 0.4 and P(C) = 0.1. Find the sum.",
        "Ann (A), Bob (B) and Cy (C) share 9 pens. Find the share of Bob.",
        "Two pipes (A) and (B) fill a tank. Find the time.",
        "Ann stands (at point A) 3 m from Bob (at point B) on a line. Find the midpoint.",
        "The scores were: A: 5, B: 3, C: 8. What is their sum?",
        "Solve both parts. (a) Find x. (b) Find y.",
        "It opened at 9 A.M. in 300 B.C. and closed at 5 P.M.",
        "If A:B = 2:3 and B:C = 4:5, find A:C.",
        "点A、B、C在一条直线上，求AB的长。",
    ],
)
def test_names_in_an_ordinary_question_are_not_options(question):
    assert parse_options(question, "") == ()


def test_lowercase_labels_are_options_if_gold_is_a_letter():
    assert [option.text for option in parse_options("Which? a ) 3 , b ) 9", "", has_letter_gold=True)] == ["3", "9"]
