"""Turns an error that has crossed Ray back into its cause."""

import re
from collections.abc import Iterator
from contextlib import contextmanager

from codeprint.errors import RunError


@contextmanager
def failing_as(activity: str) -> Iterator[None]:
    """Raises a failure of Ray's as a `RunError`: "ACTIVITY failed: CAUSE"."""
    from ray.exceptions import RayError

    try:
        yield
    except RayError as error:
        raise RunError(f"{activity} failed: {cause_of(error)}") from error


def cause_of(error: BaseException) -> str:
    """The worker's own error, without Ray's wrapping."""
    failures = getattr(error, "worker_failures", None) or {0: error}
    texts = [str(failure) for failure in failures.values()]
    # When one worker stops, the others fail for want of it. An error of ours tells why it stopped.
    text = next((text for text in texts if "codeprint.errors." in text), texts[0])
    lines = text.strip().splitlines()
    telling = [line for line in lines if "Error" in line.partition(":")[0] or "memory" in line]
    last = (telling or lines or [repr(error)])[-1]
    return re.sub(r"^codeprint\.errors\.\w+: ", "", last.strip())[:500]
