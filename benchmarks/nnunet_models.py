"""nnU-Net's model folders, predicted by us and by nnU-Net: how far the masks agree, and in what time.

    python benchmarks/nnunet_models.py --nnunet PYTHON_ENV
    python benchmarks/nnunet_models.py --nnunet PYTHON_ENV --model MODEL_FOLDER --scans SCANS

The first form has nnU-Net train two small models on phantoms. The second takes any model, for real sizes.
"""

import argparse
import json
import tempfile
from dataclasses import dataclass
from pathlib import Path

import nibabel
import numpy as np
from nnunet_peer import Peer, add_nnunet_flag
from timing import run_command, run_python

from vesselseg.phantoms.generator import make_phantom

_API = """
import sys
from vesselseg.inference.loading import load_model
from vesselseg.inference.prediction import predict
model = load_model(sys.argv[3], [0], device="cpu", mirror=sys.argv[4] == "True")
predict(sys.argv[1], sys.argv[2], model)
"""


@dataclass(frozen=True)
class Trial:
    plans: str
    channel: str
    reader: str
    spacing: tuple[float, float, float]
    shape: tuple[int, int, int]
    classes: int


TRIALS = {
    "plain": Trial("nnUNetPlans", "MRA", "SimpleITKIO", (0.5, 0.5, 0.7), (64, 56, 32), 1),
    # Thick slices along the second axis, which nnU-Net moves to the front and resamples on its own.
    "residual": Trial(
        "nnUNetResEncUNetMPlans", "CT", "NibabelIOWithReorient", (0.4, 1.4, 0.4), (64, 24, 56), 2
    ),
}


def write_dataset(folder: Path, trial: Trial) -> Path:
    """Phantoms of mixed spacing in a border of zeros. Every other one is stored with an axis reversed."""
    for name in ("imagesTr", "labelsTr", "imagesTs", "labelsTs"):
        (folder / name).mkdir(parents=True, exist_ok=True)
    for number, part in enumerate(["Tr"] * 5 + ["Ts"] * 3):
        spacing = np.multiply(trial.spacing, np.random.default_rng(number).uniform(0.8, 1.25, 2)[[0, 1, 0]])
        phantom = make_phantom("mra", shape=trial.shape, spacing=spacing, seed=number)
        image, labels = np.asarray(phantom.image, np.float32), (phantom.labels > 0).astype(np.uint8)
        if trial.classes == 2:
            labels[(labels > 0) & (image > np.median(image[labels > 0]))] = 2
        image[:6, :6] = labels[:6, :6] = 0
        affine = np.diag([*spacing * [(-1) ** number, 1, 1], 1])
        for voxels, name in ((image, f"images{part}/p{number}_0000"), (labels, f"labels{part}/p{number}")):
            padded = np.pad(voxels, [(7, 4), (2, 5), (3, 6)])
            nibabel.Nifti1Image(padded, affine).to_filename(folder / f"{name}.nii.gz")
    description = {
        "channel_names": {"0": trial.channel},
        "labels": {"background": 0} | {f"vessel{value}": value for value in range(1, trial.classes + 1)},
        "numTraining": 5,
        "file_ending": ".nii.gz",
        "overwrite_image_reader_writer": trial.reader,
    }
    (folder / "dataset.json").write_text(json.dumps(description))
    return folder


def train_small(peer: Peer, dataset: Path, trial: Trial, steps: int) -> Path:
    """nnU-Net's plan, cut down to three narrow stages and a patch of half the size."""
    peer.plan_and_preprocess(dataset, plans=trial.plans)
    plans = json.loads(peer.plans_file(trial.plans).read_text())
    full = plans["configurations"]["3d_fullres"]
    settings = dict(full["architecture"]["arch_kwargs"])
    settings = {key: value[:3] if isinstance(value, list) else value for key, value in settings.items()}
    settings |= {"n_stages": 3, "features_per_stage": [16, 32, 64], "n_conv_per_stage_decoder": [2, 2]}
    plans["configurations"]["small"] = {
        "inherits_from": "3d_fullres",
        "batch_size": 2,
        "patch_size": [16, 32, 32],
        "architecture": full["architecture"] | {"arch_kwargs": settings},
    }
    peer.plans_file(trial.plans).write_text(json.dumps(plans))
    return peer.model(plans=trial.plans, configuration="small", steps=steps)


def print_agreement(theirs: Path, ours: Path) -> None:
    for path in sorted(theirs.glob("*.nii.gz")):
        first, second = (np.asarray(nibabel.load(folder / path.name).dataobj) for folder in (theirs, ours))
        for value in np.unique(first[first > 0]):
            one, other = first == value, second == value
            dice = 2 * (one & other).sum() / (one.sum() + other.sum())
            print(f"    {path.name}, class {value}: Dice {dice:.4f} on {one.sum()} voxels")


def compare(peer: Peer, model: Path, scans: Path, *, mirror: bool) -> None:
    theirs = peer.predict(model, scans, peer.workdir / "theirs", mirror=mirror)
    print(f"  nnU-Net: {theirs}")
    flags = ["-f", 0, "--device", "cpu", "--overwrite", "--mirror" if mirror else "--no-mirror"]
    for precision in ("auto", "fp32"):
        output = peer.workdir / precision
        ours = run_command(
            "predict", "-i", scans, "-o", output, "-m", model, "--precision", precision, *flags
        )
        print(f"  command, precision {precision}: {ours}, {theirs.seconds / ours.seconds:.1f}× as fast")
        print_agreement(peer.workdir / "theirs", output)
    ours = run_python(_API, scans, peer.workdir / "api", model, mirror)
    print(f"  Python: {ours}, {theirs.seconds / ours.seconds:.1f}× as fast")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    add_nnunet_flag(parser)
    parser.add_argument("--model", type=Path, help="a model folder with fold 0")
    parser.add_argument("--scans", type=Path, help="a folder of scans for it")
    parser.add_argument("--steps", type=int, default=200, help="of training for the small models")
    parser.add_argument("--mirror", action=argparse.BooleanOptionalAction, default=True)
    arguments = parser.parse_args()
    if bool(arguments.model) != bool(arguments.scans):
        parser.error("--model and --scans go together")
    with tempfile.TemporaryDirectory() as folder:
        if arguments.model:
            compare(
                Peer(arguments.nnunet, Path(folder)),
                arguments.model,
                arguments.scans,
                mirror=arguments.mirror,
            )
            return
        for name, trial in TRIALS.items():
            print(name)
            peer = Peer(arguments.nnunet, Path(folder) / name)
            dataset = write_dataset(peer.workdir / "dataset", trial)
            model = train_small(peer, dataset, trial, arguments.steps)
            compare(peer, model, dataset / "imagesTs", mirror=arguments.mirror)


if __name__ == "__main__":
    main()
