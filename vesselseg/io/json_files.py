"""Reading JSON into pydantic types, with errors that say where to look."""

import json
from collections.abc import Iterator
from dataclasses import is_dataclass
from pathlib import Path
from typing import Any, TypeVar, get_args

from pydantic import BaseModel, TypeAdapter, ValidationError

from vesselseg.errors import InputError, nearest
from vesselseg.io.files import PathLike, naming, printable

T = TypeVar("T")

MOST_BYTES = 2**27
_MOST_FAULTS_SHOWN = 20


def read_json(path: PathLike, model: type[T] | TypeAdapter[T]) -> T:
    """The file's content as a pydantic model, or any type that pydantic validates."""
    with naming(path):
        if Path(path).stat().st_size > MOST_BYTES:
            raise InputError(f"It is over {MOST_BYTES >> 20} MB, too large to be the JSON file meant.")
        try:
            data = json.loads(Path(path).read_bytes(), object_pairs_hook=_without_repeats)
        except json.JSONDecodeError as error:
            raise InputError(
                f"The JSON is broken at line {error.lineno}, column {error.colno}: {error.msg}."
            ) from None
        except UnicodeDecodeError:
            raise InputError("The text is not UTF-8 or UTF-16. Save it as UTF-8.") from None
        except RecursionError:
            raise InputError("The JSON is nested too deeply.") from None
        except ValueError as error:
            raise InputError(str(error)) from None
    return validate(model, data, str(path))


def validate(model: type[T] | TypeAdapter[T], data: Any, source: str) -> T:
    """`data` as `model`, or an error that starts with `source` and names each wrong field by its path."""
    adapter = model if isinstance(model, TypeAdapter) else TypeAdapter(model)
    try:
        return adapter.validate_python(data)
    except ValidationError as error:
        faults = [_described(fault, model) for fault in error.errors()[:_MOST_FAULTS_SHOWN]]
        separator = "\n  " if len(faults) > 1 else " "
        raise InputError(printable(separator.join([f"{source}:", *faults]))) from None


def _without_repeats(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    content: dict[str, Any] = {}
    for key, value in pairs:
        if content.setdefault(key, value) is not value and content[key] != value:
            raise InputError(f"The key {key!r} is given twice, with different values. Keep one.")
    return content


def _described(fault: Any, model: Any) -> str:
    location = fault["loc"]
    field = "".join(f"[{step}]" if isinstance(step, int) else f".{step}" for step in location).lstrip(".")
    if fault["type"] in ("extra_forbidden", "unexpected_keyword_argument"):
        keys = _keys_at(model, location[:-1])
        choices = f" Choices: {', '.join(keys)}." if keys else ""
        meant = nearest(location[-1], keys)
        return f"There is no field {field}.{f' Did you mean {meant}?' if meant else ''}{choices}"
    if fault["type"] == "missing":
        given = fault["input"] if isinstance(fault["input"], dict) else {}
        meant = nearest(location[-1], [key for key in given if key not in _keys_at(model, location[:-1])])
        return f"The field {field} is missing.{f' Is {meant} meant to be it?' if meant else ''}"
    reason = fault["msg"].removeprefix("Value error, ").rstrip(".")
    if fault["type"] in ("model_type", "dataclass_type"):
        reason = "Input should be an object in { }"
    if fault["type"] != "value_error" and not isinstance(fault["input"], dict | list):
        reason += f", not {fault['input']!r:.60}"
    return f"{field}: {reason}." if field else f"{reason}."


def _keys_at(model: Any, location: tuple[str | int, ...]) -> list[str]:
    """The field names of the model that `location` leads to. List positions and dict keys are passed over."""
    models = list(_models_in(model))
    for step in location:
        annotations = [_fields_of(model).get(step) for model in models]
        models = [inner for annotation in annotations for inner in _models_in(annotation)] or models
    return [key for model in models for key in _fields_of(model)]


def _fields_of(model: Any) -> dict[Any, Any]:
    """The type of each field, by its key in JSON."""
    if is_dataclass(model):
        return model.__annotations__
    return {field.alias or name: field.annotation for name, field in model.model_fields.items()}


def _models_in(annotation: Any) -> Iterator[Any]:
    if isinstance(annotation, TypeAdapter):
        annotation = annotation._type
    if is_dataclass(annotation) or isinstance(annotation, type(BaseModel)):
        yield annotation
    for argument in get_args(annotation):
        yield from _models_in(argument)
