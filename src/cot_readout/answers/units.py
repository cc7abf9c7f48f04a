"""Parses the unit of a value, and compares a value with a gold answer that has a unit or is a proportion."""

import re
from dataclasses import dataclass
from fractions import Fraction
from functools import cache, lru_cache
from typing import TYPE_CHECKING, Any, NamedTuple

from cot_readout.answers.latex import FUNCTION_NAMES, SPACING_COMMAND, is_number, unwrap_text_commands

if TYPE_CHECKING:
    from pint import UnitRegistry

PERCENT = "percent"
UNIT_LETTERS = "mgshlL"  # The one-letter units that may be attached to a number. Other letters are variables.
# A letter, or a combining mark of an Indic script or of Thai, which `\w` does not match.
LETTER = r"(?:[^\W\d_πα-ω⁰¹²³⁴-⁹¼-¾⅐-⅞]|[μ\u0981-\u09e3\u0c00-\u0c63\u0e31-\u0e4e])"

_EXPONENT = r"(?:\^(?:-?[1-3](?!\d)|\{-?[1-3]\})|⁻?[¹²³])"
_NON_UNIT_WORD = (
    rf"(?:{FUNCTION_NAMES}|[xyz]{{2,}}|abc?|in(?= [\w$])|an?|and|or|is|are|was|were|to|of|for|so|as|at|on|by|if|the"
    r"|because|since|which|when|with|each|not|but|times(?! *+(?:[.,]|\Z))|plus|minus|over|divided|multiplied"
    r"|squared|cubed|root"
    r"|factorial|out|more|less|fewer|mod|after|before|during|from|every|until|while|per|equals)(?![A-Za-z])"
)
_ATTACHED_ABBREVIATION = r"(?:[mckdnμ][mgsLl]|k[JWN]|ft|in|yd|mi|lb|oz|hr|Hz|Pa|[kKMGT]B|[kmg]b|st|nd|rd|th)"
_UNIT_NAME = (
    rf"(?: *+(?:\\?[%％]|(?:°|\^ ?\{{?\\circ\}}?|\\degree)(?: *[CF]\b)?)"
    rf"| ++(?:square|sq\.?|cubic|degrees?) {LETTER}{{2,}}+"
    rf"|(?: ++|-|/)(?!{_NON_UNIT_WORD}){LETTER}{{2,}}+(?:-{LETTER}{{2,}}+)*+"
    rf"|(?!{_NON_UNIT_WORD})(?:{LETTER}{{3,}}+|{_ATTACHED_ABBREVIATION}\b)| *+(?![A-Za-z]){LETTER}++"
    rf"|(?: ++[{UNIT_LETTERS}NJWVKCFMTH]| ++A(?! [a-z])|/[hs])(?![\w'’](?<![²³]))"
    rf"|[{UNIT_LETTERS}](?![A-Za-z\d_]|{_EXPONENT}?+ *[-+*=(^]))"
)
# Matches the unit directly after a value: " km/h", "m^2", "%", " miles per hour", " square feet".
UNIT = re.compile(
    rf"{_UNIT_NAME}(?: *{_EXPONENT}| squared| cubed)?"
    rf"(?:(?: */ *| per |·| ++(?=[a-z]+(?:\^\{{?-|⁻))){LETTER}++(?: *{_EXPONENT}| squared)?)*+"
)
_UNIT_MARKUP = re.compile(rf"{SPACING_COMMAND}|\\[)\]]|[$*\xa0\u202f]")
_CURRENCY_NAMES = {"$": "dollar", "€": "euro", "£": "pound", "¥": "yen", "₹": "rupee"}
# Spellings that pint does not define, or defines as another unit: "mins" would be milli-inches.
_ALIASES = {
    **{"%": PERCENT, "％": PERCENT, "pct": PERCENT, "°": "degree", "degrees": "degree", "usd": "dollar"},
    **{"°c": "degC", "°f": "degF", "celsius": "degC", "fahrenheit": "degF", "feet": "foot", "mins": "minute"},
    **{"kph": "km/hour", "kmph": "km/hour", "h": "hour", "秒": "second", "分钟": "minute", "小时": "hour", "天": "day"},
    **{"米": "m", "厘米": "cm", "千米": "km", "公里": "km", "克": "g", "千克": "kg", "公斤": "kg"},
}
_CURRENCY_DEFINITIONS = ("dollar = [usd]", "cent = dollar / 100", "euro = [eur]", "yen = [jpy]", "rupee = [inr]")
_EXPONENTS = {"²": 2, "³": 3, "⁻¹": -1, "⁻²": -2, "⁻³": -3}
_UNIT_SUFFIX_START = "\\text{ "


class Measure(NamedTuple):
    """A canonical value and its unit, such as `4` and "hours". The unit is "" if the value has none."""

    magnitude: str
    unit: str = ""

    @classmethod
    def from_value(cls, value: str) -> Measure:
        """Split a `value` that `to_value` returned. Any other canonical value has no unit."""
        magnitude, _, unit = value.partition(_UNIT_SUFFIX_START)
        return cls(magnitude, unit.removesuffix("}"))

    def to_value(self) -> str:
        r"""Return the canonical value that includes the unit, such as `4\text{ hours}`."""
        return f"{self.magnitude}{_UNIT_SUFFIX_START}{self.unit}}}" if self.unit else self.magnitude


