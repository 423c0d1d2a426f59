"""What dataset.json would say, worked out from the files of a dataset that has none."""

import logging
import math
from collections.abc import Sequence
from pathlib import Path

from vesselseg.batch import run_cases
from vesselseg.errors import InputError, listed
from vesselseg.io.classes import Labels
from vesselseg.io.files import naming, printable
from vesselseg.io.formats.slicer import plain_name, read_segments
from vesselseg.io.labels import check_background, count_classes, read_labels
from vesselseg.io.modality import guess_modality
from vesselseg.io.scans import read_grid, read_scan

logger = logging.getLogger(__name__)

_SCANS_LOOKED_AT = 5


def guess_channel_name(scans: Sequence[Path], channel: int | str | None = None) -> str:
    """`CT` or `intensity`, if some scans spread over the list all say the same."""
    chosen = {str(path): path for path in scans[:: math.ceil(len(scans) / _SCANS_LOOKED_AT) or 1]}
    outcome = run_cases(
        lambda name: guess_modality(read_scan(chosen[name], channel=channel).voxels), chosen, title="Sampling"
    )
    guesses = set(outcome.done.values())
    if not guesses:  # the faults of these scans come out when they are read in earnest
        return "intensity"
    if len(guesses) > 1 or not (name := guesses.pop()):
        raise InputError(
            printable(
                f"The voxels of {listed(outcome.done)} do not show whether the scans are CT. Say what they "
                "are with --modality: CT for Hounsfield units, or any other word, such as MRA."
            )
        )
    logger.info(
        "The scans look like %s. --modality overrules this.", name if name == "CT" else "MR or microscopy"
    )
    return name


def find_classes(files: dict[str, tuple[Path, Path]], background: int = 0) -> Labels:
    """The classes that occur, given each case's first image and label. Slicer's segments keep their names."""
    tallies: dict[Path, tuple[dict[int, int], int]] = {}

    def classes_of(case: str) -> list[int] | list[str]:
        image, label = files[case]
        if segments := read_segments(label):
            return [segment.name for segment in segments]
        voxels = read_labels(label, onto=read_grid(image), needs_zero=False).voxels
        tallies[label] = count_classes(voxels), voxels.size
        return list(tallies[label][0])

    found = [
        one for classes in run_cases(classes_of, files, title="Reading").done.values() for one in classes
    ]
    for label, (counts, size) in sorted(tallies.items()):
        if background not in counts:
            with naming(label):
                check_background(counts, size)
    values = sorted({one for one in found if isinstance(one, int)} - {background})
    segments = {plain_name(one): one for one in found if isinstance(one, str)}
    segments.pop("background", None)
    if values and len(segments) > 1:
        raise InputError(
            printable(
                f"Some labels have named segments, but {listed(map(str, tallies), 3)} only numbers. "
                "Pair names and numbers in a dataset.json."
            )
        )
    if segments.keys() - {"ignore"} and not values:
        return Labels(names={segments[name]: value for value, name in enumerate(sorted(segments), 1)})
    values = values or [1]
    return Labels(names={"vessel" if len(values) == 1 else f"class_{value}": value for value in values})
