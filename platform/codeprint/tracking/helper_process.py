"""A second process that talks to MLflow for this one.

Importing MLflow and creating its tables take as long as a small prediction. A thread would share
the interpreter lock with that prediction, and make it half as long again.
"""

import os
import subprocess
import sys
from collections.abc import Callable
from contextlib import suppress
from multiprocessing import Pipe
from multiprocessing.connection import Connection

from codeprint.environment import import_path
from codeprint.tracking.connection import log_failure, store


class HelperProcess:
    def __init__(self) -> None:
        self._start()

    def call(self, work: Callable[[], object]) -> None:
        """Run `work`, which must pickle, in the helper. Its failure is raised here."""
        if self.process.poll() is not None:
            self._start()
        self.connection.send(work)
        if failure := self.connection.recv():
            raise RuntimeError(failure)

    def _start(self) -> None:
        self.connection, far_end = Pipe()
        serve = f"from {__name__} import serve; serve({far_end.fileno()})"
        with far_end:
            self.process = subprocess.Popen(
                [sys.executable, "-P", "-c", serve],
                env=os.environ | import_path(),
                stdin=subprocess.DEVNULL,
                stdout=subprocess.DEVNULL,
                stderr=subprocess.DEVNULL,
                pass_fds=[far_end.fileno()],
                start_new_session=True,  # It outlasts Ctrl-C, to record it.
            )


def serve(descriptor: int) -> None:
    """The helper's own loop. It runs until the first process ends, however that happens."""
    with Connection(descriptor) as connection, suppress(EOFError, ConnectionError):
        while work := connection.recv():
            try:
                work()
            except Exception as error:
                connection.send(log_failure(error, store()))
            else:
                connection.send("")
    os._exit(0)  # Nothing is left to save, and unloading MLflow takes a second.
