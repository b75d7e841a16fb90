"""A second process that talks to MLflow for this one.

Importing MLflow and creating its tables take as long as a small prediction. In a thread they
would share its interpreter lock, and so add to its time.
"""

import os
import subprocess
import sys
from collections.abc import Callable
from contextlib import suppress
from multiprocessing import Pipe
from multiprocessing.connection import Connection

from codeprint.environment import import_path


class Courier:
    def __init__(self) -> None:
        self._start()

    def call(self, work: Callable[[], object]) -> None:
        """Run `work`, which must pickle, over there."""
        if self.process.poll() is not None:
            self._start()
        self.line.send(work)
        if failure := self.line.recv():
            raise RuntimeError(failure)

    def _start(self) -> None:
        self.line, far_end = Pipe()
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
    """Until the other process ends, however it does."""
    with Connection(descriptor) as line, suppress(EOFError, ConnectionError):
        while work := line.recv():
            try:
                work()
            except Exception as error:
                line.send(str(error) or repr(error))
            else:
                line.send("")
    os._exit(0)  # Nothing is left to save, and unloading MLflow takes a second.
