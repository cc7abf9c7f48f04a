"""Tests that an equation is flagged as false only if all of its text was parsed."""

from random import Random

import pytest

from cot_readout.answers.numerals import find_numbers
from cot_readout.traces.equations import parse_equations

# Each template changes the value of the side that replaces "@", in a way that the parser does not evaluate.
LATEX_TEMPLATES = [
    *(rf"{function} @" for function in (r"\log_{2}", r"\log _{10}", r"\ln", r"\arcsin", r"\det", r"\Gamma", "xyz")),
    *(rf"{term} + @" for term in (r"\frac{1}{2}AB", "f'(0)", "2 a b", "3 xyz", "a_{1}", r"2\pi", "4!", r"\sqrt[3]{8}")),
    *(rf"@ + {term}" for term in ("x", "2i", r"3\,AB", r"5\sqrt{x}", "g(1)", r"\cdots", r"1.\overline{3}")),
    *(r"f(@)", r"g''(@)", r"\lfloor @ \rfloor", r"|@|", r"\overline{@}", r"\sum_{k=1}^{3} @", r"\{@\}", r"e^{@}"),
    *(r"\operatorname{lcm}(4, @)", r"\max(9, @)", r"\left\lceil @ \right\rceil", r"7 \star @", r"7 \bmod @", r"(@)!"),
    *("y +\n@", r"y \cdot \quad @", r"\int_0^2 @", r"\pm @", r"\text{half of } @", r"(@)_{8}"),
]
PROSE_TEMPLATES = [
    *(f"{phrase} @" for phrase in ("3 rows of", "2 boxes with", "half of", "twice", "the square of", "negative")),
    *(
        f"{phrase} @"
        for phrase in ("ten more than", "7 choose", "sinh", "three times", "5 shirts at", "the average of")
    ),
    *(f"{term} + @" for term in ("2nd", "AB", "f'(1)", "3 xy", "Tom's age", "4 dozen", "2 bags of five", "1/2 MN")),
    *("f(@)", "|@|", "(@)!", "(@) squared", "8 # @", "8 ⊕ @", "12 : @", "@ dozen", "@ sets of 4", "y +\n@", "(@)²"),
]


def find_verdicts(text):
    return [equation.holds for equation in parse_equations(text, find_numbers(text))]


@pytest.mark.parametrize(
    "text",
    [
        r"We have f'(0) \cdot 2 = 3 \cdot 2 = 6.",
        "First, f'(1) + 4 = 2 + 4 = 6.",
        r"$\log _{2} \frac{1}{8} = \log _{2} 2^{-3} = -3$",
        r"So $\log _{5} 5^{3}=3$.",
        r"We have $10-\frac{1}{2}AB+3=9$, so AB is 8.",
        r"We solve $\frac{1}{3}MN + 5 = 9$.",
        "That is 3 rows of 5 chairs + 2 chairs = 17 chairs.",
        "We have 2 boxes of 10 eggs - 3 eggs = 17 eggs.",
        r"\[ t + 6 = 0 \quad \text{or} \quad t - 2 = 0 \]",
        r"\[ y = \frac{5}{3}x - \frac{20}{3} + \frac{13}{3} = \frac{5}{3}x - \frac{7}{3} \]",
        "Her new position: 2nd - 3 = 5th",
        "Nikita = (1/2) 278 + 11 = 150 points",
        "50 + 40 = 1 hour and 30 minutes",
        "50 + 40 = 1 hour 30 minutes",
        "5 and 1/2 * 2 = 11",
        "the sum of 5 and 3 * 2 = 11",
        "600 * 5 = 3 thousand",
        "600 * 5 = 3k",
        "20 + 4 = 4!",
        "2 * 5 = 1010 in binary",
        "6 + 5 = 1 PM",
        "3 * 4 = 2\n+ 10",
        "x\n+ 3 + 4 = 10",
        "\\[\nx\n- 3 + 4 = 10\n\\]",
        r"$2 \text{ dozen} + 3 = 27$",
        r"$3 \times 4 = 2 \sqrt[3]{216}$",
        r"$90 + 90 = 1 \pi$",
        r"\(\sin 30^\circ \cdot 2 = 1\)",
        "8 / 2 = 1 in 4",
        "3 + 4 = 2 more than 5",
        "2 hours 30 minutes + 15 minutes = 165 minutes",
        "a third of 9 + 2 = 5",
        "2 bags each holding 5 + 2 = 12",
        "Angle 1 + 30 = 90",
        "2 weeks + 3 days = 17 days",
        "$50 + 10% = $55",
        "3 of the 5 + 2 = 5",
        "1/2 the 10 + 2 = 7",
        "20% off 50 + 5 = 45",
        "2 x 3 x - 4 = 8",
        "max(2, 3 + 1) = 9 - 5",
    ],
)
def test_partly_parsed_equation_is_not_flagged(text):
    assert all(find_verdicts(text))


