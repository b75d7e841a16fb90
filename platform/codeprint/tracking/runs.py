"""An MLflow run as the stages see it: what they log is queued, and sent in the background."""

import logging
import time
import uuid
from collections.abc import Callable, Iterable, Mapping
from functools import cache, partial
from typing import Any

from codeprint.config import flatten
from codeprint.ensembles.model import SavedModel
from codeprint.storage import Location
from codeprint.tracking.connection import Store, store
from codeprint.tracking.outbox import HelperProcess, Outbox
from codeprint.tracking.records import Record, ping

log = logging.getLogger(__name__)
PATIENCE_SECONDS = 60


@cache
def outbox(to: Store) -> Outbox:
    return Outbox("MLflow", HelperProcess().call, partial(ping, to))


def flush() -> None:
    # A server may be restarting. A file that can't be opened won't mend itself.
    patience = 0 if store().is_embedded else PATIENCE_SECONDS
    if not outbox(store()).flush(patience):
        log.warning("MLflow lacks some results. Run the same command again to send them.")


class Run:
    """A resumed command finds the same run again by its `key`. No method blocks or fails."""

    def __init__(self, stage: str, name: str, key: str = "", parent: "Run | None" = None) -> None:
        self.parent = parent
        self.key: str = key or (f"{parent.key}/{stage}" if parent else uuid.uuid4().hex)
        now = _milliseconds(time.time())
        parent_record = parent.record if parent else None
        self.record: Record = Record(store(), self.key, stage, name, now, parent_record)
        self.active = 0  # When it last had something new to log.
        self._send(Record.begin)

    def __enter__(self) -> "Run":
        return self

    def __exit__(self, kind: object, error: BaseException | None, trace: object) -> None:
        self.end_after(error)
        if not self.parent:
            flush()

    def end_after(self, error: BaseException | None) -> None:
        """End the run with the status that `error` implies."""
        if isinstance(error, Exception):
            self.tags(reason=error)
            self.end("FAILED")
        else:
            self.end("KILLED" if error else "FINISHED")

    def end(self, status: str) -> None:
        self._send(Record.end, status, _milliseconds(time.time()), self.active)

    def params(self, tree: Mapping[str, Any]) -> None:
        self._send(Record.params, {key: str(value) for key, value in flatten(tree).items()})

    def tags(self, **tags: object) -> None:
        self._send(Record.tags, {key: str(value)[:2000] for key, value in tags.items()})

    def curves(self, points: Iterable[Mapping[str, float]]) -> None:
        """Each point has a `step`, a `time` and values."""
        rows = [
            (name, value, _milliseconds(point["time"]), int(point["step"]))
            for point in points
            for name, value in point.items()
            if name not in ("step", "time")
        ]
        if rows:
            self._mark_active(rows[-1][2])
            self._send(Record.curves, rows)

    def metrics(self, values: Mapping[str, float]) -> None:
        self._send(Record.metrics, dict(values))

    def artifact(self, file: Location) -> None:
        self._send(Record.artifact, file)

    def model(self, model: SavedModel, register_as: str = "") -> None:
        """Store `model` at runs:/ID/model."""
        self._send(Record.model, model, register_as)

    def _mark_active(self, when: int) -> None:
        self.active = max(self.active, when)
        if self.parent:
            self.parent._mark_active(when)

    def _send(self, write: Callable[..., None], *arguments: object) -> None:
        outbox(self.record.store).put(partial(write, self.record, *arguments))


def _milliseconds(seconds: float) -> int:
    return int(seconds * 1000)
