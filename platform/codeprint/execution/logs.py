"""Keeps Ray's messages in a file, and off the terminal."""

import logging
import os
import warnings
from collections.abc import Iterator
from contextlib import closing, contextmanager, nullcontext, redirect_stderr
from importlib import import_module
from pathlib import Path

from codeprint.environment import AS_COMMAND
from codeprint.execution import ray_internals

DAEMONS = "ray.daemons"
LOGGERS = ("ray.data", "ray.train", "ray.tune", "ray.air", "ray._private", "ray.util", DAEMONS)


@contextmanager
def ray_logs_to(file: Path) -> Iterator[None]:
    # Each of these adds handlers on import, so it must be imported before they are replaced.
    for library in ("ray.data", "ray.tune"):
        import_module(library)
    handler = logging.FileHandler(file, encoding="utf-8")
    handler.setFormatter(logging.Formatter("%(asctime)s %(name)s %(levelname)s %(message)s"))
    for name in LOGGERS:
        logger = logging.getLogger(name)
        logger.handlers = [handler]
        logger.propagate = False
    ray_internals.send_daemon_messages_to(logging.getLogger(DAEMONS))
    warnings.filterwarnings("ignore", "`ray_remote_args` is deprecated")  # It has no successor yet.

    # In a caller's program, this would also swallow the caller's own logging.
    with closing(handler), _native_errors_to(file) if AS_COMMAND.is_set() else nullcontext():
        yield


@contextmanager
def _native_errors_to(file: Path) -> Iterator[None]:
    """Ray's C++ writes straight to descriptor 2. Python's own stderr stays on the terminal."""
    with file.open("a") as sink, os.fdopen(os.dup(2), "w", buffering=1) as terminal:
        os.dup2(sink.fileno(), 2)
        try:
            with redirect_stderr(terminal):
                yield
        finally:
            os.dup2(terminal.fileno(), 2)
