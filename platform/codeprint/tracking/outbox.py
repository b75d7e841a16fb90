"""Delivers records to MLflow in order and in the background, and waits out a server that is away.

A helper process makes the calls. Importing MLflow and creating its tables take as long as a small
prediction, and a thread would share the interpreter lock with it and make it half as long again.
"""

import logging
import os
import subprocess
import sys
import threading
import time
from collections import deque
from collections.abc import Callable
from contextlib import suppress
from multiprocessing import Pipe
from multiprocessing.connection import Connection

from codeprint.environment import import_path
from codeprint.tracking.connection import log_failure, store

log = logging.getLogger(__name__)
ATTEMPTS = 3
Message = Callable[[], object]


class Outbox:
    def __init__(
        self, receiver: str, send: Callable[[Message], object], ping: Message, pause: float = 1.0
    ) -> None:
        self.receiver = receiver
        self.send = send
        self.ping = ping
        self.pause = pause  # Seconds between attempts.
        self.waiting: deque[Message] = deque()
        self.changed = threading.Condition()
        self.away_since: float | None = None
        self.reported: set[str] = set()  # A full disk refuses every record, for one reason.
        threading.Thread(target=self._deliver, daemon=True).start()

    def put(self, message: Message) -> None:
        with self.changed:
            self.waiting.append(message)
            self.changed.notify_all()

    def flush(self, patience: float) -> bool:
        """Wait until all is sent, or the receiver has been away for `patience` seconds."""
        with self.changed:
            while self.waiting:
                if self.away_since and time.monotonic() - self.away_since >= patience:
                    return False
                self.changed.wait(0.2)
        return True

    def _deliver(self) -> None:
        while True:
            with self.changed:
                self.changed.wait_for(lambda: self.waiting)
            self._send(self.waiting[0])
            with self.changed:
                self.waiting.popleft()
                self.changed.notify_all()

    def _send(self, message: Message) -> None:
        """If the receiver answers a ping, the message itself is at fault, and is soon dropped."""
        refusals = 0
        while True:
            try:
                self.send(message)
                self.away_since = None
                return
            except Exception as error:
                if self._receiver_answers():
                    refusals += 1
                if refusals == ATTEMPTS:
                    if str(error) not in self.reported:
                        self.reported.add(str(error))
                        log.warning("%s refused a record: %s", self.receiver, error)
                    return
                time.sleep(self.pause)

    def _receiver_answers(self) -> bool:
        try:
            self.send(self.ping)
        except Exception as error:
            if self.away_since is None:
                self.away_since = time.monotonic()
                log.warning("%s is not answering, and work goes on: %s", self.receiver, error)
            return False
        self.away_since = None
        return True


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
