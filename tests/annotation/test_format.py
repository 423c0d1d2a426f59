"""A project of each released format version, written out here as it was, must keep opening."""

import json
from base64 import b64decode

import pytest
from annotation_projects import voxels_of

import vesselseg
from vesselseg.annotation.project.folder import read_project
from vesselseg.annotation.project.intake import cohort_of
from vesselseg.datasets.dataset import load_dataset

# NIfTI files of 4×2×1 voxels, to the byte, since the state holds their digests.
START = "H4sIAAAAAAACA4thZCAKMDOwMDAxMMIhKmBi4ADTDfb48QZnCA3VNMAA0x/IAO5OMsQYGPK0D"
DRAFT = START + "aF2QCwBACIT1IVoAQAA"  # the first row is 1 0 0 1
DRAWN = START + "SF2QC0BAJYYoyNoAQAA"  # 1 1 0 1
REGION = START + "SF2MEIwAHQ8vadoAQAA"  # the first two columns
LABEL = START + "SF2MDIB/cnEBADjwPP1aAEAAA=="  # 1 1 ignore ignore
FILES_1 = {
    "imagesTr/a_0000.nii.gz": DRAFT,
    "imagesUn/b_0000.nii.gz": DRAFT,
    "imagesUn/c_0000.nii.gz": DRAFT,
    "labelsTr/a.nii.gz": LABEL,
    "history/a/draft.nii.gz": DRAFT,
    "history/a/drawn_0123456789ab.nii.gz": DRAWN,
    "history/a/region_0123456789ab.nii.gz": REGION,
    "history/b/draft.nii.gz": DRAFT,
    "to_correct/a/a_itksnap.nii.gz": DRAWN,
    "to_correct/b/b_itksnap.nii.gz": DRAFT,
}
STATE_1 = {
    "format_version": 1,
    "setup": {
        "modality": "MRA",
        "labels": {"names": {"background": 0, "vessel": 1, "ignore": 2}},
        "own_masks": False,
        "brain_mask": None,
    },
    "clusters": 2,
    "cluster": 1,
    "rounds": [
        {
            "training": {
                "trainer": "HessNetTrainer",
                "steps": 80,
                "minutes": 1.5,
                "seed": 3,
                "settings": {"patch_size": [16, 16, 16]},
                "from_scratch": False,
            },
            "labels": {"a": "ca1f6f83287069e3"},
            "fine_tuned": False,
        }
    ],
    "cases": {
        "a": {
            "ending": ".nii.gz",
            "cluster": 1,
            "handout": {
                "round": 0,
                "origin": "filter",
                "uncertainty": None,
                "seen": {"a_itksnap.nii.gz": "6c1af3910575b18f"},
            },
            "label": {
                "origin": "corrected",
                "source": "a_itksnap.nii.gz",
                "digest": "ca1f6f83287069e3",
                "drawn": "history/a/drawn_0123456789ab.nii.gz",
                "region": "history/a/region_0123456789ab.nii.gz",
                "checked_share": 0.5,
                "correction": 1 / 3,
                "added": 1,
                "removed": 0,
            },
            "finished_from": None,
        },
        "b": {
            "ending": ".nii.gz",
            "cluster": 1,
            "handout": {
                "round": 1,
                "origin": "model",
                "uncertainty": 0.25,
                "seen": {"b_itksnap.nii.gz": "37d80c3e91a96045"},
            },
            "label": None,
            "finished_from": None,
        },
        "c": {
            "ending": ".nii.gz",
            "cluster": 2,
            "handout": None,
            "label": None,
            "finished_from": "080a9ed428559ef6",
        },
    },
}
PROFILE_1 = {"stamp": "0123456789abcdef", "shape": [1, 2, 4], "spacing_mm": [1.0, 1.0, 1.0]}


@pytest.fixture
def project(tmp_path):
    files = {name: b64decode(content) for name, content in FILES_1.items()}
    files["project.json"] = json.dumps(STATE_1).encode()
    for case, lowest in {"a": 1, "b": 1, "c": 1000}.items():
        profile = PROFILE_1 | {"quantiles": list(range(lowest, lowest + 257))}
        files[f".profiles/{case}.json"] = json.dumps(profile).encode()
    for name, content in files.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_bytes(content)
    return tmp_path


def test_a_project_of_version_1_opens_whole(project):
    opened, status = read_project(project), vesselseg.annotate_status(project)
    assert opened.state.model_dump(mode="json", exclude_unset=True) == STATE_1
    assert opened.model_is_current()
    assert list(status.cases.state) == ["accepted", "handed out", "finished"]
    assert status.rounds[["drafts_by", "accepted", "added"]].to_numpy().tolist() == [
        ["built-in", 1, 1],
        ["HessNetTrainer", 0, 0],
    ]
    assert (cohort_of(opened).distances[0] > 0).tolist() == [False, False, True]


def test_a_project_of_version_1_carries_on(project):
    (project / "to_correct/b/b_itksnap.nii.gz").write_bytes(b64decode(DRAWN))
    accepted = vesselseg.annotate_accept(project, ["a", "b"]).done
    assert [(one.added, one.checked_share) for one in accepted.values()] == [(1, 0.5), (1, 1)]
    assert voxels_of(project / "labelsTr/a.nii.gz")[:, 0, 0].tolist() == [1, 1, 2, 2]
    assert voxels_of(project / "labelsTr/b.nii.gz")[:, 0, 0].tolist() == [1, 1, 0, 1]
    assert load_dataset(project).faults == []
