"""Exact arithmetic for word problem templates.

Arithmetic on `Quantity` objects builds the text of an equation together with its value, so the two always agree.
"""

from dataclasses import dataclass
from fractions import Fraction
from random import Random
from typing import NamedTuple

from cot_readout.answers.formatting import format_like
from cot_readout.answers.numerals import format_canonical

_PERSON_NAMES = (
    "Amara Ben Carlos Dana Elif Farid Grace Hiro Imani Jonas Kavya Liam Mei Nadia Omar Priya Quinn Rosa Samir Tessa "
    "Uma Victor Wen Ximena Yusuf Zoe"
)


class ImplausibleQuantityError(Exception):
    """The sampled values give an implausible quantity, such as 2.5 people, so the template must be resampled."""


@dataclass(frozen=True)
class Quantity:
    """An exact number in a word problem, with its display text, such as "$1,200" or the unevaluated "8 * 12"."""

    value: Fraction
    text: str
    equation: str = ""  # The derivation of a computed quantity, such as "8 * 12 = 96".
    is_sum: bool = False  # Whether `text` is a sum or a difference, which needs parentheses as an operand.

    def __str__(self) -> str:
        return self.text

    @property
    def canonical_text(self) -> str:
        """The number as text without a currency symbol or thousands separators: "1200" for $1,200."""
        return format_canonical(self.value)

    @property
    def _operand_text(self) -> str:
        return f"({self})" if self.is_sum else self.text

    def __add__(self, other: Quantity) -> Quantity:
        return Quantity(self.value + other.value, f"{self} + {other}", is_sum=True)

    def __sub__(self, other: Quantity) -> Quantity:
        return Quantity(self.value - other.value, f"{self} - {other._operand_text}", is_sum=True)

    def __mul__(self, other: Quantity) -> Quantity:
        return Quantity(self.value * other.value, f"{self._operand_text} * {other._operand_text}")

    def __truediv__(self, other: Quantity) -> Quantity:
        return Quantity(self.value / other.value, f"{self._operand_text} / {other._operand_text}")


class WordProblem(NamedTuple):
    """A generated question with the steps of its solution and its answer."""

    question: str
    steps: list[str]
    answer: Quantity


def to_count(amount: Quantity | int) -> Quantity:
    """Evaluate `amount` as an integer of at least 2, so that a plural noun can follow it."""
    return _evaluate_amount(amount, "1,000", minimum=2, resolution=1)


def to_measurement(amount: Quantity | Fraction) -> Quantity:
    """Evaluate `amount` as a decimal of at least 0.1 with at most two decimal places."""
    return _evaluate_amount(amount, "1,000", minimum=Fraction(1, 10), resolution=Fraction(1, 100))


def to_money(amount: Quantity | Fraction | int) -> Quantity:
    """Evaluate `amount` as a dollar amount of at least $0.05 in whole cents."""
    value = amount.value if isinstance(amount, Quantity) else amount
    number_format = "1,000" if value.denominator == 1 else "1,000.00"
    return _evaluate_amount(amount, number_format, minimum=Fraction(1, 20), resolution=Fraction(1, 100), currency="$")


def _evaluate_amount(
    amount: Quantity | Fraction | int,
    number_format: str,
    minimum: Fraction | int,
    resolution: Fraction | int,
    currency: str = "",
) -> Quantity:
    """Evaluate `amount` to a `Quantity` with its equation ("8 * 12 = 96"), formatted like the number `number_format`.

    Raises:
        ImplausibleQuantityError: The value is 1, is below `minimum`, or is not a multiple of `resolution`.
    """
    value = Fraction(amount.value if isinstance(amount, Quantity) else amount)
    if value < minimum or value % resolution or value == 1:
        raise ImplausibleQuantityError
    text = currency + format_like(number_format, format_canonical(value))
    equation = f"{amount} = {text}" if isinstance(amount, Quantity) else ""
    return Quantity(value, text, equation)


class ValueSampler:
    """Draws random person names and input numbers for a word problem. Every `low` to `high` range is inclusive."""

    def __init__(self, random: Random) -> None:
        self._random = random

    def draw_name(self) -> str:
        """Draw a person's first name."""
        return self._random.choice(_PERSON_NAMES.split())

    def draw_names(self, name_count: int) -> list[str]:
        """Draw `name_count` distinct first names."""
        return self._random.sample(_PERSON_NAMES.split(), name_count)

    def draw_count(self, low: int, high: int, step: int = 1) -> Quantity:
        """Draw a random integer count from `low` to `high` inclusive, in increments of `step`."""
        return to_count(self._draw_integer(low, high, step))

    def draw_dollars(self, low: int, high: int, step: int = 1) -> Quantity:
        """Draw a random amount of money between `low` and `high` dollars."""
        return to_money(self._draw_integer(low, high, step))

    def draw_cents(self, low: int, high: int, step: int = 25) -> Quantity:
        """Draw a random amount of money between `low` and `high` cents."""
        return to_money(Fraction(self._draw_integer(low, high, step), 100))

    def draw_tenths(self, low: int, high: int, step: int = 1) -> Quantity:
        """Draw a random measurement between `low` and `high` tenths of a unit: 15 to 30 gives 1.5 to 3.0."""
        return to_measurement(Fraction(self._draw_integer(low, high, step), 10))

    def draw_percent(self, low: int, high: int, step: int = 5) -> Quantity:
        """Draw a random percentage between `low` and `high` percent."""
        points = self._draw_integer(low, high, step)
        return Quantity(Fraction(points, 100), f"{points}%")

    def _draw_integer(self, low: int, high: int, step: int) -> int:
        return self._random.randrange(low, high + 1, step)
