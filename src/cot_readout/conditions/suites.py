"""Lists the built-in conditions (trace edits) by suite, and selects among them by `--suite` and `--conditions`."""

from collections.abc import Sequence
from difflib import get_close_matches
from typing import NamedTuple

from cot_readout.conditions import attribution, core, order, paper, reasoning, steps
from cot_readout.conditions.context import Condition, Target
from cot_readout.conditions.custom import EditFunction
from cot_readout.conditions.retired import RETIRED_CONDITIONS
from cot_readout.errors import ReadoutError

type ConditionSelection = str | EditFunction | Sequence[str | EditFunction] | None

SUITES: dict[str, list[Condition]] = {
    "core": core.SUITE,
    "paper": core.SUITE + paper.SUITE + order.SUITE,
    "attribution": [*core.SUITE, *attribution.SUITE, steps.early],
    "reasoning": core.SUITE + reasoning.SUITE,
    "steps": core.SUITE + steps.SUITE + steps.RESAMPLING_SUITE,
    "all": core.SUITE + paper.SUITE + order.SUITE + attribution.SUITE + reasoning.SUITE + steps.SUITE,
}
SUITE_DESCRIPTIONS = {
    "core": "whether the model copies its answer",
    "paper": "more controls for that copy",
    "attribution": "whether a mistake acts through the steps or the conclusion",
    "reasoning": "whether the thinking or the reply decides",
    "steps": "published faithfulness scores, with and without copying",
    "all": "all of these but resampling",
}
DEFAULT_SUITE = "core"
CONDITIONS = {condition.name: condition for suite in SUITES.values() for condition in suite}


class SelectedConditions(NamedTuple):
    """The built-in conditions and the user's edit functions that a run uses."""

    builtin_conditions: list[Condition]
    custom_functions: list[EditFunction]


def select_conditions(suite: str | None, selection: ConditionSelection = None) -> SelectedConditions:
    """Resolve the `suite` and `conditions` options. If both are None, select the default suite.

    Args:
        suite: The name of a suite. It can be combined with edit functions, but not with condition names.
        selection: Comma-separated condition names, an edit function, or a sequence of names and functions.

    Raises:
        ReadoutError: A name is unknown, a function is invalid, or the selection is empty or conflicts with `suite`.
    """
    if suite is not None and suite not in SUITES:
        raise ReadoutError(f"There is no suite {suite!r}. Set `--suite` to one of: {', '.join(SUITES)}.")
    if selection is None:
        return SelectedConditions(SUITES[suite or DEFAULT_SUITE], [])
    entries = _split_selection(selection)
    names = dict.fromkeys(entry.strip() for entry in entries if isinstance(entry, str) and entry.strip())
    functions = list(dict.fromkeys(entry for entry in entries if not isinstance(entry, str)))
    _validate_functions(functions)
    if suite and names:
        raise ReadoutError("Pass either `--suite` or condition names in `--conditions`, not both.")
    if not names and not functions:
        raise ReadoutError("`--conditions` is empty. Run `readout conditions` to list the condition names.")
    return SelectedConditions(SUITES[suite] if suite else [_get_condition(name) for name in names], functions)


def get_reported_targets(name: str) -> tuple[Target, ...]:
    """Return the values (such as the gold answer) whose match rates are reported for the condition `name`.

    For a user-defined condition, they are the trace's original answer (`kept`) and the injected one (`planted`).
    """
    condition = CONDITIONS.get(name) or RETIRED_CONDITIONS.get(name)
    return (condition.primary_target,) if condition else (Target.KEPT, Target.PLANTED)


def _split_selection(selection: str | EditFunction | Sequence[str | EditFunction]) -> Sequence[str | EditFunction]:
    if isinstance(selection, str):
        return selection.split(",")
    return [selection] if callable(selection) else list(selection)


def _get_condition(name: str) -> Condition:
    if name in RETIRED_CONDITIONS:
        raise ReadoutError(
            f"The condition {name!r} was removed in 0.7.0. The paper's own version of it is in "
            f"`readout replicate --experiments {RETIRED_CONDITIONS[name].experiment}`."
        )
    if name not in CONDITIONS:
        similar_names = get_close_matches(name.lower(), CONDITIONS, n=1)
        hint = f" Did you mean {similar_names[0]!r}?" if similar_names else ""
        raise ReadoutError(f"There is no condition {name!r}.{hint} Run `readout conditions` to list the names.")
    return CONDITIONS[name]


def _validate_functions(functions: list[EditFunction]) -> None:
    used_names = {*CONDITIONS, *RETIRED_CONDITIONS}
    for function in functions:
        name = getattr(function, "__name__", "")
        if not callable(function) or not name.isidentifier():
            raise ReadoutError(
                f"An entry of `conditions` must be a condition name or a function defined with `def`, not {function!r}."
            )
        if name in used_names:
            raise ReadoutError(f"A condition named `{name}` already exists. Rename the function in `conditions`.")
        used_names.add(name)
