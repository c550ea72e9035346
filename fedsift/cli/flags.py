"""What commands share. Flags are made from the run settings, so the two cannot drift apart."""

import inspect
from collections.abc import Callable, Collection
from typing import Annotated, Any, Literal, TypeVar, get_args, get_origin

import typer
from typer.core import TyperArgument, TyperCommand
from typer.models import ArgumentInfo

from fed_protocol.settings import Settings
from strategies import STRATEGIES

Command = TypeVar("Command", bound=Callable[..., None])

Force = Annotated[bool, typer.Option("--force", help="Replace what fedsift wrote in --out.")]
Verbose = Annotated[bool, typer.Option("--verbose", help="Show tracebacks and Flower's output.")]


class ExplainedCommand(TyperCommand):
    """Click 8.5 drops the help that Typer gives an argument. This puts it back."""

    def __init__(self, *arguments: Any, **keywords: Any) -> None:
        super().__init__(*arguments, **keywords)
        assert self.callback is not None
        declared = inspect.signature(self.callback).parameters
        for parameter in self.params:
            if isinstance(parameter, TyperArgument) and parameter.name:
                for note in get_args(declared[parameter.name].annotation):
                    if isinstance(note, ArgumentInfo):
                        parameter.help = note.help


def with_setting_flags(only: Collection[str] | None = None) -> Callable[[Command], Command]:
    """Replace a command's `**settings` with a flag for each. A flag that is left out gives None."""

    def decorate(command: Command) -> Command:
        own = inspect.signature(command).parameters.values()
        parameters = [p for p in own if p.kind is not inspect.Parameter.VAR_KEYWORD]
        parameters += [
            _parameter(name, show_default=only is None)
            for name, field in Settings.model_fields.items()
            if only is None or field.alias in only
        ]
        command.__signature__ = inspect.Signature(parameters)  # type: ignore[attr-defined]
        command.__annotations__ = {p.name: p.annotation for p in parameters}
        return command

    return decorate


def given(flags: dict[str, Any]) -> dict[str, Any]:
    return {name: value for name, value in flags.items() if value is not None}


def _parameter(name: str, *, show_default: bool) -> inspect.Parameter:
    field = Settings.model_fields[name]
    kind: Any = field.annotation
    text = field.description or ""
    if get_origin(kind) is Literal:
        kind, text = str, f"{text} One of: {', '.join(get_args(kind))}."
    if name == "strategy":
        text = f"{text} Built in: {', '.join(STRATEGIES)}."
    if show_default and field.default != "" and kind is not bool:
        text = f"{text} Default: {field.default}."
    option = typer.Option(f"--{field.alias}", help=text, show_default=False)
    annotation = Annotated[kind | None, option]
    return inspect.Parameter(
        name, inspect.Parameter.KEYWORD_ONLY, default=None, annotation=annotation
    )
