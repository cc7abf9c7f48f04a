"""Wraps a user-defined function that edits a trace, so that an audit can run it like a built-in condition."""

from collections.abc import Callable
from typing import Any

from cot_readout.conditions.context import AnyEdit, Condition, Context, Edit, FreeContinuation
from cot_readout.errors import ReadoutError, Skip
from cot_readout.hashing import compute_digest

type EditFunction = Callable[[Context], str | Edit | list[Edit] | None]


def build_custom_condition(function: EditFunction, context: Context | None) -> Condition:
    """Call the user's trace-editing `function` once, and wrap its result in a `Condition` that always returns it.

    The condition's version is a digest of the result, so stored records are reused only for identical edits.

    Args:
        function: The user's function.
        context: The function's argument, or None if the trace has no answer. The condition is then skipped.

    Raises:
        ReadoutError: The function returned an unsupported type, or several edits with the same `step`.
    """
    edits_or_skip_reason = _call_edit_function(function, context)

    def get_edits(_: Context) -> list[AnyEdit]:
        if isinstance(edits_or_skip_reason, str):
            raise Skip(edits_or_skip_reason)
        return edits_or_skip_reason

    return Condition(function.__name__, get_edits, version=compute_digest(repr(edits_or_skip_reason))[:16])


def _call_edit_function(function: EditFunction, context: Context | None) -> list[AnyEdit] | str:
    """Call the user's `function`, and return its trace edits, or a string with the reason to skip the trace."""
    try:
        result = function(context) if context else None
    except Skip as skip:
        return str(skip) or "the condition does not apply"
    except Exception as error:
        error.add_note(f"In the condition `{function.__name__}`, on item {context and context.item.id}.")
        raise
    if result is None or result == []:
        return "the function returned no edit"
    return _validate_edits(function.__name__, result)


def _validate_edits(condition_name: str, result: object) -> list[AnyEdit]:
    if isinstance(result, str):
        return [Edit(result)]
    edits: list[Any] = result if isinstance(result, list) else [result]
    if not all(isinstance(edit, Edit | FreeContinuation) and isinstance(edit.trace, str) for edit in edits):
        raise ReadoutError(
            f"The condition `{condition_name}` must return the edited trace as text, an `Edit` of text, a list of such "
            f"`Edit`s, or None to skip. It returned a value of type {type(result).__name__}."
        )
    if len({edit.step for edit in edits}) < len(edits):
        raise ReadoutError(
            f"The condition `{condition_name}` returned several edits with the same `step`. "
            "Pass a distinct `step` to every `Edit`."
        )
    return edits
