"""Sends messages in order from a background thread, and waits out a receiver that has gone away."""

import logging
import threading
import time
from collections import deque
from collections.abc import Callable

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
