"""One command in a folder at a time, on a disk or in a bucket."""

import threading
import time
import uuid
from collections.abc import Iterator
from contextlib import contextmanager, suppress

from filelock import FileLock, Timeout

from codeprint.errors import UserError
from codeprint.storage.location import LOCK, Location, is_scratch

RENEW_SECONDS, LEASE_SECONDS = 3, 15


@contextmanager
def locked(folder: Location) -> Iterator[None]:
    busy = UserError(f"Another command is working in {folder}.")
    if folder.is_local:
        try:
            held = FileLock(f"{folder.path}/{LOCK}", blocking=False).acquire()
        except Timeout as error:
            raise busy from error
        with held:
            yield
        return
    with _lease(folder) as own:
        if _another_lease_is_live(own):
            raise busy
        yield


@contextmanager
def _lease(folder: Location) -> Iterator[Location]:
    """Buckets have no locks. Each command has a file there, which it rewrites while it lives."""
    own, done = folder / f".{uuid.uuid4().hex}{LOCK}", threading.Event()

    def renew() -> None:
        while not done.wait(RENEW_SECONDS):
            with suppress(OSError):
                own.write_text("")

    own.write_text("")
    thread = threading.Thread(target=renew, daemon=True)
    thread.start()
    try:
        yield own
    finally:
        done.set()
        thread.join()
        own.remove()


def _another_lease_is_live(own: Location) -> bool:
    """Watch each other lease until it is renewed or runs out, by the store's own clock."""
    for other in own.parent.children():
        if other == own or not (is_scratch(other.name) and other.name.endswith(LOCK)):
            continue
        first = other.modified()
        while last := other.modified():
            now = own.modified() or last
            if now - last >= LEASE_SECONDS:
                break
            if last != first:
                return True
            time.sleep(1)
        other.remove()
    return False
