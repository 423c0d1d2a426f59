"""The classes of a dataset: their names and numbers."""

import re
from dataclasses import dataclass

import numpy as np

HIGHEST_CLASS = 2**16 - 1
_WORD = re.compile(r"[A-Z]+(?![a-z])|[A-Z]?[^\W\dA-Z_]+|\d+")
_SIDE_WORD = re.compile(
    r"[lr]t?|lad|lcx|[lr]ca|(left|right|link[es]|recht[es]|gauche|droit|sinist|dext|izquierd|derech).*"
    r"|.*(left|(?<!b)right)|.*[左右].*"
)


def checked_names(given: dict[str, int]) -> dict[str, int]:
    """Classes in the order of their numbers, with one spelling of `background` and `ignore`."""
    names: dict[str, int] = {"background": 0}
    for name, value in sorted(given.items(), key=lambda item: item[1]):
        plain = name.strip().lower()
        if not 0 <= value <= HIGHEST_CLASS:
            raise ValueError(f"{name!r} is {value}, but class numbers go from 0 to {HIGHEST_CLASS}")
        if (plain == "background" and value) or (plain == "ignore" and not value):
            raise ValueError(f"{name!r} is {value}, but 0 and only 0 is the background")
        if value and value in names.values():
            raise ValueError(f"{name!r} shares the number {value} with another class")
        if value:
            names["ignore" if plain == "ignore" else name] = value
    if not names.keys() - {"background", "ignore"}:
        raise ValueError('There is no class to segment. Add one, such as "vessel": 1')
    return names


@dataclass(frozen=True)
class Labels:
    """Class numbers by name. `background` is 0, `ignore` marks unlabelled voxels, and gaps are allowed."""

    # Stored files hold it, but it is no pydantic model: commands that read only masks start sooner.
    __pydantic_config__ = {"extra": "forbid"}  # noqa: RUF012

    names: dict[str, int]

    def __post_init__(self) -> None:
        object.__setattr__(self, "names", checked_names(self.names))

    @property
    def foreground(self) -> dict[str, int]:
        """The classes to segment, in the order of their numbers."""
        return {name: value for name, value in self.names.items() if value and name != "ignore"}

    @property
    def ignore(self) -> int | None:
        return self.names.get("ignore")

    @property
    def dtype(self) -> np.dtype:
        """The smallest that holds every class number."""
        return np.min_scalar_type(max(self.names.values()))

    @property
    def sided(self) -> bool:
        """Whether the names tell left from right, so that mirroring a scan would change its classes."""
        words = [[word.lower() for word in _WORD.findall(name)] for name in self.foreground]
        names = {"".join(name) for name in words}
        return (
            any(_SIDE_WORD.fullmatch(word) for name in words for word in name)
            or any(name.startswith("l") and f"r{name[1:]}" in names for name in names)
            or any(name.endswith("l") and f"{name[:-1]}r" in names for name in names)
        )
