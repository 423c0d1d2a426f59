"""The one error that users are meant to read."""

from collections.abc import Iterable
from difflib import get_close_matches


class InputError(ValueError):
    """A call or a file is wrong. The message names the thing, the cause and the cure."""


def unknown_name(kind: str, name: str, choices: Iterable[str]) -> InputError:
    """An error for a name that is not among `choices`, with the nearest one that is."""
    by_lower_case = {choice.lower(): choice for choice in choices}
    nearest = get_close_matches(name.lower(), by_lower_case, n=1, cutoff=0.4)
    hint = f" Did you mean {by_lower_case[nearest[0]]}?" if nearest else ""
    return InputError(f"There is no {kind} {name!r}.{hint} Choices: {', '.join(by_lower_case.values())}.")
