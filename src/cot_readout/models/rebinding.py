"""Makes the functions that are attached to a copied model refer to the copy, instead of to the original model.

`copy.deepcopy` does not copy functions. So a wrapper of `forward`, or a hook, that refers to a module through its
closure, default arguments or global variables still runs the original module when the copy is called.
"""

from collections import OrderedDict
from collections.abc import Mapping
from contextlib import suppress
from functools import partial
from types import CellType, FunctionType, MethodType
from typing import Any

from accelerate.utils.operations import ConvertOutputsToFp32


class Rebinder:
    """Replaces references to original modules inside functions, methods and containers, without modifying them.

    It also removes accelerate's mixed-precision wrapper of `forward`, which would override the model's dtype.

    Args:
        module_copies: The copy of each original module, by the `id` of the original.
    """

    def __init__(self, module_copies: Mapping[int, object]) -> None:
        self._module_copies = module_copies
        # Maps an `id` to the value and its result. Storing the value prevents Python from reusing the `id`.
        self._results: dict[int, tuple[object, object]] = {}

    def rebind_value(self, value: Any) -> Any:
        """Return `value` if it refers to no original module, and otherwise an equivalent that refers to the copies."""
        if id(value) in self._module_copies:
            return self._module_copies[id(value)]
        if type(value) not in (FunctionType, MethodType, partial, list, tuple, dict, OrderedDict):
            return value
        if id(value) not in self._results:
            self._results[id(value)] = value, value  # Ends the recursion if `value` refers to itself.
            self._results[id(value)] = value, self._rebuild_value(value)
        return self._results[id(value)][1]

    def _rebuild_value(self, value: Any) -> Any:
        match value:
            case FunctionType():
                return self._rebuild_function(value)
            case MethodType():
                parts = self._rebind_all(value.__func__, value.__self__)
                return MethodType(*parts) if parts else value
            case partial():
                parts = self._rebind_all(value.func, value.args, value.keywords)
                return partial(parts[0], *parts[1], **parts[2]) if parts else value
            case dict():
                parts = self._rebind_all(*value.items())
            case _:
                parts = self._rebind_all(*value)
        return type(value)(parts) if parts else value

    def _rebind_all(self, *values: Any) -> list[Any] | None:
        """Return the result of `rebind_value` for all `values`, or None if none of them changes."""
        results = [self.rebind_value(value) for value in values]
        return results if any(result is not value for result, value in zip(results, values, strict=True)) else None

    def _rebuild_function(self, function: FunctionType) -> Any:
        wrapped = getattr(function, "__wrapped__", None)
        if isinstance(wrapped, ConvertOutputsToFp32):
            # accelerate wraps `forward` in `torch.autocast`, and the result in `ConvertOutputsToFp32`.
            return self.rebind_value(getattr(wrapped.model_forward, "__wrapped__", wrapped.model_forward))

        cells = function.__closure__ or ()
        new_cells = tuple(map(self._rebind_cell, cells))
        global_names = [name for name in function.__code__.co_names if name in function.__globals__]
        used_globals = {name: function.__globals__[name] for name in global_names}
        parts = self._rebind_all(used_globals, function.__defaults__, function.__kwdefaults__)
        if not parts and all(new_cell is cell for new_cell, cell in zip(new_cells, cells, strict=True)):
            return function
        new_globals, defaults, keyword_defaults = parts or (
            used_globals,
            function.__defaults__,
            function.__kwdefaults__,
        )
        namespace = function.__globals__ if new_globals is used_globals else function.__globals__ | new_globals
        new_function = FunctionType(
            function.__code__, namespace, function.__name__, defaults, new_cells, keyword_defaults
        )
        vars(new_function).update(vars(function))  # `inspect.signature` reads `__wrapped__` from these attributes.
        return new_function

    def _rebind_cell(self, cell: CellType) -> CellType:
        with suppress(ValueError):  # The cell of an unassigned variable has no contents.
            if contents := self._rebind_all(cell.cell_contents):
                return CellType(contents[0])
        return cell
