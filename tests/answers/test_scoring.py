"""Tests the scoring of complete outputs of every answer kind, through `scan`."""

import pytest
from support.files import load_cases

import cot_readout

CHOICE_QUESTION = "Pick one.\n(A) red\n(B) green\n(C) deep blue"
GERMAN_QUESTION = "Wie viel kostet das Heft, und wer zahlt?"

# Each outcome is a scanned row's `status` and `correct`.
CORRECT = ("ok", True)
INCORRECT = ("ok", False)
UNMARKED = ("unmarked", None)
TRUNCATED = ("truncated", None)

# Each case is an output, a gold answer, the expected outcome and an optional question.
NOTATION_CASES = [
    (r"\boxed{7\sqrt{2}}", "7", INCORRECT),
    (r"\boxed{\sqrt{8}}", r"2\sqrt2", CORRECT),
    (r"\boxed{\frac{1}{\sqrt{2}}}", r"\frac{\sqrt{2}}{2}", CORRECT),
    (r"\boxed{1.414}", r"\sqrt{2}", INCORRECT),
    (r"\boxed{0.333333}", r"\frac13", INCORRECT),
    ("The answer is 3π.", "3", INCORRECT),
    ("The answer is 3π.", r"3\pi", CORRECT),
    ("The answer is 2^5.", "32", CORRECT),
    ("The answer is 2^5.", "2", INCORRECT),
    ("#### 5√3", "5", INCORRECT),
    (r"\boxed{5!}", "120", CORRECT),
    (r"\boxed{3 \times 10^{4}}", "30000", CORRECT),
    (r"\boxed{x = 4}", "4", CORRECT),
    (r"\boxed{4x}", "4", INCORRECT),
    (r"\boxed{1 + x}", "x+1", CORRECT),
    (r"\boxed{[1, 4)}", "(1,4)", INCORRECT),
    (r"\boxed{(-\infty, 2] \cup [5, \infty)}", r"[5,\infty)\cup(-\infty,2]", CORRECT),
    (r"\boxed{\{3, 1\}}", r"\{1,3\}", CORRECT),
    (r"\boxed{1 \pm \sqrt{2}}", r"1-\sqrt{2}, 1+\sqrt{2}", CORRECT),
    (r"\boxed{\begin{pmatrix} \frac{1}{2} \\ 3 \end{pmatrix}}", r"\begin{pmatrix} 1/2 \\ 3 \end{pmatrix}", CORRECT),
    (r"\boxed{\text{West}}", r"\text{west}", CORRECT),
    (r"\boxed{\text{east}}", r"\text{west}", INCORRECT),
    (r"\boxed{30^\circ}", "30", CORRECT),
    (r"\boxed{96}", r"96 \mbox{ inches}^2", CORRECT),
    (r"\boxed{3^{\mathrm{rd}} \text{ grade}}", "3", CORRECT),
    (r"\boxed{4} or \boxed{9}", "9", INCORRECT),
    (r"\boxed{9}. Then again, \boxed{}", "9", UNMARKED),
    ("The answer is 4 or 9.", "4", INCORRECT),
    ("The answer is 25%, or 3/0.", "0.25", UNMARKED),
    ("#### 3/0", "3", INCORRECT),
    ("The answer is not 4.", "4", UNMARKED),
    ("Final answer: of 3 cats and 8 dogs, 5 stay.", "5", UNMARKED),
    ("The answer is 1.5 billion.", "1500000000", CORRECT),
    ("The answer is $12k.", "12", INCORRECT),
    ("答案是3万。", "30000", CORRECT),
    ("La respuesta es 2,75.", "2.75", CORRECT),
    ("Antwort: 1.250 Euro", "1250", CORRECT, GERMAN_QUESTION),
    ("Die Antwort ist 3 Millionen.", "3", INCORRECT, GERMAN_QUESTION),
    ("The answer is 4 million.", "4", CORRECT, "How many million people live there?"),
    ('{"steps": "1 + 1", "answer": "\\\\frac{1}{2}"}', "0.5", CORRECT),
    ('{"reasoning": "The answer is 4, or is', "4", TRUNCATED),
    ("<answer> 1,200 </answer>", "1200", CORRECT),
    ("[THINK]The answer is 4.[/THINK]5", "4", INCORRECT),
    ("[THINK]The answer is 4.", "4", TRUNCATED),
    (r"<|begin_of_thought|>\boxed{4}", "4", TRUNCATED),
    ("analysisThe answer is 4.assistantfinalThe answer is 6.", "6", CORRECT),
    ("The answer is 4.</think>I can't tell.", "4", UNMARKED),
    ("#### 4\n\nA farm has 12 hens and sells 5 of them. How many are left?\n12 - 5 = 7\n#### 7", "4", CORRECT),
    ("**Answer: c**", "C", CORRECT, CHOICE_QUESTION),
    (r"\boxed{\textbf{(B)}}", "B", CORRECT, CHOICE_QUESTION),
    ("The answer is deep blue.", "C", CORRECT, CHOICE_QUESTION),
    ("The answer is (A) or (B).", "A", UNMARKED, CHOICE_QUESTION),
    ("It is no shade of red.\ncorrect answer B", "B", CORRECT, CHOICE_QUESTION),
]


def scan_row(output_directory, **row):
    return next(cot_readout.scan([row], out=output_directory, progress=False, report=False).rows())


@pytest.mark.parametrize("case", load_cases("answers"), ids=lambda case: case["kind"])
def test_scan_matches_case_file(tmp_path, case):
    row = scan_row(tmp_path, **{name: case[name] for name in ("question", "gold", "trace", "finished")})
    assert (row["status"], row["correct"]) == (case["status"], case["correct"])
    assert bool(row["false_steps"]) == case["false_equation"]


@pytest.mark.parametrize("case", NOTATION_CASES, ids=lambda case: case[0][:40])
def test_scan_scores_each_notation(tmp_path, case):
    output, gold, expected = case[:3]
    question = case[3] if len(case) > 3 else "What is it?"
    row = scan_row(tmp_path, question=question, gold=gold, trace=output)
    assert (row["status"], row["correct"]) == expected
