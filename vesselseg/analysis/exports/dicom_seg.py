"""A mask as a DICOM Segmentation that refers to the series it was made from."""

from collections.abc import Mapping
from importlib.util import find_spec
from pathlib import Path

import numpy as np

from vesselseg import __version__
from vesselseg.errors import InputError
from vesselseg.io.files import atomic_path, naming
from vesselseg.io.formats import dicom
from vesselseg.io.labels import as_labels
from vesselseg.io.scans import Scan, read_grid

DICOM_SEG = "segmentation.dcm"

_SERIES_NUMBER = 900  # after the scanner's own, so that viewers list it last
_LONGEST_NAME = 64  # DICOM's limit for a segment's label
# DICOM lets these be empty but not absent. Anonymisers often remove them.
_MAY_BE_EMPTY = (
    *("PatientID", "PatientName", "PatientBirthDate", "PatientSex", "AccessionNumber"),
    *("StudyID", "StudyDate", "StudyTime", "ReferringPhysicianName"),
)


def check_dicom_seg(has_scans: bool) -> None:
    if not has_scans:
        raise InputError("A DICOM segmentation refers to its scan. Give the DICOM series with --scans.")
    if not find_spec("highdicom"):
        raise InputError("DICOM segmentations need highdicom. Run: pip install 'vesselseg[dicom-seg]'")


def write_dicom_seg(path: Path, mask: Scan, names: Mapping[int, str], series: Path) -> None:
    """Write a binary segment for each class in `names`, in the study and on the slices of `series`."""
    import highdicom as hd
    import pydicom
    from pydicom.sr.codedict import codes

    with naming(series):
        if not dicom.claims(series):
            raise InputError("It is no DICOM series, so no DICOM segmentation can refer to it.")
    grid = read_grid(series)
    images = [
        pydicom.dcmread(file, stop_before_pixels=True, force=True) for file in dicom.series_files(series)
    ]
    for image in images:
        for keyword in _MAY_BE_EMPTY:
            image.setdefault(keyword, "")
        if not image.get("FrameOfReferenceUID"):  # viewers then go by the slices that each frame refers to
            image.FrameOfReferenceUID = pydicom.uid.generate_uid(
                entropy_srcs=[str(images[0].get("SeriesInstanceUID"))]
            )
    numbers = np.zeros(max(names) + 1, np.min_scalar_type(len(names)))
    numbers[list(names)] = np.arange(len(names)) + 1
    planes = numbers[as_labels(mask, onto=grid).voxels].T
    corners = grid.to_patient(np.outer(np.arange(len(planes)), (0, 0, 1))) * (-1, -1, 1)
    algorithm = hd.AlgorithmIdentificationSequence("vesselseg", codes.DCM.ArtificialIntelligence, __version__)
    segments = [
        hd.seg.SegmentDescription(
            segment_number=number,
            segment_label=name.replace("\\", "/")[:_LONGEST_NAME],
            segmented_property_category=codes.SCT.AnatomicalStructure,
            segmented_property_type=codes.SCT.BloodVessel,
            algorithm_type="AUTOMATIC",
            algorithm_identification=algorithm,
        )
        for number, name in enumerate(names.values(), 1)
    ]
    try:
        segmentation = hd.seg.Segmentation(
            source_images=images,
            pixel_array=planes,
            plane_positions=[hd.PlanePositionSequence("PATIENT", corner) for corner in corners.tolist()]
            if len(images) != len(planes)
            else None,
            segmentation_type="BINARY",
            segment_descriptions=segments,
            series_instance_uid=hd.UID(),
            series_number=_SERIES_NUMBER,
            series_description="Vessels",
            sop_instance_uid=hd.UID(),
            instance_number=1,
            manufacturer="vesselseg",
            manufacturer_model_name="vesselseg",
            software_versions=__version__,
            device_serial_number="0",
            specific_character_set="ISO_IR 192",
        )
    except (AttributeError, ValueError) as error:
        with naming(series):
            raise InputError(f"Its headers do not suffice for a DICOM segmentation: {error}") from None
    with atomic_path(path) as partial:
        segmentation.save_as(partial)
