"""Phantoms as a dataset in nnU-Net's raw format."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np

from vesselseg.errors import InputError
from vesselseg.io.files import PathLike, write_json
from vesselseg.io.formats.nifti import write_nifti
from vesselseg.phantoms.generator import find_kind, label_names, make_phantom
from vesselseg.progress import progress_bar

_DESCRIPTION = "Phantoms made by vesselseg"


def write_phantom_dataset(
    folder: PathLike,
    *,
    kind: str,
    labelled: int,
    unlabelled: int = 0,
    test: int = 0,
    shape: Sequence[int],
    seed: int = 0,
    variety: float = 0.0,
    spacing_jitter: float = 0.0,
    sided: bool = False,
) -> Path:
    """Write imagesTr with labelsTr, imagesUn, imagesTs with labelsTs, and dataset.json. Gives the folder.

    Cases are named `<kind>_000`, `<kind>_un_000` and `<kind>_ts_000` onwards, and none depends on how many
    others there are.

    Parameters
    ----------
    folder : path
    labelled, unlabelled, test : int
        The numbers of cases.
    spacing_jitter : float, from 0 to below 1
        Each case's spacing is off the usual by up to this share.
    kind, shape, seed, variety, sided
        As in `make_phantom`.
    """
    folder, chosen = Path(folder), find_kind(kind)
    if not 0 <= spacing_jitter < 1:
        raise InputError(f"spacing_jitter is a share from 0 to below 1, not {spacing_jitter}.")
    index = folder / "dataset.json"
    if index.exists() and _DESCRIPTION.encode() not in index.read_bytes():
        raise InputError(f"{folder} holds a dataset that is not made of phantoms. Choose another folder.")
    parts = [("Tr", kind, labelled), ("Un", f"{kind}_un", unlabelled), ("Ts", f"{kind}_ts", test)]
    cases = [(part, number) for part, (_, _, count) in enumerate(parts) for number in range(count)]
    for part, number in progress_bar(iterable=cases, desc="Simulating", unit="case"):
        ending, prefix, _ = parts[part]
        rng = np.random.default_rng([seed, part, number])
        spacing = (chosen.spacing * (1 + spacing_jitter * rng.uniform(-1, 1, 2)[[0, 0, 1]])).tolist()
        phantom = make_phantom(
            kind, shape=shape, spacing=spacing, seed=int(rng.integers(2**63)), variety=variety, sided=sided
        )
        case = f"{prefix}_{number:03}"
        write_nifti(folder / f"images{ending}" / f"{case}_0000.nii.gz", phantom.image, phantom.grid)
        if ending != "Un":
            write_nifti(folder / f"labels{ending}" / f"{case}.nii.gz", phantom.labels, phantom.grid)
    description = {
        "description": _DESCRIPTION,
        "channel_names": {"0": chosen.channel},
        "labels": label_names(sided=sided),
        "numTraining": labelled,
        "file_ending": ".nii.gz",
    }
    write_json(index, description)
    return folder
