"""Reading JSON into pydantic types, with errors that say where to look."""

import json
from collections.abc import Iterable
from pathlib import Path
from typing import Any

from pydantic import TypeAdapter, ValidationError

from vesselseg.errors import InputError, nearest
from vesselseg.io.files import PathLike, naming, printable

MOST_BYTES = 2**27
_MOST_FAULTS_SHOWN = 20


def read_json[T](path: PathLike, model: type[T] | TypeAdapter[T]) -> T:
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


def validate[T](model: type[T] | TypeAdapter[T], data: Any, source: str) -> T:
    """`data` as `model`, or an error that starts with `source` and names each wrong field by its path."""
    adapter = model if isinstance(model, TypeAdapter) else TypeAdapter(model)
    try:
        return adapter.validate_python(data)
    except ValidationError as error:
        fields = getattr(model, "model_fields", ())
        faults = [_described(fault, fields) for fault in error.errors()[:_MOST_FAULTS_SHOWN]]
        separator = "\n  " if len(faults) > 1 else " "
        raise InputError(printable(separator.join([f"{source}:", *faults]))) from None


def _without_repeats(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    content: dict[str, Any] = {}
    for key, value in pairs:
        if content.setdefault(key, value) is not value and content[key] != value:
            raise InputError(f"The key {key!r} is given twice, with different values. Keep one.")
    return content


def _described(fault: Any, fields: Iterable[str]) -> str:
    """pydantic's message, after the field's path. `fields` are the names at the top."""
    path, reason = ".".join(map(str, fault["loc"])), fault["msg"].removeprefix("Value error, ").rstrip(".")
    if fault["type"] == "literal_error":
        reason += f", not {fault['input']!r:.100}"
    meant = fault["type"] == "extra_forbidden" and "." not in path and nearest(path, fields)
    return f"{f'{path}: ' if path else ''}{reason}.{f' Did you mean {meant}?' if meant else ''}"
