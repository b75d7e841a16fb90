"""Follows running jobs, and passes their progress on to the terminal and to MLflow."""

import logging
import threading
from contextlib import suppress
from dataclasses import dataclass, field

from codeprint.errors import RunError
from codeprint.execution.coordinator import Coordinator
from codeprint.execution.throttle import Throttle
from codeprint.members.kinds import read_history
from codeprint.storage import Location
from codeprint.tracking import Run
from codeprint.training.history import History

log = logging.getLogger(__name__)
POLL_SECONDS = 3


@dataclass
class _Followed:
    label: str
    folder: Location
    run: Run
    sent_until: float = 0  # The time of the last point that MLflow has been sent.
    printing: Throttle = field(default_factory=Throttle)


class Monitor:
    """A job is known by its key, which is also that of its MLflow run."""

    def __init__(self) -> None:
        self._jobs: dict[str, _Followed] = {}
        self._lock = threading.Lock()
        self._closed = threading.Event()
        self._coordinator: Coordinator | None = None
        self._actor: object = None

    def __enter__(self) -> "Monitor":
        return self

    def __exit__(self, kind: object, error: BaseException | None, trace: object) -> None:
        """Leaves no MLflow run open, even after Ctrl-C."""
        self._closed.set()
        self._actor = None
        for key, job in list(self._jobs.items()):
            if read_history(job.folder).outcome == "running":
                job.run.end_after(error or KeyboardInterrupt())
            else:
                self.finish(key)

    @property
    def coordinator(self) -> Coordinator:
        """Where jobs on Ray report. It is started when first needed."""
        if self._coordinator is None:
            self._coordinator, self._actor = Coordinator.start()
            threading.Thread(target=self._poll, args=[self._coordinator], daemon=True).start()
        return self._coordinator

    def follow(self, label: str, folder: Location, run: Run) -> None:
        with self._lock:
            self._jobs[run.key] = _Followed(label, folder, run)

    def finish(self, key: str) -> tuple[Run, History]:
        """For a job that has ended: send its last points and its outcome, and end its run."""
        with self._lock:
            job = self._jobs.pop(key)
        run, history = job.run, read_history(job.folder)
        _send_new_points(job, history)
        run.tags(state=history.outcome)
        if history.path:
            run.tags(path=history.path)
        if history.outcome == "complete" and history.score is not None:
            run.metrics({"macro_f1": history.score})
            if len(history.stride_scores) > 1:
                run.metrics({f"macro_f1_stride_{s}": f1 for s, f1 in history.stride_scores.items()})
            stride = f" at stride {history.stride}" if history.stride else ""
            log.info("%s: validation macro F1 %.3f%s", job.label, history.score, stride)
        else:
            run.tags(reason=history.reason)
            log.info("%s: %s: %s", job.label, history.outcome, history.reason)
        run.end("FAILED" if history.outcome == "failed" else "FINISHED")
        return run, history

    def _poll(self, coordinator: Coordinator) -> None:
        # The actor goes when the monitor closes, perhaps in the middle of a call.
        with suppress(RunError):
            while not self._closed.wait(POLL_SECONDS):
                updates = coordinator.take_updates()
                with self._lock:
                    for key in updates.keys() & self._jobs.keys():
                        job, history = self._jobs[key], updates[key]
                        if _send_new_points(job, history) and job.printing.is_due():
                            log.info("%s: %s", job.label, _progress(history))


def _send_new_points(job: _Followed, history: History) -> bool:
    """Returns whether there were any."""
    points = [point for point in history.points if point["time"] > job.sent_until]
    if points:
        job.run.curves(points)
        job.sent_until = points[-1]["time"]
    return bool(points)


def _progress(history: History) -> str:
    _, losses = history.curve("loss")
    _, speeds = history.curve("tokens_per_second")
    parts = [f"step {history.step}/{history.total_steps}"]
    if losses:
        parts.append(f"loss {losses[-1]:.3f}")
    if speeds:
        parts.append(f"{speeds[-1]:,.0f} tokens/s ({history.path})")
    if history.epoch_scores:
        parts.append(f"validation macro F1 {history.epoch_scores[-1]:.3f}")
    return ", ".join(parts)
