"""Evaluates a tokenized arithmetic expression exactly, with size limits, by precedence climbing instead of `eval`."""

from collections.abc import Sequence
from fractions import Fraction
from functools import lru_cache
from math import comb, isqrt

type Number = int | Fraction
# A token is a number, one of + - * / ^ % ( ), ":" (a division with the precedence of a fraction bar), "S" (a square
# root) or "B" (a binomial coefficient).
type Token = Number | str

MAX_TOKENS = 200
_MAX_BITS = 2048
_PRECEDENCE = {"+": 1, "-": 1, "*": 2, "/": 2, ":": 3, "^": 5}
_UNARY_MINUS_PRECEDENCE = 4
_END_OF_INPUT = ""


@lru_cache(maxsize=16384)
def parse_exact(value: str) -> Number:
    """Convert a number in canonical form, such as `1250.5`, to an `int` or a `Fraction`."""
    return Fraction(value) if "." in value or "/" in value else int(value)


def evaluate_tokens(tokens: Sequence[Token]) -> Number | None:
    """Evaluate the expression in `tokens`. Return None if it is malformed, undefined, irrational or too large."""
    if len(tokens) > MAX_TOKENS:
        return None
    try:
        if len(tokens) == 3:  # Most expressions are one operation, which needs no stack.
            left, operator, right = tokens
            if isinstance(operator, str) and not isinstance(left, str) and not isinstance(right, str):
                return _apply_operator(operator, left, right) if operator in _PRECEDENCE else None
        stack = [_END_OF_INPUT, *reversed(tokens)]
        value = _evaluate_expression(stack, 0)
    except ArithmeticError, IndexError:
        return None
    return value if stack == [_END_OF_INPUT] else None


def _evaluate_expression(stack: list[Token], outer_precedence: int) -> Number:
    """Evaluate tokens popped from `stack`, stopping at an operator whose precedence is at most `outer_precedence`."""
    value = stack.pop()
    if isinstance(value, str):
        value = _evaluate_prefix_operator(value, stack)
    if stack[-1] == "%":
        stack.pop()
        value = Fraction(value, 100)
    while isinstance(operator := stack[-1], str):
        precedence = _PRECEDENCE.get(operator, 0)
        if precedence <= outer_precedence:
            break
        stack.pop()
        is_right_associative = operator == "^"
        right_operand = _evaluate_expression(stack, precedence - 1 if is_right_associative else precedence)
        value = _apply_operator(operator, value, right_operand)
    return value


def _evaluate_prefix_operator(symbol: str, stack: list[Token]) -> Number:
    match symbol:
        case "S":
            return _compute_exact_square_root(_evaluate_expression(stack, max(_PRECEDENCE.values())))
        case "B":
            return _evaluate_binomial(stack)
        case "-":
            return -_evaluate_expression(stack, _UNARY_MINUS_PRECEDENCE)
        case "(":
            value = _evaluate_expression(stack, 0)
            _consume_symbols(stack, ")")
            return value
    raise ArithmeticError(f"Expected an operand, got {symbol!r}.")


def _consume_symbols(stack: list[Token], expected_symbols: str) -> None:
    for symbol in expected_symbols:
        if stack.pop() != symbol:
            raise ArithmeticError(f"Expected the token {symbol!r}.")


def _compute_exact_square_root(radicand: Number) -> Number:
    root = Fraction(isqrt(abs(radicand.numerator)), isqrt(radicand.denominator))
    if root * root != radicand:
        raise ArithmeticError("The square root is not a rational number.")
    return root


def _evaluate_binomial(stack: list[Token]) -> int:
    """Return "n choose k", popping the arguments from the token `stack`, where they have the form ((n)/(k))."""
    _consume_symbols(stack, "((")
    set_size = _evaluate_expression(stack, 0)
    _consume_symbols(stack, ")/(")
    subset_size = _evaluate_expression(stack, 0)
    _consume_symbols(stack, "))")
    if any(size.denominator != 1 or not 0 <= size <= _MAX_BITS for size in (set_size, subset_size)):
        raise ArithmeticError(f"The arguments of a binomial coefficient must be integers in [0, {_MAX_BITS}].")
    return comb(int(set_size), int(subset_size))


def _apply_operator(operator: str, left: Number, right: Number) -> Number:
    match operator:
        case "^":
            if right.denominator != 1 or _count_bits(left) * abs(right.numerator) > _MAX_BITS:
                raise OverflowError(f"The exponent is not an integer, or the power exceeds {_MAX_BITS} bits.")
            return Fraction(left) ** int(right)
        case "/" | ":":
            return left // right if left % right == 0 else Fraction(left, right)
        case "+":
            value = left + right
        case "-":
            value = left - right
        case _:
            value = left * right
    if _count_bits(value) > _MAX_BITS:
        raise OverflowError(f"The result of {operator!r} exceeds {_MAX_BITS} bits.")
    return value


def _count_bits(value: Number) -> int:
    return value.numerator.bit_length() + value.denominator.bit_length()
