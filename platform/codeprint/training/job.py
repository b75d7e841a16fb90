"""What one training run is given, and what it records. Nothing here needs torch."""

import time
from dataclasses import asdict, dataclass, field
from typing import Any, Literal

from codeprint.config import Loss, Member, Resources, Search
from codeprint.corpus.cache import TokenCache
from codeprint.corpus.labels import Labels
from codeprint.corpus.plan import Plan
from codeprint.corpus.tokens import CodeTokenizer, Frame
from codeprint.model.store import HISTORY
from codeprint.storage import Location

WARM = "warm"  # Beside a search's trials: the folder of the checkpoint that they start from.


@dataclass(frozen=True)
class Prepared:
    """A corpus, tokenised for one backbone."""

    source: str  # Where the backbone's weights are.
    labels: Labels
    tokenizer: CodeTokenizer
    frame: Frame
    train: TokenCache
    validation: TokenCache
    provenance: dict[str, Any]


@dataclass(frozen=True)
class Contest:
    """Makes a run a trial. Its rivals are the runs in the folders beside its own."""

    search: Search
    strides: tuple[int, ...]
    can_lose: bool
    warm: Loss | None = None  # The loss of the first steps, which all the rivals then share.

    def warm_steps(self, total_steps: int) -> int:
        return int(self.search.warm_share * total_steps) if self.warm else 0


@dataclass(frozen=True)
class Job:
    name: str
    key: str  # Tells this run from any other, in MLflow and in the saved member.
    folder: Location
    settings: Member
    data: Prepared
    resources: Resources
    contest: Contest | None = None

    def plan(self) -> Plan:
        body = self.settings.windows.size - self.data.frame.size
        return Plan(self.data.train, self.settings, body)


@dataclass
class History:
    """A run's position and curves. The progress display, MLflow and the report all read this."""

    total_steps: int = 0
    epoch_steps: int = 0
    step: int = 0
    path: str = ""
    points: list[dict[str, float]] = field(default_factory=list)
    checks: dict[str, float] = field(default_factory=dict)
    epoch_scores: list[float] = field(default_factory=list)
    stride_scores: dict[str, float] = field(default_factory=dict)
    stride: int | None = None
    outcome: Literal["running", "complete", "pruned", "failed"] = "running"
    reason: str = ""

    @classmethod
    def read(cls, folder: Location) -> "History":
        file = folder / HISTORY
        return cls(**file.read_json()) if file.exists() else cls()

    def write(self, folder: Location) -> None:
        (folder / HISTORY).write_json(asdict(self))

    def record(self, **values: float) -> None:
        self.points.append({"step": self.step, "time": time.time(), **values})

    def curve(self, name: str) -> tuple[list[float], list[float]]:
        points = [point for point in self.points if name in point]
        return [point["step"] for point in points], [point[name] for point in points]

    @property
    def score(self) -> float | None:
        """Sliding-window macro F1 on the whole validation split, once the run is complete."""
        return self.stride_scores.get(str(self.stride))

    @property
    def epochs_since_best(self) -> int:
        return len(self.epoch_scores) - 1 - self.epoch_scores.index(max(self.epoch_scores))
