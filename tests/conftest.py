import os

import pytest
from hypothesis import settings

from cluster_kit import AWS, s3_server
from codeprint.execution import runtime
from kit import ARCHITECTURES, save_backbone

settings.register_profile("seeded", derandomize=True, deadline=None, database=None)
settings.load_profile("seeded")


def pytest_addoption(parser):
    parser.addoption("--slow", action="store_true", help="Also run the slowest cluster tests.")


@pytest.fixture(scope="session")
def slow(request):
    if not request.config.getoption("--slow"):
        pytest.skip("It runs with --slow.")


@pytest.fixture(scope="session", autouse=True)
def runs(tmp_path_factory):
    """One home for the cache and MLflow, and one Ray for the tests that start it."""
    for name in list(os.environ):
        if name.startswith(("RAY_ADDRESS", "MLFLOW_TRACKING_URI", "CODEPRINT_", "AWS_")):
            del os.environ[name]
    folder = tmp_path_factory.mktemp("runs")
    os.environ |= AWS | {"CODEPRINT_RUNS": str(folder)}
    yield folder
    runtime.stop()


@pytest.fixture(scope="session")
def backbones(tmp_path_factory):
    """Tiny checkpoints of the real architectures, with random weights."""
    root = tmp_path_factory.mktemp("backbones")
    return {name: save_backbone(root / name, name) for name in ARCHITECTURES}


@pytest.fixture(scope="session")
def bucket():
    with s3_server() as bucket:
        yield bucket
