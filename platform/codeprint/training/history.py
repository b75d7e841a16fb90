"""A run's progress: its record on disk, and the board on which it reports while it runs."""

import time
from dataclasses import asdict, dataclass, field
from typing import Any, Literal, Protocol

from codeprint.storage import Location

HISTORY = "history.json"


@dataclass
class History:
    """A run's position, curves and outcome."""

    total_steps: int = 0
    epoch_steps: int = 0
    step: int = 0
    path: str = ""  # The code path that ran, such as "packed bfloat16 on cpu".
    points: list[dict[str, float]] = field(default_factory=list)
    checks: dict[str, float] = field(default_factory=dict)  # A trial's score at each rung.
    epoch_scores: list[float] = field(default_factory=list)
    stride_scores: dict[str, float] = field(default_factory=dict)
    stride: int | None = None
    score: float | None = None  # Macro F1 on the whole validation split, once training has ended.
    outcome: Literal["running", "complete", "pruned", "failed"] = "running"
    reason: str = ""

    @classmethod
    def from_saved(cls, saved: dict[str, Any]) -> "History":
        # Format 1 had no `score`, only the score of each stride.
        score = saved["stride_scores"].get(str(saved["stride"]))
        return cls(**{"score": score} | saved)

    @classmethod
    def read(cls, folder: Location) -> "History":
        file = folder / HISTORY
        with file.reading():
            return cls.from_saved(file.read_json()) if file.exists() else cls()

    def write(self, folder: Location) -> None:
        (folder / HISTORY).write_json(asdict(self))

    def record(self, **values: float) -> None:
        self.points.append({"step": self.step, "time": time.time(), **values})

    def curve(self, name: str) -> tuple[list[float], list[float]]:
        """The steps at which `name` was recorded, and its values."""
        points = [point for point in self.points if name in point]
        return [point["step"] for point in points], [point[name] for point in points]

    @property
    def epochs_since_best(self) -> int:
        best_epoch = self.epoch_scores.index(max(self.epoch_scores))
        return len(self.epoch_scores) - 1 - best_epoch


class Board(Protocol):
    """Where running jobs report, each under its key."""

    def publish(self, key: str, history: History) -> None: ...

    def scores_at(self, rung: str) -> dict[str, float]:
        """The score of each job that has reached this rung, by the job's key."""


class LocalBoard:
    """A board in this process's memory."""

    def __init__(self) -> None:
        self.histories: dict[str, History] = {}
        self.updates: dict[str, History] = {}

    def publish(self, key: str, history: History) -> None:
        self.histories[key] = history
        self.updates[key] = history

    def scores_at(self, rung: str) -> dict[str, float]:
        return {key: one.checks[rung] for key, one in self.histories.items() if rung in one.checks}

    def take_updates(self) -> dict[str, History]:
        """The histories that were published since the last call."""
        updates = self.updates
        self.updates = {}
        return updates
