"""The trials of one member's search, a folder each. The folders are the search's whole state."""

import uuid
from dataclasses import dataclass
from typing import Any

from codeprint.model.store import HISTORY, MANIFEST, SavedMember, is_model, open_member
from codeprint.storage import Location
from codeprint.training.job import History

RECORD = "trial.json"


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
    def name(self) -> str:
        """Such as "003 smoothing=0.02 weight_exponent=0.7"."""
        shown = {
            key.rpartition(".")[2]: f"{v:.3g}" if isinstance(v, float) else str(v).split("/")[-1]
            for key, v in self.params.items()
        }
        return " ".join([self.folder.name, *(f"{key}={value}" for key, value in shown.items())])


def read_trials(search: Location) -> list[Trial]:
    folders = [child for child in search.children() if child.name.isdigit()]
    trials = [Trial.read(folder) for folder in folders if (folder / RECORD).exists()]
    return sorted(trials, key=lambda trial: trial.number)


def ranked(trials: list[Trial]) -> list[Trial]:
    """The complete trials, best first. The earlier wins a tie."""
    complete = [trial for trial in trials if trial.history.outcome == "complete"]
    return sorted(complete, key=lambda trial: -(trial.history.score or 0))


def champions(trials: list[Trial]) -> list[SavedMember]:
    """The model of the best trial on each backbone, best first."""
    best: dict[str, SavedMember] = {}
    for trial in ranked(trials):
        if is_model(trial.folder):
            member = open_member(trial.folder)
            best.setdefault(member.settings.encoder.backbone, member)
    return list(best.values())


def discard_beaten(trials: list[Trial]) -> None:
    """Leave only the record of each finished trial that is no champion."""
    kept = {member.folder for member in champions(trials)}
    for trial in trials:
        if trial.history.outcome != "running" and trial.folder not in kept:
            (trial.folder / MANIFEST).remove()
            for file in trial.folder.children():
                if file.name not in (RECORD, HISTORY):
                    file.remove()
