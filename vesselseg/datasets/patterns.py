"""Patterns of paths, such as `{case}/image/*.nii.gz`: matching them, and deriving them from files."""

import glob
import os
import re
from collections import defaultdict
from collections.abc import Iterable, Iterator
from pathlib import Path, PurePath

from vesselseg.io.cases import composed
from vesselseg.io.formats.registry import split_ending

_PLACEHOLDER = re.compile(r"\{([A-Za-z]\w*)\}")
_WILDCARD = re.compile(r"(\{[A-Za-z]\w*\}|\*\*/|\*|\?)")
_EXPRESSIONS = {"**/": "(?:.*/)?", "*": "[^/]*", "?": "[^/]"}


def _words(choices: str) -> re.Pattern[str]:
    return re.compile(rf"(?<![a-z])(?:{choices})s?(?:tr|ts|un)?(?![a-z])", re.IGNORECASE)


# How the names of files and folders say what they hold.
LABEL_WORD = _words("label|labell?ed|lbl|mask|d?seg|segmentation|gt|truth|annotation")
ANGIOGRAM_WORD = _words("angio|tof|mra|cta")
VESSEL_WORD = _words("vessel|artery|arteries|vein|aorta|lumen")
SCAN_WORD = _words("image|img|scan|volume|raw|dicom|ct|mri?|angio|tof|mra|cta")
_ROLE = re.compile(f"{LABEL_WORD.pattern}|{SCAN_WORD.pattern}", re.IGNORECASE)


def is_pattern(path: Path) -> bool:
    """A file or folder that exists is never taken for one."""
    return bool(_WILDCARD.search(path.as_posix())) and not os.path.lexists(path)


def names_cases(pattern: Path) -> bool:
    return is_pattern(pattern) and bool(_PLACEHOLDER.search(pattern.as_posix()))


def with_case(pattern: str) -> str:
    """The pattern itself if it has a placeholder, and else with {case} for its first `*`."""
    return pattern if _PLACEHOLDER.search(pattern) else re.sub(r"(?<!\*)\*(?!\*)", "{case}", pattern, count=1)


def matches(pattern: Path, root: Path = Path()) -> list[tuple[str, Path]]:
    """Each path under `root` that fits, with its case: what the placeholders stand for, joined by `_`."""
    expression = wildcards = ""
    names: list[str] = []
    for index, part in enumerate(_WILDCARD.split(pattern.as_posix())):
        if index % 2 == 0:
            expression, wildcards = expression + re.escape(part), wildcards + glob.escape(part)
        elif part in _EXPRESSIONS:
            expression, wildcards = expression + _EXPRESSIONS[part], wildcards + part
        else:
            name = part[1:-1]
            expression += f"(?P={name})" if name in names else f"(?P<{name}>[^/]+)"
            wildcards, names = f"{wildcards}?*", [*names, name]
    paths = sorted(map(Path, glob.glob(wildcards, root_dir=root, recursive=True)))  # noqa: PTH207
    fits = ((re.fullmatch(expression, path.as_posix(), re.IGNORECASE | re.DOTALL), path) for path in paths)
    return [(composed("_".join(fit.groups())).lstrip("."), root / path) for fit, path in fits if fit]


def group_by_pattern(paths: Iterable[Path], root: Path) -> dict[str, dict[str, Path]]:
    """Patterns relative to `root` that cover `paths`, each with its path of each case.

    A path takes the pattern that fits most others. One that names no case is its own pattern, with case "".
    """
    choices = {path: list(_patterns_for(path.relative_to(root))) for path in paths}
    cases: dict[str, list[str]] = defaultdict(list)
    for pattern, case in (choice for some in choices.values() for choice in some):
        cases[pattern].append(case)
    fitting = {
        pattern: len(names) if len(set(names)) == len(names) else 0 for pattern, names in cases.items()
    }

    def rank(choice: tuple[str, str]) -> tuple[bool, bool, int]:
        pattern, case = choice
        return pattern.count("{case}") > 1, fitting[pattern] > 1 and _has_digit(case), fitting[pattern]

    groups: dict[str, dict[str, Path]] = defaultdict(dict)
    for path, some in choices.items():
        usable = [choice for choice in some if fitting[choice[0]]]
        pattern, case = max(usable, key=rank, default=(path.relative_to(root).as_posix(), ""))
        groups[pattern][composed(case)] = path
    return _with_common_start_in_case(dict(sorted(groups.items())))


def _with_common_start_in_case(groups: dict[str, dict[str, Path]]) -> dict[str, dict[str, Path]]:
    """If all files start alike, as ct_{case}.nii and ct_{case}_seg.nii do, that is part of the case."""
    starts = {pattern.partition("{case}")[0].rpartition("/")[2] for pattern in groups}
    start = starts.pop() if len(starts) == 1 else ""
    if LABEL_WORD.search(start) or any(pattern.count("{case}") != 1 for pattern in groups):
        return groups
    return {
        pattern.replace(f"{start}{{case}}", "{case}"): {start + case: path for case, path in cases.items()}
        for pattern, cases in groups.items()
    }


def _patterns_for(path: PurePath) -> Iterator[tuple[str, str]]:
    """Each part of a path that may name its case, after the pattern that is left without it."""
    folders, stem = path.parts[:-1], split_ending(path.name)[0]
    seen = set()
    for part in _ROLE.split(stem):
        part = part.strip("._- ")
        ends = [number.end() for number in re.finditer(r"[0-9](?=[._ -])", part)]
        for case in (part[:end] for end in (*ends, len(part)) if end):
            if case not in seen:
                seen.add(case)
                parents = [
                    "{case}" if one == case else one if one in stem else _starred(one) for one in folders
                ]
                yield "/".join([*parents, _with_placeholder(path.name, case)]), case
    for case in dict.fromkeys(folders):
        if case not in seen and not _ROLE.fullmatch(case):
            yield "/".join(_with_placeholder(part, case) for part in path.parts), case


def _with_placeholder(name: str, case: str) -> str:
    before = "(?<![0-9])" if case[0].isdigit() else "(?<![A-Za-z])"
    after = "(?![0-9])" if case[-1].isdigit() else "(?![A-Za-z])"
    return re.sub(before + re.escape(case) + after, "{case}", name, count=1)


def _starred(folder: str) -> str:
    """A numbered folder may be one of several, over which the cases are spread."""
    return "*" if _has_digit(folder) and not _ROLE.search(folder) else folder


def _has_digit(text: str) -> bool:
    return any(map(str.isdigit, text))
