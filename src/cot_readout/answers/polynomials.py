r"""Exact arithmetic on canonical LaTeX, which decides most comparisons without starting the sympy process.

A formula is expanded to a sum of monomials with rational coefficients. The factors of a monomial are variables, `\pi`,
`i` and roots of primes. This form is unique, so two formulas are equal exactly if their expansions are.
"""

import math
import re
from fractions import Fraction
from functools import lru_cache

# A monomial is a set of (base, exponent) pairs. A base is a variable name, a prime, or -1, whose square root is `i`.
type Monomial = frozenset[tuple[str | int, Fraction]]
type Polynomial = dict[Monomial, Fraction]

_MAX_BITS = 100_000  # The size limit of a power of a rational number.
_MAX_TERM_PRODUCTS = 2000
_MAX_RADICAND = 10**9  # The limit for factorization by trial division.
_MAX_INTEGER_ARGUMENT = 1000  # The limit for the arguments of factorials and binomial coefficients.
_CONSTANT: Monomial = frozenset()
_TOKEN = re.compile(r"\d*\.\d+|\d+|\\[a-zA-Z]+|\S")
_VARIABLE = re.compile(r"[A-Za-z]|\\(?:pi|infty|alpha|beta|theta|lambda|mu|phi|omega)")
_CLOSING_BRACKETS = {"(": ")", "{": "}"}
# Matches notation with two readings: a mixed number or a product ("2\frac{1}{2}"), or a double factorial.
_AMBIGUOUS_NOTATION = re.compile(r"\d\\frac\{\d+\}\{\d+\}|!!")


class _UnsupportedFormulaError(Exception):
    """The formula is invalid, too large, or uses an operation that has no polynomial form."""


@lru_cache(maxsize=4096)
def expand_formula(latex: str) -> Polynomial | None:
    """Return the expansion of the canonical formula `latex`, or None if it has none. Callers must not modify it."""
    if _AMBIGUOUS_NOTATION.search(latex):
        return None
    parser = _Parser(latex)
    try:
        polynomial = parser.parse_sum()
    except _UnsupportedFormulaError, RecursionError:
        return None
    return None if parser.peek_token() else polynomial


def are_proportional(first: Polynomial, second: Polynomial) -> bool:
    """Return whether `first` is a nonzero rational multiple of `second`."""
    return first.keys() == second.keys() and len({first[monomial] / second[monomial] for monomial in first}) == 1


def has_rational_coefficients(polynomial: Polynomial) -> bool:
    """Return whether every factor in `polynomial` is a one-letter variable with a positive exponent."""
    factors = [factor for monomial in polynomial for factor in monomial]
    return all(isinstance(base, str) and len(base) == 1 and exponent > 0 for base, exponent in factors)


class _Parser:
    """A recursive-descent parser that expands a formula as it consumes the tokens."""

    def __init__(self, latex: str) -> None:
        self._stack: list[str] = _TOKEN.findall(latex)[::-1]

    def peek_token(self) -> str:
        return self._stack[-1] if self._stack else ""

    def parse_sum(self) -> Polynomial:
        total = self._parse_product()
        while self.peek_token() in ("+", "-"):
            total = _add_polynomials(total, self._parse_product())
        return total

    def _accept_token(self, *tokens: str) -> bool:
        return self.peek_token() in tokens and bool(self._stack.pop())

    def _parse_product(self) -> Polynomial:
        product = self._parse_factor()
        is_after_division = False
        while (token := self.peek_token()) not in ("", "+", "-", ")", "}", "]"):
            is_division = self._accept_token("/", "\\div")
            is_implicit = not is_division and not self._accept_token("\\cdot")
            if is_implicit and (is_after_division or token[-1].isdigit()):  # "1/2x" and "x2" have two readings.
                raise _UnsupportedFormulaError
            factor = self._parse_factor()
            product = _multiply_polynomials(product, _raise_to_power(factor, Fraction(-1)) if is_division else factor)
            is_after_division = is_division
        return product

    def _parse_factor(self) -> Polynomial:
        if self._accept_token("-"):
            return _multiply_polynomials(_create_constant(-1), self._parse_factor())
        self._accept_token("+")
        factor = self._parse_atom()
        if self._accept_token("!"):
            factor = _create_constant(math.factorial(_get_small_integer(factor)))
        return _raise_to_power(factor, _get_rational(self._parse_atom())) if self._accept_token("^") else factor

    def _parse_group(self, closing_bracket: str) -> Polynomial:
        group = self.parse_sum()
        if not self._accept_token(closing_bracket):
            raise _UnsupportedFormulaError
        return group

    def _parse_atom(self) -> Polynomial:
        token = self._stack.pop() if self._stack else ""
        if token[-1:].isdecimal():
            return _create_constant(Fraction(token))
        if token in _CLOSING_BRACKETS:
            return self._parse_group(_CLOSING_BRACKETS[token])
        if token == "\\frac":
            return _multiply_polynomials(self._parse_atom(), _raise_to_power(self._parse_atom(), Fraction(-1)))
        if token == "\\binom":
            total, chosen = _get_small_integer(self._parse_atom()), _get_small_integer(self._parse_atom())
            return _create_constant(math.comb(total, chosen))
        if token == "\\sqrt":
            degree = _get_small_integer(self._parse_group("]")) if self._accept_token("[") else 2
            if degree:
                return _raise_to_power(self._parse_atom(), Fraction(1, degree))
        if token == "i":
            return _create_term(Fraction(1), {-1: Fraction(1, 2)})
        if _VARIABLE.fullmatch(token):
            return _create_term(Fraction(1), {token: Fraction(1)})
        raise _UnsupportedFormulaError


