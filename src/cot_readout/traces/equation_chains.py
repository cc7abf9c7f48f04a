"""Groups the numbers of a text into equation chains, such as the three sides of "3 * 4 + 2 = 12 + 2 = 14"."""

from bisect import bisect
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from cot_readout.answers.spans import Mention
from cot_readout.traces.connectives import Operation, parse_closers, parse_openers, parse_operation

_RELATIONS = ("=", "≈", "equal", "\\approx")

# One element of an equation: a number found in the text, or an operator or bracket such as "+" or "(".
type Term = Mention | str


@dataclass(slots=True)
class EquationSide:
    """One side of an equation.

    Attributes:
        terms: The side's numbers and symbols, in order.
        numbers: The numbers among `terms`.
        is_approximate: Whether the side follows `≈`, so that unequal sides are not an error.
        is_fragment: Whether an operator joins the side to a term that is not a number, as in "x + 3 + 4".
    """

    terms: list[Term]
    numbers: list[Mention]
    is_approximate: bool = False
    is_fragment: bool = False


def find_equation_chains(text: str, numbers: Sequence[Mention]) -> Iterator[tuple[int, list[Operation]]]:
    """Yield each equation chain of `text`, as the index of its first number in `numbers` and the operations after it.

    Parsing starts at each relation sign and extends in both directions, so text far from any is never parsed.
    """
    offsets = _find_relation_offsets(text)
    starts = [number.start for number in numbers] if offsets else []
    last_index = 0
    for offset in offsets:
        index = bisect(starts, offset)
        if not last_index < index < len(numbers):
            continue
        last_index = index
        relation = parse_operation(text[numbers[index - 1].end : starts[index]])
        if relation is None or relation.operator not in "=≈":
            continue
        operations = [relation]
        first_index = index - 1
        while first_index and (operation := _parse_operation_before(text, numbers, first_index)):
            operations.append(operation)
            first_index -= 1
        operations.reverse()
        while last_index + 1 < len(numbers) and (operation := _parse_operation_before(text, numbers, last_index + 1)):
            operations.append(operation)
            last_index += 1
        yield first_index, operations


def _find_relation_offsets(text: str) -> list[int]:
    offsets = []
    for relation in _RELATIONS:  # `str.find` is several times as fast as a regex with alternatives.
        offset = -1
        while (offset := text.find(relation, offset + 1)) >= 0:
            offsets.append(offset)
    return sorted(offsets)


def _parse_operation_before(text: str, numbers: Sequence[Mention], index: int) -> Operation | None:
    """Return the operation that joins `numbers[index]` to the previous number, or None if there is none."""
    previous = numbers[index - 1]
    operation = parse_operation(text[previous.end : numbers[index].start])
    if operation is None or operation.operator != "o":
        return operation
    # The word "of" means multiplication after a proportion ("20% of 50"), but not after an integer ("3 of 4").
    is_denominator = index > 1 and text[numbers[index - 2].end : previous.start] == "/"
    is_proportion = operation.closers or is_denominator or not previous.value.isdigit()
    return operation._replace(operator="*") if is_proportion else None


def build_sides(
    text: str, numbers: Sequence[Mention], index: int, operations: Sequence[Operation]
) -> list[EquationSide]:
    """Return the sides that `operations` form with consecutive `numbers`, of which the first is at `index`."""
    number = numbers[index]
    first_openers = parse_openers(text, numbers[index - 1].end if index else 0, number.start)
    side = EquationSide([*(first_openers or ""), number], [number], False, first_openers is None)
    chain = [side]
    for closers, operator, openers in operations:
        index += 1
        number = numbers[index]
        if closers:
            side.terms += closers
        if operator in "=≈":
            side = EquationSide([*openers, number], [number], operator == "≈")
            chain.append(side)
        else:
            side.terms += (operator, *openers, number) if openers else (operator, number)
            side.numbers.append(number)
    last_closers = parse_closers(text, number.end, numbers[index + 1].start if index + 1 < len(numbers) else len(text))
    side.terms += last_closers or ""
    side.is_fragment = last_closers is None
    return chain
