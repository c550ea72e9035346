"""Named settings: how they are declared, checked, and written as text."""

from collections.abc import Mapping
from typing import TypeVar

from pydantic import BaseModel, ConfigDict, ValidationError

from fedsift_base.errors import InputError, raise_all, unknown

Model = TypeVar("Model", bound=BaseModel)


class Options(BaseModel):
    """Named settings, spelt in kebab case. Subclass it with fields that have defaults."""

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
    """Read options written as `name=value,name=value`."""
    values = {}
    for pair in filter(str.strip, text.split(",")):
        name, equals, value = (part.strip() for part in pair.partition("="))
        if not equals:
            raise InputError(f"Write {owner}'s options as name=value,name=value, not '{text}'.")
        values[name] = value
    return validate(model, values, f"{owner} option")


def format_options(options: BaseModel) -> str:
    """Write every option as `parse_options` reads it, so that a run outlives changed defaults."""
    values = options.model_dump(mode="json", exclude_none=True)
    return ",".join(f"{name}={value}" for name, value in values.items())
