"""Some libraries take their settings only from the environment."""

import os
import threading
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path

PACKAGE = Path(__file__).parent
AS_COMMAND = threading.Event()  # Set when the process is ours, and not that of a caller.


@contextmanager
def environment(values: Mapping[str, str]) -> Iterator[None]:
    before = {key: os.environ[key] for key in values if key in os.environ}
    os.environ.update(values)
    try:
        yield
    finally:
        for key in values:
            os.environ.pop(key, None)
        os.environ.update(before)


def import_path() -> dict[str, str]:
    """Lets a child process import this package, installed or not."""
    paths = [str(PACKAGE.parent), *filter(None, [os.environ.get("PYTHONPATH")])]
    return {"PYTHONPATH": os.pathsep.join(paths)}


def in_fake_cluster() -> bool:
    """Ray's `fake_multinode` provider puts every node on this machine, with GPUs in name only."""
    return "RAY_FAKE_CLUSTER" in os.environ