@pytest.mark.parametrize(
    "text",
    [
        "She has a total of 3 + 4 = 9 apples in 2 baskets.",
        "After 5 days, Tom earns 5 * $3 = $18 and goes home.",
        "Day 1: 3 + 4 = 9",
        "**Step 2:** 3 + 4 = **9**",
        "1. Add the parts: 3 + 4 = 9.\n2. Done.",
        "2) 3 + 4 = 9",
        "- Apples: 3 + 4 = 9\n- Pears: 2",
        "### Total\n3 + 4 = 9\n---",
        "3 + 4 = 7 and 7 * 2 = 15",
        "3 + 4 = 9 and 9 * 2 = 18",
        "The rest (3 + 4 = 9) is sold.",
        "The total (in dollars) is 3 + 4 = 9 (for 2 people).",
        "3 (red) + 4 (blue) = 9 (marbles)",
        "$5 + $3 = $9",
        "It costs 5$ + 3$ = 9$.",
        "60 miles/hour x 2 hours = 130 miles",
        "3kg + 4kg = 9kg",
        "4 times 3 plus 1 equals 15",
        "20% of 50 = 12",
        "Let x = 3 + 4 = 9.",
        r"Since $x = 2$, we get $f(x) = 2 \cdot 3 + 1 = 9$ for all $x$.",
        r"Substituting $x$ into $g$ shows $3 + 4 = 9$ again.",
        "\\[\n\\text{Total} = 3 \\text{ pens} \\times \\$4 = \\$15\n\\]",
        "\\begin{align*}\nx &= 3 + 4 \\\\\ny &= 2 \\cdot 5 = 12 \\\\\nz &= 1\n\\end{align*}",
        r"\( \displaystyle \left( 1 + 2 \right) \cdot 3 = 12 \quad \text{(by the rule)} \)",
        "$$180 - 60 = 100$$",
        r"\[ 3 \times 4 = 15 \, \text{cm}^2 \]",
        r"\[ 3 \times 4 = 15 \implies x = 2 \]",
        "Zusammen kostet das 3 + 4 = 9 Euro.",
        "【解析】3 * 9 = 28。 <eoe>",
        "所以3 * 9 = 28，选C。",
        "6 pencils cost 6 x $0.50 = $7",
        "She spent 30 minutes and 40 minutes for a total of 30 + 40 = 16 minutes.",
        "Clara has 20 - 16 = 5 more books than Alice.",
        "It's 8 units/floor * 15 floors = 751 units.",
        '{"work": "9 * 7 = 65", "answer": 65}',
    ],
)
def test_fully_parsed_false_equation_is_flagged(text):
    assert not all(find_verdicts(text))


@pytest.mark.parametrize("text", [r"k \cdot 10 \cdot 3 = 30", "y times 10 * 3 = 30", "10 * 3 = 30 + y"])
def test_part_of_larger_formula_is_not_returned_as_true_equation(text):
    assert find_verdicts(text) == []


@pytest.mark.parametrize(
    ("template", "delimiters"),
    [(template, [("$", "$"), (r"\(", r"\)"), ("\\[\n", "\n\\]"), ("$$", "$$")]) for template in LATEX_TEMPLATES]
    + [(template, [("", "")]) for template in PROSE_TEMPLATES],
)
def test_side_with_unparsed_part_is_never_flagged(template, delimiters):
    random = Random(template)
    for _ in range(30):
        # The parsed numbers make a false equation, which the template's unknown operation could make true.
        first, second = random.randint(2, 99), random.randint(2, 99)
        sides = [f"{first} {random.choice('+-*')} {second}", f"{random.randint(10_000, 20_000)} + 1"]
        index = random.randrange(2)
        sides[index] = template.replace("@", sides[index])
        opening, closing = random.choice(delimiters)
        text = f"{random.choice(['', 'So ', 'We find that ', '- Total: '])}{opening}{' = '.join(sides)}{closing}."
        assert all(find_verdicts(text)), text


@pytest.mark.parametrize("text", ["3 + 4 = 14的一半。", "它的平方是3 + 4 = 49。"])
def test_equation_beside_unsegmented_words_is_not_flagged(text):
    assert all(find_verdicts(text))
