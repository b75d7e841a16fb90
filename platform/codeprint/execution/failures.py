"""Turns an error that has crossed Ray back into its cause, in one line.

Ray often passes a worker's error on only as the text of its traceback, so that is what is read.
"""

import re
from collections.abc import Iterator
from contextlib import contextmanager
from enum import IntEnum
from traceback import format_exception_only
from typing import NamedTuple

from codeprint import errors
from codeprint.errors import RunError, UserError

MAX_CHARACTERS = 600
FRAME = re.compile(r'^  File ".*\n(?: .*\n)*', re.MULTILINE)
RETRY_ADVICE = re.compile(r"\nFailed to .* after \d+/\d+ attempts(?s:.*)")  # Ray Data appends this.
OUR_ERROR = re.compile(r"codeprint\.errors\.(\w+): (.*)", re.DOTALL)
LOST_PEER = re.compile(r"(closed|reset) by peer|ncclRemoteError|Dist(Network|Store)Error")
LESS_MEMORY = "Free some memory, or lower resources.parallel or resources.workers."
# Ray reports these at length, with advice about its own retries. The first that matches counts.
RAY_FAILURES = {
    r"running low on memory|ray\.exceptions\.OutOfMemoryError": (
        f"the machine ran out of memory, so Ray stopped a worker. {LESS_MEMORY}"
    ),
    r"ObjectStoreFullError|OutOfDiskError": (
        "Ray's object store is full, and so is the disk that it spills to. Free some space in "
        "the temporary folder."
    ),
    r"raylet died|LocalRayletDiedError|NodeDiedError|node (has died|was terminated|failure)": (
        "a Ray node died, because its machine was lost or its raylet process was killed."
    ),
    r"died unexpectedly|WorkerCrashedError|ActorUnavailableError|OwnerDiedError": (
        "a worker process crashed or was killed, most often for lack of memory. " + LESS_MEMORY
    ),
}


class Origin(IntEnum):
    """When one worker stops, the others fail too. The lowest origin says best what happened."""

    USER_ERROR = 0
    RUN_ERROR = 1
    RAY = 2
    LIBRARY = 3
    LOST_PEER = 4


class Cause(NamedTuple):
    origin: Origin
    message: str


@contextmanager
def failing_as(activity: str) -> Iterator[None]:
    """Raises an error from Ray as "ACTIVITY failed: CAUSE". A worker's `UserError` stays one."""
    from ray.exceptions import RayError

    try:
        yield
    except RayError as error:
        cause = _best_cause(error)
        if cause.origin == Origin.USER_ERROR:
            raise UserError(cause.message) from error
        raise RunError(f"{activity} failed: {cause.message}") from error


def cause_of(error: BaseException) -> str:
    """What went wrong in the worker, without Ray's wrapping."""
    return _best_cause(error).message


def cause_in(traceback: str) -> Cause:
    """The cause of the last exception in the text of a traceback."""
    exception = RETRY_ADVICE.sub("", FRAME.split(traceback)[-1]).strip()
    if ours := OUR_ERROR.match(exception):
        is_mistake = issubclass(getattr(errors, ours[1]), UserError)
        origin = Origin.USER_ERROR if is_mistake else Origin.RUN_ERROR
        return Cause(origin, " ".join(ours[2].split()))
    for pattern, message in RAY_FAILURES.items():
        if re.search(pattern, exception):
            return Cause(Origin.RAY, message)
    origin = Origin.LOST_PEER if LOST_PEER.search(exception) else Origin.LIBRARY
    # The first line, and the next too if it only introduces that.
    first_line = re.sub(r":\s*\n\s*", ": ", exception).partition("\n")[0]
    return Cause(origin, first_line[:MAX_CHARACTERS])


def _best_cause(error: BaseException) -> Cause:
    of_workers = getattr(error, "worker_failures", None)  # Ray Train's errors have these.
    failures = of_workers.values() if of_workers else [error]
    causes = [cause_in("".join(format_exception_only(failure))) for failure in failures]
    return min(causes, key=lambda cause: cause.origin)
