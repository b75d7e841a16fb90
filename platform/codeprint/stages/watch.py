"""Follows the histories of running jobs, for the terminal and for MLflow."""

import logging
import threading
import time
from dataclasses import dataclass, field

from codeprint.storage import Location
from codeprint.tracking import Run
from codeprint.training.job import History

log = logging.getLogger(__name__)
POLL_SECONDS, PRINT_SECONDS = 3, 20


@dataclass
class Followed:
    label: str
    run: Run
    sent_until: float = 0
    printed_at: float = field(default_factory=time.monotonic)


class Watch:
    def __init__(self) -> None:
        self.jobs: dict[Location, Followed] = {}
        self.lock, self.done = threading.Lock(), threading.Event()

    def __enter__(self) -> "Watch":
        threading.Thread(target=self._poll, daemon=True).start()
        return self

    def __exit__(self, kind: object, error: BaseException | None, trace: object) -> None:
        """Leaves no run open, after Ctrl-C either."""
        self.done.set()
        for folder, followed in list(self.jobs.items()):
            if History.read(folder).outcome == "running":
                followed.run.end("KILLED")
            else:
                self.finish(folder)

    def follow(self, folder: Location, label: str, run: Run) -> None:
        with self.lock:
            self.jobs[folder] = Followed(label, run)

    def finish(self, folder: Location) -> Run:
        """Send a job's last points and its outcome, and end its run."""
        with self.lock:
            followed, history = self.jobs.pop(folder), History.read(folder)
            self._send(followed, history)
        run = followed.run
        run.tags(state=history.outcome, path=history.path)
        if history.outcome == "complete" and history.score is not None:
            strides = {f"macro_f1_stride_{s}": f1 for s, f1 in history.stride_scores.items()}
            run.metrics({"macro_f1": history.score} | (strides if len(strides) > 1 else {}))
            result = f"validation macro F1 {history.score:.3f} at stride {history.stride}"
        else:
            run.tags(reason=history.reason)
            result = f"{history.outcome}: {history.reason}"
        run.end("FAILED" if history.outcome == "failed" else "FINISHED")
        log.info("%s: %s", followed.label, result)
        return run

    def _poll(self) -> None:
        while not self.done.wait(POLL_SECONDS):
            with self.lock:
                for folder, followed in self.jobs.items():
                    try:
                        history = History.read(folder)
                    except OSError:  # Shared storage can hiccup. The next poll catches up.
                        continue
                    if self._send(followed, history):
                        self._print(followed, history)

    def _send(self, followed: Followed, history: History) -> bool:
        fresh = [point for point in history.points if point["time"] > followed.sent_until]
        if fresh:
            followed.run.curves(fresh)
            followed.sent_until = fresh[-1]["time"]
        return bool(fresh)

    def _print(self, followed: Followed, history: History) -> None:
        if time.monotonic() - followed.printed_at < PRINT_SECONDS:
            return
        followed.printed_at = time.monotonic()
        loss, speed = (history.curve(name)[1][-1] for name in ("loss", "tokens_per_second"))
        parts = [f"step {history.step}/{history.total_steps}", f"loss {loss:.3f}"]
        parts.append(f"{speed:,.0f} tokens/s ({history.path})")
        parts += [f"validation macro F1 {score:.3f}" for score in history.epoch_scores[-1:]]
        log.info("%s: %s", followed.label, ", ".join(parts))
