"""Spaces out lines of progress."""

import time

SECONDS = 20


class Throttle:
    def __init__(self) -> None:
        self.last = time.monotonic()

    def is_due(self) -> bool:
        """True at most once in `SECONDS`."""
        now = time.monotonic()
        if now - self.last < SECONDS:
            return False
        self.last = now
        return True
