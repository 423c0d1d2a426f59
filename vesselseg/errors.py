"""The one error that users are meant to read, and the phrases that its messages share."""

from collections.abc import Iterable
from difflib import get_close_matches


class InputError(ValueError):
    """A call or a file is wrong. The message names the thing, the cause and the cure."""


def unknown_name(kind: str, name: str, choices: Iterable[str]) -> InputError:
    """An error for a name that is not among `choices`, with the nearest one that is."""
    names = list(choices)
    hint = f" Did you mean {meant}?" if (meant := nearest(name, names, likeness=0.4)) else ""
    return InputError(f"There is no {kind} {name!r}.{hint} Choices: {', '.join(names)}.")


def nearest(name: object, choices: Iterable[str], *, likeness: float = 0.5) -> str | None:
    """The choice that `name` may be a slip for, in any case. A `likeness` of 1 allows no other slip."""
    by_lower_case = {str(choice).lower(): choice for choice in choices}
    matches = get_close_matches(str(name).lower(), by_lower_case, n=1, cutoff=likeness)
    return by_lower_case[matches[0]] if matches else None


def listed(names: Iterable[str], most: int = 10) -> str:
    """The first names in order, and how many more there are."""
    ordered = sorted(names)
    return ", ".join(ordered[:most]) + (f" and {len(ordered) - most} more" if len(ordered) > most else "")
