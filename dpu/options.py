"""Validates options in one way for flags, job files and Python calls, with readable errors."""

import difflib
from collections.abc import Iterable, Mapping, Sequence
from typing import Annotated, Any, TypeVar

from pydantic import BaseModel, BeforeValidator, ConfigDict, Field, ValidationError

from dpu.errors import InputError

Schema = TypeVar("Schema", bound=BaseModel)


def _as_list(value: Any) -> Any:
    if isinstance(value, str):
        return [value]
    return list(value) if isinstance(value, Iterable) and not isinstance(value, Mapping) else value


Name = Annotated[str, Field(min_length=1)]
Names = Annotated[list[Name], BeforeValidator(_as_list)]


class Options(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True, strict=True, defer_build=True)


def parse_options(
    schema: type[Schema], values: Mapping[str, Any], where: str = "", folder: str = "."
) -> Schema:
    """Validate the values, or raise an InputError about the first fault, prefixed by `where`.

    `folder`, where relative paths start, is the validators' context.
    """
    try:
        return schema.model_validate(dict(values), context=folder)
    except ValidationError as failure:
        # A misspelt key also shows as a missing one, and the misspelling is the cause.
        error = min(failure.errors(), key=lambda error: error["type"] != "extra_forbidden")
    key = ".".join(part for part in error["loc"] if isinstance(part, str))
    if error["type"] == "extra_forbidden":
        problem = f"unknown key {key!r}{suggestion(key, _keys(schema))}"
    elif error["type"] == "missing":
        problem = f"the key {key!r} is missing."
    elif error["type"] == "value_error":
        problem = f"bad {key!r}: {error['ctx']['error']}." if key else f"{error['ctx']['error']}."
    elif error["type"] == "model_type":
        problem = f"{key!r} must be a table, [{key}]."
    else:
        problem = (
            f"bad {key!r}: {error['msg'][0].lower()}{error['msg'][1:]} (got {error['input']!r})."
        )
    raise InputError(f"{where}: {problem}" if where else problem[0].upper() + problem[1:])


def suggestion(wrong: str, known: Sequence[str]) -> str:
    """Return the end of a sentence that offers the nearest known name, or else all of them."""
    # Match on the last part of a dotted key, so that a right key in the wrong table is found too.
    by_leaf = {name.rpartition(".")[2].lower(): name for name in known}
    if near := difflib.get_close_matches(wrong.rpartition(".")[2].lower(), by_leaf, n=1):
        return f"; did you mean {by_leaf[near[0]]!r}?"
    return f"; choose from {', '.join(known)}."


def _keys(schema: type[BaseModel]) -> list[str]:
    keys = list(schema.model_fields)
    for name, field in schema.model_fields.items():
        if isinstance(field.default, BaseModel):
            keys += [f"{name}.{key}" for key in _keys(type(field.default))]
    return keys