def _create_constant(value: Fraction | int) -> Polynomial:
    return {_CONSTANT: Fraction(value)} if value else {}


def _create_term(coefficient: Fraction, exponents: dict[str | int, Fraction]) -> Polynomial:
    """Create a one-term polynomial. The integer part of each numeric base's exponent moves into the coefficient."""
    factors = []
    for base, exponent in exponents.items():
        if isinstance(base, int):
            integer_part, exponent = divmod(exponent, 1)
            coefficient *= _compute_rational_power(Fraction(base), integer_part)
        if exponent:
            factors.append((base, exponent))
    return {frozenset(factors): coefficient}


def _get_rational(polynomial: Polynomial) -> Fraction:
    if polynomial.keys() - {_CONSTANT}:
        raise _UnsupportedFormulaError
    return polynomial.get(_CONSTANT, Fraction(0))


def _get_small_integer(polynomial: Polynomial) -> int:
    value = _get_rational(polynomial)
    if value.denominator > 1 or not 0 <= value <= _MAX_INTEGER_ARGUMENT:
        raise _UnsupportedFormulaError
    return value.numerator


def _add_polynomials(*polynomials: Polynomial) -> Polynomial:
    total: Polynomial = {}
    for polynomial in polynomials:
        for monomial, coefficient in polynomial.items():
            total[monomial] = total.get(monomial, 0) + coefficient
    return {monomial: coefficient for monomial, coefficient in total.items() if coefficient}


def _multiply_polynomials(left: Polynomial, right: Polynomial) -> Polynomial:
    if len(left) * len(right) > _MAX_TERM_PRODUCTS:
        raise _UnsupportedFormulaError
    terms = []
    for left_monomial, left_coefficient in left.items():
        for right_monomial, right_coefficient in right.items():
            exponents = dict(left_monomial)
            for base, exponent in right_monomial:
                exponents[base] = exponents.get(base, 0) + exponent
            terms.append(_create_term(_check_size(left_coefficient * right_coefficient), exponents))
    return _add_polynomials(*terms)


def _check_size(value: Fraction, exponent: int = 1) -> Fraction:
    """Return `value`, or raise `_UnsupportedFormulaError` if `value ** exponent` would exceed `_MAX_BITS`."""
    if (max(abs(value.numerator), value.denominator).bit_length() - 1) * abs(exponent) > _MAX_BITS:
        raise _UnsupportedFormulaError
    return value


def _compute_rational_power(base: Fraction, exponent: int) -> Fraction:
    return _check_size(base, exponent) ** exponent


def _raise_to_power(base: Polynomial, exponent: Fraction) -> Polynomial:
    if not base and exponent > 0:
        return base
    if exponent.denominator > 1:
        return _compute_root(_get_rational(base), exponent)
    if len(base) == 1:
        ((monomial, coefficient),) = base.items()
        exponents = {factor: factor_exponent * exponent for factor, factor_exponent in monomial}
        return _create_term(_compute_rational_power(coefficient, exponent.numerator), exponents)
    if not 0 < exponent <= 12:
        raise _UnsupportedFormulaError
    return base if exponent == 1 else _multiply_polynomials(base, _raise_to_power(base, exponent - 1))


def _compute_root(radicand: Fraction, exponent: Fraction) -> Polynomial:
    """Return `radicand ** exponent` for a non-integer `exponent`, as a product of roots of primes."""
    if not radicand or (radicand < 0 and exponent.denominator != 2):
        raise _UnsupportedFormulaError
    exponents: dict[str | int, Fraction] = {-1: exponent} if radicand < 0 else {}
    for integer, prime_exponent in ((abs(radicand.numerator), exponent), (radicand.denominator, -exponent)):
        if integer > _MAX_RADICAND:
            raise _UnsupportedFormulaError
        divisor = 2
        while integer > 1:
            if integer % divisor:
                divisor = divisor + 1 if divisor * divisor < integer else integer
            else:
                integer //= divisor
                exponents[divisor] = exponents.get(divisor, 0) + prime_exponent
    return _create_term(Fraction(1), exponents)
