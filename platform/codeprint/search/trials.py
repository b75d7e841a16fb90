"""The trials of one member's search, a folder each. The folders are the search's whole state."""

import uuid
from dataclasses import dataclass
from typing import Any

from codeprint.formats import MANIFEST, is_model
from codeprint.members.interface import SavedMember
from codeprint.members.kinds import open_member
from codeprint.storage import Location
from codeprint.training.history import HISTORY, History

RECORD = "trial.json"
STRIDE, BACKBONE = "windows.stride", "encoder.backbone"


@dataclass(frozen=True)
class Trial:
    folder: Location
    key: str
    params: dict[str, Any]
    history: History

    @classmethod
    def read(cls, folder: Location) -> "Trial":
        record = (folder / RECORD).read_json()
        return cls(folder, record["key"], record["params"], History.read(folder))

    @classmethod
    def create(cls, search: Location, number: int, params: dict[str, Any]) -> "Trial":
        folder = search / f"{number:03}"
        (folder / RECORD).write_json({"key": uuid.uuid4().hex, "params": params})
        return cls.read(folder)

    @property
    def number(self) -> int:
        return int(self.folder.name)

    @property
    def backbone(self) -> str | None:
        """None if the search leaves the backbone as it is."""
        return self.params.get(BACKBONE)

    @property
    def settings(self) -> dict[str, Any]:
        """Those that were drawn for it, and the stride that it chose, if it has chosen one."""
        stride = self.history.stride
        return self.params if stride is None else self.params | {STRIDE: stride}

    @property
    def name(self) -> str:
        """Such as "003 smoothing=0.02 weight_exponent=0.7"."""
        words = [self.folder.name]
        for key, value in self.params.items():
            shown = f"{value:.3g}" if isinstance(value, float) else str(value).rpartition("/")[2]
            words.append(f"{key.rpartition('.')[2]}={shown}")
        return " ".join(words)


def read_trials(search: Location) -> list[Trial]:
    folders = [child for child in search.children() if child.name.isdigit()]
    trials = [Trial.read(folder) for folder in folders if (folder / RECORD).exists()]
    return sorted(trials, key=lambda trial: trial.number)


def ranked(trials: list[Trial]) -> list[Trial]:
    """The complete trials, best first. The earlier wins a tie."""
    complete = [trial for trial in trials if trial.history.outcome == "complete"]
    return sorted(complete, key=lambda trial: -(trial.history.score or 0))


def best_per_backbone(trials: list[Trial]) -> list[SavedMember]:
    """The model of the best trial on each backbone, best first."""
    best: dict[str | None, SavedMember] = {}
    for trial in ranked(trials):
        if trial.backbone not in best and is_model(trial.folder):
            best[trial.backbone] = open_member(trial.folder)
    return list(best.values())


def discard_beaten(trials: list[Trial]) -> None:
    """Of each finished trial that is not the best on its backbone, leave only the record."""
    kept = {member.folder for member in best_per_backbone(trials)}
    for trial in trials:
        if trial.history.outcome != "running" and trial.folder not in kept:
            (trial.folder / MANIFEST).remove()
            for file in trial.folder.children():
                if file.name not in (RECORD, HISTORY):
                    file.remove()
