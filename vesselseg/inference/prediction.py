"""`predict`: from a file or folder of scans to a folder of masks."""

from collections.abc import Callable, Mapping, Sequence
from functools import partial
from pathlib import Path

from vesselseg.batch import Outcome
from vesselseg.classical.regions import Regions
from vesselseg.datasets.finding import Sources, find_scans
from vesselseg.inference.loading import load_model
from vesselseg.inference.model import Model, Prediction
from vesselseg.io.files import PathLike, write_text
from vesselseg.io.formats.nifti import write_nifti
from vesselseg.io.mask_folder import CaseResult, MaskFolder
from vesselseg.io.scans import Scan, read_channels
from vesselseg.io.tables import as_csv
from vesselseg.postprocessing.segmentation import CERTAIN


def predict(
    scans: Sources | Mapping[str, Sequence[Path]],
    output: PathLike,
    model: PathLike | Model,
    *,
    masks: PathLike | None = None,
    brain_mask: str | None = None,
    channel: int | str | None = None,
    save_probabilities: bool = False,
    keep_largest: int | None = None,
    seed_points: Sequence[Sequence[float]] = (),
    overwrite: bool = False,
    parts: int = 1,
    part: int = 0,
) -> Outcome[Path]:
    """Write `<case>.nii.gz` into `output` for each scan. A bad scan is listed in the outcome's `failed`.

    Parameters
    ----------
    scans : path or list of paths
        Scans, or folders of them.
    output : path
    model : path or Model
    masks : path, optional
        A mask file, or a folder with one per case. Nothing is marked outside it.
    brain_mask : "classical" or "synthstrip", optional
    channel : int or str, optional
        Which channel to read of files that hold several.
    save_probabilities : bool
        Also write `probabilities/<case>.nii.gz`.
    keep_largest : int, optional
        Keep only this many connected pieces.
    seed_points : sequence of (R, A, S), in mm
        Keep only the pieces at these points.
    overwrite : bool
        Also redo masks that were made from the same scan, model and options.
    parts, part : int
        Share the cases among `parts` independent jobs, of which this is number `part`, from 0.
    """
    regions = Regions(masks, brain_mask)
    loaded = model if isinstance(model, Model) else load_model(model)
    loaded = loaded.keeping(largest=keep_largest, seed_points=seed_points)
    cases = scans if isinstance(scans, Mapping) else find_scans(scans, channels=len(loaded.channels))
    folder = MaskFolder(Path(output), extras={"probabilities": ".nii.gz", "bridges": ".csv"})

    def segment(case: str) -> CaseResult:
        channels = read_channels(cases[case], channel=channel)
        region, prepared = regions.of(case, channels[0]), loaded.prepare(channels, case)
        del channels
        prediction = loaded.segment(prepared, region=region, probabilities=save_probabilities)
        mask = Scan(prediction.mask, prediction.grid)
        return CaseResult(mask, _extras(prediction), warnings=prediction.warnings)

    predictor = loaded.predictor
    return folder.fill(
        cases,
        segment,
        inputs=[*loaded.files, *regions.inputs],
        options=[
            loaded.postprocessing,
            predictor.mirror_axes,
            "int8" if predictor.quantized else predictor.dtype,
            brain_mask,
            save_probabilities,
            channel,
        ],
        overwrite=overwrite,
        parts=parts,
        part=part,
        # While one scan is in the network, the other workers read the next and write the last.
        workers=2 if predictor.device.type == "cpu" else None,
    )


def _extras(prediction: Prediction) -> dict[str, Callable[[Path], None]]:
    writers: dict[str, Callable[[Path], None]] = {}
    if prediction.probabilities is not None:
        writers["probabilities"] = partial(
            write_nifti, voxels=prediction.probabilities, grid=prediction.grid, scale=1 / CERTAIN
        )
    if rows := prediction.bridges:
        writers["bridges"] = partial(write_text, text=as_csv([rows[0], *(row.values() for row in rows)]))
    return writers
