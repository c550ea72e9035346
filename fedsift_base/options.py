"""Named settings: how they are declared, checked, and written as text."""

import ast
import re
from collections.abc import Mapping
from contextlib import suppress
from typing import Any, TypeVar

from pydantic import BaseModel, ConfigDict, TypeAdapter, ValidationError
from pydantic_core import to_jsonable_python

from fedsift_base.errors import InputError, raise_all, unknown

Model = TypeVar("Model", bound=BaseModel)

BETWEEN_OPTIONS = re.compile(r",[\s,]*(?=[\w-]+\s*=)")  # other commas belong to a value


class Options(BaseModel):
    """A method's or a strategy's own settings. Subclass it with fields that have defaults.

    It is a frozen pydantic model, and users spell its fields in kebab case.

    Example:
        class Options(fedsift.Options):
            warm_up: int = 5
            betas: tuple[float, float] = (0.9, 0.99)

        These are set by `--method-options warm-up=2,betas=0.8,0.9`, or in Python by
        `method_options={"warm_up": 2, "betas": (0.8, 0.9)}`.
    """

    model_config = ConfigDict(
        frozen=True,
        extra="forbid",
        allow_inf_nan=False,
        alias_generator=lambda name: name.replace("_", "-"),
        validate_by_name=True,
        serialize_by_alias=True,
    )


def validate(model: type[Model], values: Mapping[str, object], kind: str) -> Model:
    """Check `values` against `model`, and list every problem with its fix."""
    known = [field.alias or name for name, field in model.model_fields.items()]
    spelt = {key.replace("_", "-"): value for key, value in values.items()}
    problems = [str(unknown(kind, key, known)) for key in spelt if key not in known]
    try:
        checked = model.model_validate({key: spelt[key] for key in spelt if key in known})
    except ValidationError as error:
        for fault in error.errors():
            cause = fault["msg"].removeprefix("Value error, ").replace("Input should", "it must")
            where = f"Bad {kind} {fault['loc'][0]}={fault['input']!r}: " if fault["loc"] else ""
            problems.append(f"{where}{cause}.")
    raise_all(problems)
    return checked


def parse_options(model: type[Model], text: str, owner: str) -> Model:
    """Read options written as `name=value,name=value`. A sequence is `1,2`, `[1,2]` or `(1,2)`."""
    types = {field.alias or name: field.annotation for name, field in model.model_fields.items()}
    values = {}
    for pair in filter(None, BETWEEN_OPTIONS.split(text.strip(", "))):
        name, equals, value = (part.strip() for part in pair.partition("="))
        if not equals:
            raise InputError(f"Write {owner}'s options as name=value,name=value, not '{text}'.")
        values[name] = _read_value(value, types.get(name.replace("_", "-"), str))
    return validate(model, values, f"{owner} option")


def _read_value(text: str, annotation: Any) -> object:
    """Return the first reading of `text` that suits the option's type."""
    items = [item.strip() for item in text.strip("[]()").split(",")]
    readings: list[object] = [text, items] if "," in text else [text]
    if text.startswith(("[", "(", "{")) or text == "None":
        readings = [items, text] if text != "None" else readings
        with suppress(ValueError, TypeError, SyntaxError, RecursionError, MemoryError):
            readings.insert(0, ast.literal_eval(text))
    for reading in readings if len(readings) > 1 else []:
        with suppress(ValidationError):
            TypeAdapter(annotation).validate_python(reading)
            return reading
    return readings[0]


def join_options(values: Mapping[str, object]) -> str:
    """Write options as `parse_options` reads them."""

    def written(value: object) -> str:
        if isinstance(value, list | tuple | set | frozenset | Mapping):
            # Escaped, so that a text inside is not taken for the next option.
            return repr(to_jsonable_python(value, fallback=str)).replace("=", r"\x3d")
        return f"{value}"

    return ",".join(f"{name}={written(value)}" for name, value in values.items())


def format_options(options: BaseModel) -> str:
    """Write every option, so that a run outlives changed defaults."""
    fields = type(options).model_fields
    unset = {name for name in fields if getattr(options, name) is fields[name].default is None}
    return join_options(options.model_dump(mode="json", exclude=unset))
