"""A model is a folder: safetensors, a tokenizer and a JSON manifest, which is written last.

A member's folder is also a plain Hugging Face checkpoint of its encoder. An ensemble's holds a
copy of each member under `members/`.
"""

from dataclasses import asdict, dataclass, replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from codeprint.config import Member
from codeprint.corpus.labels import Labels
from codeprint.corpus.tokens import Frame
from codeprint.errors import UserError
from codeprint.storage import Location

FORMAT = 1
MANIFEST = "codeprint.json"
HEAD, TOKENIZER, VALIDATION = "head.safetensors", "tokenizer.json", "validation.npz"
HISTORY = "history.json"
MEMBER_FILES = ("config.json", "model.safetensors", HEAD, TOKENIZER, VALIDATION, HISTORY)

Logits = NDArray[np.float32]


@dataclass(frozen=True)
class SavedMember:
    folder: Location
    name: str
    settings: Member
    labels: Labels
    frame: Frame
    provenance: dict[str, Any]

    def commit(self) -> None:
        manifest = {
            "format": FORMAT,
            "kind": "encoder",
            "name": self.name,
            "labels": asdict(self.labels),
            "settings": asdict(self.settings),
            "frame": asdict(self.frame),
            "provenance": self.provenance,
        }
        (self.folder / MANIFEST).write_json(manifest)

    def validation_logits(self) -> Logits:
        """[validation rows, classes], in the split's own order."""
        with (self.folder / VALIDATION).open() as stream:
            return np.load(stream)["logits"]


@dataclass(frozen=True)
class SavedModel:
    """An ensemble, or a lone member seen as an ensemble of one."""

    folder: Location
    members: dict[str, SavedMember]
    vote: str

    @property
    def labels(self) -> Labels:
        return next(iter(self.members.values())).labels

    def identity(self) -> dict[str, Any]:
        """What decides this model's answers, wherever it is stored."""
        members = {
            name: {
                "run": member.provenance["run"],
                "windows": asdict(member.settings.windows),
                "precision": member.settings.train.precision,
            }
            for name, member in self.members.items()
        }
        return {"members": members, "ensemble": {"vote": self.vote}}


def is_model(folder: Location) -> bool:
    return folder.is_folder() and (folder / MANIFEST).exists()


def open_model(folder: Location) -> SavedModel:
    """Reads manifests only, so it is quick."""
    if not is_model(folder):
        raise UserError(f"{folder} is not a finished model: it has no {MANIFEST}.")
    saved = (folder / MANIFEST).read_json()
    if saved["format"] > FORMAT:
        raise UserError(f"{folder} was saved by a newer codeprint. Upgrade to open it.")
    if saved["kind"] == "ensemble":
        members = {name: open_member(folder / "members" / name) for name in saved["members"]}
        return SavedModel(folder, members, saved["vote"])
    member = SavedMember(
        folder,
        saved["name"],
        Member.from_saved(saved["settings"]),
        Labels(**{key: tuple(values) for key, values in saved["labels"].items()}),
        Frame(**{key: tuple(ids) for key, ids in saved["frame"].items()}),
        saved["provenance"],
    )
    return SavedModel(folder, {member.name: member}, "majority")


def open_member(folder: Location) -> SavedMember:
    [member] = open_model(folder).members.values()
    return member


def copy_model(model: SavedModel, target: Location) -> None:
    """Save `model` as an ensemble, with nothing in it but what loading needs."""
    for name, member in model.members.items():
        copy = replace(member, folder=target / "members" / name, name=name)
        for file in MEMBER_FILES:
            (member.folder / file).copy_to(copy.folder / file)
        copy.commit()
    manifest = {"format": FORMAT, "kind": "ensemble", "vote": model.vote}
    manifest |= {"labels": asdict(model.labels), "members": list(model.members)}
    (target / MANIFEST).write_json(manifest)
