import os
from pathlib import Path

import pytest
from hypothesis import settings

settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=25, database=None)
settings.load_profile("seeded")


@pytest.fixture(scope="session")
def shared():
    """The folder of real scans (`data/`) and awkward files (`formats/`), which is not part of the project."""
    folder = os.environ.get("VESSELSEG_TEST_DATA")
    if not folder:
        pytest.skip("VESSELSEG_TEST_DATA is not set")
    return Path(folder)
