"""Planning's check of labels, on real cases: each as it is, partly labelled, and with each fault.

python benchmarks/label_checks.py DATASET ...
"""

import argparse
import time

import numpy as np

from vesselseg.datasets.dataset import load_dataset
from vesselseg.datasets.label_checks import label_faults, measure_fit
from vesselseg.preprocessing.survey import read_case

IGNORE = 255


def forms(label: np.ndarray, other: np.ndarray | None) -> dict[str, np.ndarray]:
    centre = np.median(np.argwhere(label), axis=0).astype(int)
    box = tuple(
        slice(max(at - size // 8, 0), at + size // 8) for at, size in zip(centre, label.shape, strict=True)
    )
    partly = np.full_like(label, IGNORE)
    partly[box] = label[box]
    found = {"sound": label, "partly": partly, "inverted": (label == 0).view(np.uint8), "empty": label * 0}
    found |= {f"shifted {step}": np.roll(label, step, (0, 1)) for step in (1, 2, 5, 20)}
    found["mirrored"] = label[::-1]
    return found | ({"swapped": other} if other is not None and other.shape == label.shape else {})


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("datasets", nargs="+")
    for dataset in map(load_dataset, parser.parse_args().datasets):
        other, sound = None, {}
        for name, case in dataset.cases.items():
            if not case.label:
                continue
            channels, label = read_case(case, dataset)
            for form, voxels in forms(label.voxels, other).items():
                start = time.process_time()
                fit = measure_fit(channels, voxels, IGNORE)
                seconds = time.process_time() - start
                sound.setdefault(name, fit)
                fault = label_faults(sound | {form: fit}).get(form, "")
                figures = f"{fit.contrast or 0:5.2f} of {fit.best_contrast:5.2f}, {seconds:.2f} s"
                print(f"{name:14.14} {form:10} {figures}  {fault:.24}")
            other = label.voxels


if __name__ == "__main__":
    main()
