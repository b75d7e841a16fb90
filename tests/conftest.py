import os

import pytest
from hypothesis import settings

from codeprint import runtime
from kit import ARCHITECTURES, save_backbone

settings.register_profile("seeded", derandomize=True, deadline=None, database=None)
settings.load_profile("seeded")


@pytest.fixture(scope="session", autouse=True)
def runs(tmp_path_factory):
    """One home for the cache and MLflow, and one Ray for the tests that start it."""
    for name in ("RAY_ADDRESS", "MLFLOW_TRACKING_URI", "CODEPRINT_RECIPE", "CODEPRINT_DATA"):
        os.environ.pop(name, None)
    folder = tmp_path_factory.mktemp("runs")
    os.environ |= {"CODEPRINT_RUNS": str(folder), "AWS_EC2_METADATA_DISABLED": "true"}
    yield folder
    runtime.stop()


@pytest.fixture(scope="session")
def backbones(tmp_path_factory):
    """Tiny checkpoints of the real architectures, with random weights."""
    root = tmp_path_factory.mktemp("backbones")
    return {name: save_backbone(root / name, name) for name in ARCHITECTURES}
