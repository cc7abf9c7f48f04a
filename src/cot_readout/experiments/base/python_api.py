"""Decorators that expose a function of one config object as a function with a keyword argument per config field.

Type checkers take the keyword arguments from the configuration class, through a `ParamSpec`. Notebooks and `help()`
take them from `__signature__`. Each option is therefore declared only once, as a field of that class.
"""

from collections.abc import Callable
from functools import wraps
from inspect import Parameter, Signature
from typing import Any, Concatenate, Protocol, cast, overload

from cot_readout.config import RunConfig
from cot_readout.data.sources import DataSource


class VariadicFunction[**Options, Result](Protocol):
    """The type of a function that takes a variable number of data sources, followed by typed keyword options."""

    @overload
    def __call__(self, *args: Options.args, **options: Options.kwargs) -> Result: ...
    @overload
    def __call__(self, first: DataSource, /, *args: Options.args, **options: Options.kwargs) -> Result: ...
    @overload
    def __call__(
        self, first: DataSource, second: DataSource, /, *args: Options.args, **options: Options.kwargs
    ) -> Result: ...
    @overload
    def __call__(
        self, first: DataSource, second: DataSource, third: DataSource, /, *others: DataSource, **options: Any
    ) -> Result: ...


def accept_options[**Options, Config: RunConfig, Result](
    config_type: Callable[Options, Config],
) -> Callable[[Callable[[Config], Result]], Callable[Options, Result]]:
    """Return a decorator that turns `function(config)` into `function(model, **options)` or a similar signature."""
    return lambda function: _wrap_function(function, config_type)


def accept_inputs_and_options[**Options, Config: RunConfig, Result](
    config_type: Callable[Options, Config],
) -> Callable[[Callable[[Config], Result]], VariadicFunction[Options, Result]]:
    """Return a decorator that turns `function(config)` into `function(*inputs, **options)`, for inputs like files."""
    return lambda function: _wrap_function(function, config_type, is_variadic=True)


def accept_constructor_options[**Options, Config: RunConfig](
    config_type: Callable[Options, Config],
) -> Callable[[Callable[[Any, Config], None]], Callable[Concatenate[Any, Options], None]]:
    """Return a decorator that turns `__init__(self, config)` into `__init__(self, argument, **options)`."""
    return lambda method: _wrap_function(method, config_type, is_method=True)


def _wrap_function[Result](
    function: Callable[..., Result], config_type: object, is_variadic: bool = False, is_method: bool = False
) -> Callable[..., Result]:
    config_class = cast(type[RunConfig], config_type)
    keywords = {
        name: Parameter(name, Parameter.KEYWORD_ONLY, default=field.default, annotation=field.annotation)
        for name, field in config_class.model_fields.items()
    }
    *_, positional_name = (name for name, option in config_class.iter_options() if option.positional)
    positional = keywords.pop(positional_name).replace(kind=Parameter.POSITIONAL_OR_KEYWORD)
    if is_variadic:
        positional = Parameter(positional_name, Parameter.VAR_POSITIONAL)
    leading = [Parameter("self", Parameter.POSITIONAL_ONLY)] if is_method else []

    @wraps(function, assigned=("__module__", "__name__", "__qualname__", "__doc__"))
    def call_with_config(*arguments: object, **options: object) -> Result:
        inputs = Signature([positional]).bind(*arguments[len(leading) :]).arguments
        return function(*arguments[: len(leading)], config_class.from_options(**inputs, **options))

    vars(call_with_config)["__signature__"] = Signature([*leading, positional, *keywords.values()])
    return call_with_config
