import os
from pathlib import Path

import pytest
from hypothesis import settings

settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=25, database=None)
settings.load_profile("seeded")

if "PYTEST_XDIST_WORKER" in os.environ:  # the workers fill the cores already
    os.environ.setdefault("OMP_NUM_THREADS", "1")


@pytest.fixture(scope="session")
def data_dir():
    if "INVAREP_DATA" not in os.environ:
        pytest.skip("needs the public data sets: set INVAREP_DATA to their folder")
    return Path(os.environ["INVAREP_DATA"])
