"""`predict`: from a file or folder of scans to a folder of masks."""

import logging
from collections.abc import Mapping, Sequence
from pathlib import Path

from vesselseg import __version__, cluster
from vesselseg.batch import Outcome, run_cases
from vesselseg.classical.regions import Regions
from vesselseg.inference.loading import load_model
from vesselseg.inference.model import Model, Prediction
from vesselseg.inference.postprocessing import CERTAIN
from vesselseg.io.cases import find_scans, refuse_overwriting
from vesselseg.io.files import PathLike, write_text
from vesselseg.io.nifti import write_nifti
from vesselseg.io.scans import read_channels
from vesselseg.io.stamps import MaskFolder, digest, file_stamp

logger = logging.getLogger(__name__)


def predict(
    scans: PathLike | Mapping[str, Sequence[Path]],
    output: PathLike,
    model: PathLike | Model,
    *,
    masks: PathLike | None = None,
    brain_mask: str | None = None,
    save_probabilities: bool = False,
    overwrite: bool = False,
    parts: int = 1,
    part: int = 0,
) -> Outcome[Path]:
    """Write `<case>.nii.gz` into `output` for each scan. A bad scan is listed in the outcome's `failed`.

    A mask made from the same scan, model and options is kept, unless `overwrite` is set. `parts` and `part`
    share the cases among independent jobs; under torchrun they are shared among the processes as well.
    """
    regions = Regions(masks, brain_mask)
    loaded = model if isinstance(model, Model) else load_model(model)
    cases = scans if isinstance(scans, Mapping) else find_scans(scans, channels=len(loaded.channels))
    folder = MaskFolder(Path(output))
    inputs = [path for paths in cases.values() for path in paths] + regions.inputs
    refuse_overwriting(
        [path for case in cases for path in (folder.mask(case), *_extras(folder, case))], inputs
    )
    predictor = loaded.predictor
    options = digest(
        __version__,
        file_stamp(loaded.files),
        file_stamp(regions.inputs),
        [loaded.postprocessing, predictor.mirror_axes, predictor.dtype, brain_mask, save_probabilities],
    )

    def segment(case: str) -> Path:
        key = digest(options, file_stamp(cases[case]))
        if not overwrite and folder.is_current(case, key):
            logger.info("%s is up to date.", folder.mask(case))
            return folder.mask(case)
        folder.retire(case)
        for extra in _extras(folder, case):
            extra.unlink(missing_ok=True)
        channels = read_channels(cases[case])
        region, prepared = regions.of(case, channels[0]), loaded.prepare(channels, case)
        del channels
        prediction = loaded.segment(prepared, region=region, probabilities=save_probabilities)
        _write_extras(folder, case, prediction)
        folder.save(case, key, prediction.mask, prediction.grid)
        return folder.mask(case)

    # While one scan is in the network, the other workers read the next and write the last.
    workers = 2 if predictor.device.type == "cpu" else None
    return run_cases(
        segment, cluster.share(cases, parts=parts, part=part), title="predicting", workers=workers
    )


def _extras(folder: MaskFolder, case: str) -> tuple[Path, Path]:
    return folder.folder / "probabilities" / f"{case}.nii.gz", folder.folder / "bridges" / f"{case}.csv"


def _write_extras(folder: MaskFolder, case: str, prediction: Prediction) -> None:
    probabilities, bridges = _extras(folder, case)
    if prediction.probabilities is not None:
        write_nifti(probabilities, prediction.probabilities, prediction.grid, scale=1 / CERTAIN)
    if prediction.bridges:
        rows = [[f"{value:.6g}" for value in bridge.values()] for bridge in prediction.bridges]
        write_text(bridges, "".join(",".join(row) + "\r\n" for row in [prediction.bridges[0], *rows]))
