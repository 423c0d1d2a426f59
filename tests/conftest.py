import os
from pathlib import Path

import pytest
from hypothesis import settings

if "PYTEST_XDIST_WORKER" in os.environ:  # the workers already fill the cores
    os.environ["OMP_NUM_THREADS"] = os.environ["OPENBLAS_NUM_THREADS"] = "1"

settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=25, database=None)
settings.load_profile("seeded")


def pytest_configure(config):
    """Most tests expect a CPU's exact results, so only `-m gpu` sees a GPU."""
    if "gpu" not in config.option.markexpr:
        os.environ["CUDA_VISIBLE_DEVICES"] = ""


@pytest.fixture(scope="session")
def shared():
    """The folder of real scans (`data/`) and awkward files (`formats/`), which is not part of the project."""
    folder = os.environ.get("VESSELSEG_TEST_DATA")
    if not folder:
        pytest.skip("VESSELSEG_TEST_DATA is not set")
    return Path(folder)


@pytest.fixture(scope="session")
def trained(tmp_path_factory):
    """A planned dataset of small head phantoms, and the model of its fold 0. Tests only read them."""
    from small_runs import make_project

    project = make_project(tmp_path_factory.mktemp("trained"), labelled=3, unlabelled=2, test=2)
    project.result = project.train(0, steps=120)[0]
    return project
