"""The command-line options that several commands share, and those that come from a configuration's fields."""

from inspect import Parameter
from typing import Annotated, Any, get_args

from pydantic.fields import FieldInfo
from typer import Argument, Option

from cot_readout.options import Option as OptionMetadata
from cot_readout.options import describe_option_type, format_flag

AsJson = Annotated[bool, Option("--json", help="Print the summary as one JSON object.", rich_help_panel="Output")]
Verbose = Annotated[
    bool, Option("--verbose", help="Print every table, with a glossary and an example.", rich_help_panel="Output")
]
ShowPrompt = Annotated[
    bool,
    Option(
        "--show-prompt", help="Print the first item's prompts and stop. It loads no weights.", rich_help_panel="Prompt"
    ),
]
FailIf = Annotated[
    list[str] | None,
    Option(
        metavar="RULE",
        help='Exit with status 3 where an interval is wholly past a bound: "copy_rate>0.5".',
        rich_help_panel="Output",
    ),
]


def build_parameter(name: str, field: FieldInfo, option: OptionMetadata) -> Parameter:
    """Return the Typer parameter of a configuration field.

    Values stay strings here. The configuration validates them, so Python and the command line give the same errors.
    """
    parameter = Parameter(name, Parameter.KEYWORD_ONLY, default=field.default)
    if option.positional:
        argument = Argument(metavar=option.positional, help=option.help)
        if field.default == ():
            return parameter.replace(annotation=Annotated[list[str], argument], default=Parameter.empty)
        return parameter.replace(annotation=Annotated[str, argument])

    flags = format_flag(name)
    value_type: Any = list[str] | None if option.repeatable else str | None
    is_boolean = bool in (field.annotation, *get_args(field.annotation))
    if is_boolean:
        value_type = bool | None
        if field.default is not False:
            flags += "/" + format_flag(f"no_{name}")
    typer_option = Option(
        flags,
        help=option.help,
        metavar=None if is_boolean else describe_option_type(field, option),
        show_default=option.default_description or True,
        rich_help_panel=option.panel,
    )
    return parameter.replace(annotation=Annotated[value_type, typer_option])
