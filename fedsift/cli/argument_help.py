"""Click 8.5 drops the help that Typer gives an argument. This puts it back."""

import inspect
from typing import Any, get_args

from typer.core import TyperArgument, TyperCommand
from typer.models import ArgumentInfo


class ExplainedCommand(TyperCommand):
    def __init__(self, *arguments: Any, **keywords: Any) -> None:
        super().__init__(*arguments, **keywords)
        assert self.callback is not None
        declared = inspect.signature(self.callback).parameters
        for parameter in self.params:
            if isinstance(parameter, TyperArgument) and parameter.name:
                for note in get_args(declared[parameter.name].annotation):
                    if isinstance(note, ArgumentInfo):
                        parameter.help = note.help