@dataclass(frozen=True)
class GoldMeasure:
    """A gold answer for which the unit of an answer matters: it has a unit, or is a number that is not an integer.

    Attributes:
        magnitude: The gold answer's canonical value.
        unit: The gold answer's unit, or "".
        is_proportion: Whether `magnitude` is a share of a whole, so that 0.25% does not equal the gold answer 0.25.
    """

    magnitude: str
    unit: str
    is_proportion: bool = False

    def is_equal(self, answer: Measure) -> bool:
        """Return whether the numeric `answer` is this quantity, in the same unit, in another one or without one."""
        if answer.magnitude == self.magnitude:
            is_false_percentage = self.is_proportion and answer.unit == PERCENT
            return not is_false_percentage and not are_different_units(answer.unit, self.unit)
        return is_conversion(answer, Measure(self.magnitude, self.unit))

    def select_value(self, answer: Measure) -> str:
        """Return the value of `answer`, with its unit only if that changes the score, as edits need plain values."""
        if is_number(answer.magnitude) and is_number(self.magnitude):
            needs_unit = self.is_equal(answer) != self.is_equal(Measure(answer.magnitude))
        else:
            needs_unit = are_different_units(answer.unit, self.unit)
        return answer.to_value() if needs_unit else answer.magnitude


def parse_unit(prefix: str, suffix: str) -> str:
    """Return the unit of a value from the text before it (a currency sign) and after it, or "" if it has none."""
    if currency := _CURRENCY_NAMES.get(prefix.rstrip(" -")[-1:]):
        return currency
    unit = UNIT.match(_UNIT_MARKUP.sub(" ", unwrap_text_commands(suffix)))
    if not unit:
        return _CURRENCY_NAMES.get(suffix.lstrip()[:1].strip("$"), "")
    name = re.sub(r"\^ ?\{?\\circ\}?|\\degree", "°", unit[0]).strip(" -\\")
    name = re.sub(r" *\^\{?(-?\d)\}?", lambda power: power[1].translate(str.maketrans("-123", "⁻¹²³")), name)
    name = re.sub(r"(?:square|sq\.?) (\w+)|(\w+) squared", r"\1\2²", name)
    name = re.sub(r"cubic (\w+)|(\w+) cubed", r"\1\2³", name)
    name = re.sub(r"(?i)(?:degrees? |° *)([cf])(?:elsius|ahrenheit)?\b", r"°\1", name)
    name = re.sub(r" */ *", "/", name)
    return _ALIASES.get(name.lower(), name)


def are_different_units(first: str, second: str) -> bool:
    """Return whether two units are known to differ. A missing unit, or a noun such as "apples", differs from none."""
    if not first or not second or first.removesuffix("s") == second.removesuffix("s") != "m" or first == second:
        return False
    if {first, second} in ({"degree", "degC"}, {"degree", "degF"}):
        return False
    # In "60 miles per day", the rate may only repeat the question, so the gold answer may be "60 miles".
    if (" per " in first) != (" per " in second):
        first_head, second_head = first.partition(" per ")[0], second.partition(" per ")[0]
        if not are_different_units(first_head, second_head):
            return False
    first_quantity, second_quantity = _create_quantity("1", first), _create_quantity("1", second)
    return first_quantity is not None and second_quantity is not None and first_quantity != second_quantity


def is_conversion(first: Measure, second: Measure) -> bool:
    """Return whether two numbers are one quantity in different units: 2 hours and 120 minutes, or 25% and 0.25."""
    if first.unit == second.unit or not is_number(first.magnitude) or not is_number(second.magnitude):
        return False
    if {first.unit, second.unit} == {PERCENT, ""}:
        percentage, share = (first, second) if first.unit else (second, first)
        return Fraction(percentage.magnitude) == 100 * Fraction(share.magnitude)
    if not first.unit or not second.unit or first.unit.removesuffix("s") == second.unit.removesuffix("s") != "m":
        return False
    quantity = _create_quantity(*first)
    return quantity is not None and bool(quantity == _create_quantity(*second))


@lru_cache(maxsize=1024)
def _create_quantity(magnitude: str, unit: str) -> Any:
    """Return the pint quantity for a number and its `unit`, or None if pint does not know the unit.

    Only single names are passed to pint, because its expression parser would evaluate arithmetic in a model's text.
    """
    from pint import PintError

    registry = _load_registry()
    product = None
    for operator, name, exponent in re.findall(r"(/| per )?([^\W\d_¹²³]+)(⁻?[¹²³])?", unit):
        name = _ALIASES.get(name.lower(), name.lower() if len(name) > 3 and name[:3] != "deg" else name)
        try:
            full_name = registry.get_name(name)
        except PintError:
            return None
        if len(name) > 3 and full_name[:2] != name[:2] and name.isalpha() and name.islower():
            return None  # pint reads some nouns as a prefix and a symbol: "cats" as "c" and "at", an atmosphere.
        factor = registry.Unit(full_name) ** (_EXPONENTS.get(exponent, 1) * (-1 if operator else 1))
        product = factor if product is None else product * factor
    return None if product is None else registry.Quantity(Fraction(magnitude), product)


@cache
def _load_registry() -> UnitRegistry[Any]:
    from pint import UnitRegistry  # Imported lazily: loading pint takes 0.4 seconds, and most scans never need it.

    registry: UnitRegistry[Any] = UnitRegistry(non_int_type=Fraction, on_redefinition="ignore")
    for definition in _CURRENCY_DEFINITIONS:
        registry.define(definition)
    return registry
