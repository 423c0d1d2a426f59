"""CPU time to read a CT of 512×512 pixels in each layout, beside the library that users would call.

python benchmarks/reading.py [SLICES]
"""

import json
import sys
import tempfile
import time
from collections.abc import Callable
from pathlib import Path

import nibabel
import numpy as np
import SimpleITK as sitk
import tifffile
from pydicom import Dataset, uid

from vesselseg.datasets.finding import find_scans
from vesselseg.io.scans import read_scan

CASES = 5000


def item(**tags: object) -> Dataset:
    dataset = Dataset()
    for keyword, value in tags.items():
        setattr(dataset, keyword, value)
    return dataset


def write_dicom(path: Path, pixels: np.ndarray, **tags: object) -> None:
    file = item(Modality="CT", SeriesInstanceUID="2.25.1", RescaleSlope=1, RescaleIntercept=-1024, **tags)
    file.set_pixel_data(pixels, "MONOCHROME2", 16)
    file.save_as(path, enforce_file_format=True)


def write_inputs(folder: Path, slices: int) -> None:
    voxels = np.random.default_rng(0).integers(1000, 1064, (slices, 512, 512), np.uint16)
    size, direction = {"PixelSpacing": [0.5, 0.5]}, {"ImageOrientationPatient": [1, 0, 0, 0, 1, 0]}
    for name in ("series", "jpeg", "planes", "many"):
        (folder / name).mkdir()
    writer = sitk.ImageFileWriter()
    writer.KeepOriginalImageUIDOn()
    writer.SetUseCompression(True)
    writer.SetCompressor("JPEG")
    for index, plane in enumerate(voxels):
        tags = {"SOPClassUID": uid.CTImageStorage, "ImagePositionPatient": [0, 0, index], **size, **direction}
        write_dicom(path := folder / f"series/{index}.dcm", plane, **tags)
        if index < slices // 5:
            writer.SetFileName(str(folder / "jpeg" / path.name))
            writer.Execute(sitk.ReadImage(str(path), sitk.sitkInt16))
        tifffile.imwrite(folder / f"planes/z{index:04d}.tif", plane)
    (folder / "planes.json").write_text(json.dumps({"spacing": [1, 0.5, 0.5]}))
    write_dicom(
        folder / "enhanced.dcm",
        voxels,
        SOPClassUID=uid.EnhancedCTImageStorage,
        SharedFunctionalGroupsSequence=[
            item(PixelMeasuresSequence=[item(**size)], PlaneOrientationSequence=[item(**direction)])
        ],
        PerFrameFunctionalGroupsSequence=[
            item(PlanePositionSequence=[item(ImagePositionPatient=[0, 0, index])]) for index in range(slices)
        ],
    )
    nibabel.Nifti1Image(voxels.T[..., : slices // 5], np.eye(4)).to_filename(folder / "scan.nii.gz")
    for number in range(CASES):
        for role in ("img", "label"):
            (folder / f"many/{number}.{role}.nii.gz").touch()


def series_by_itk(folder: Path) -> object:
    return sitk.ReadImage(sitk.ImageSeriesReader.GetGDCMSeriesFileNames(str(folder)))


def seconds(job: Callable[[Path], object], path: Path) -> float:
    """The lesser of two runs, so that imports do not count."""
    times = []
    for _ in range(2):
        start = time.process_time()
        job(path)
        times.append(time.process_time() - start)
    return min(times)


def main(slices: int = 300) -> None:
    peers: dict[str, tuple[int, str, Callable[[Path], object]]] = {
        "series": (slices, "SimpleITK", series_by_itk),
        "jpeg": (slices // 5, "SimpleITK", series_by_itk),
        "enhanced.dcm": (slices, "SimpleITK", lambda path: sitk.ReadImage(str(path))),
        "planes": (slices, "tifffile", lambda path: tifffile.imread(f"{path}/*.tif")),
        "scan.nii.gz": (slices // 5, "nibabel", lambda path: np.asarray(nibabel.load(path).dataobj)),
    }
    with tempfile.TemporaryDirectory() as name:
        write_inputs(folder := Path(name), slices)
        for kind, (count, peer, read) in peers.items():
            ours, theirs = seconds(read_scan, folder / kind), seconds(read, folder / kind)
            print(f"{kind}, {count} slices: {ours:.2f} s; {peer} {theirs:.2f} s")
        print(f"Telling {CASES} scans from their labels: {seconds(find_scans, folder / 'many'):.2f} s")


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
