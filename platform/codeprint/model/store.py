"""A model is a folder: safetensors, a tokenizer and a JSON manifest, which is written last.

An encoder's folder is also a plain Hugging Face checkpoint. An ensemble's holds a copy of each
member under `members/` and, if its vote is learned, the combiner.
"""

from dataclasses import asdict, dataclass, replace
from typing import Any, ClassVar

import numpy as np
import safetensors.numpy
from numpy.typing import NDArray

from codeprint.config import Ensemble, Member
from codeprint.corpus.labels import Labels
from codeprint.corpus.tokens import Frame
from codeprint.errors import UserError
from codeprint.storage import Location

FORMAT = 1
MANIFEST = "codeprint.json"
WEIGHTS, HEAD, TOKENIZER = "model.safetensors", "head.safetensors", "tokenizer.json"
VALIDATION, HISTORY = "validation.npz", "history.json"
COMBINER, WORDS = "combiner.json", "words.safetensors"

Logits = NDArray[np.float32]
Arrays = dict[str, NDArray[Any]]


class _Saved:
    """What every member has."""

    folder: Location
    name: str
    labels: Labels
    provenance: dict[str, Any]

    def validation_logits(self) -> Logits:
        """[validation rows, classes], in the split's own order."""
        with (self.folder / VALIDATION).open() as stream:
            return np.load(stream)["logits"]

    def _commit(self, kind: str, **own: Any) -> None:
        manifest = {"format": FORMAT, "kind": kind, "name": self.name}
        manifest |= {"labels": asdict(self.labels), **own, "provenance": self.provenance}
        (self.folder / MANIFEST).write_json(manifest)


@dataclass(frozen=True)
class SavedMember(_Saved):
    """An encoder."""

    FILES: ClassVar = ("config.json", WEIGHTS, HEAD, TOKENIZER, VALIDATION, HISTORY)

    folder: Location
    name: str
    settings: Member
    labels: Labels
    frame: Frame
    provenance: dict[str, Any]

    def commit(self) -> None:
        self._commit("encoder", settings=asdict(self.settings), frame=asdict(self.frame))

    def identity(self) -> dict[str, Any]:
        windows, precision = asdict(self.settings.windows), self.settings.train.precision
        return {"run": self.provenance["run"], "windows": windows, "precision": precision}


@dataclass(frozen=True)
class SavedLight(_Saved):
    FILES: ClassVar = (WEIGHTS, VALIDATION)

    folder: Location
    name: str
    kind: str
    labels: Labels
    provenance: dict[str, Any]

    def commit(self) -> None:
        self._commit(self.kind)

    def identity(self) -> dict[str, Any]:
        return {"run": self.provenance["run"]}


AnyMember = SavedMember | SavedLight


@dataclass(frozen=True)
class SavedModel:
    """An ensemble, or a lone member seen as an ensemble of one."""

    folder: Location
    members: dict[str, AnyMember]
    ensemble: Ensemble
    fitted_on: str = ""  # The fingerprint of the data that fitted the combiner, if there is one.

    @property
    def labels(self) -> Labels:
        return next(iter(self.members.values())).labels

    @property
    def encoders(self) -> dict[str, SavedMember]:
        return {name: one for name, one in self.members.items() if isinstance(one, SavedMember)}

    def identity(self) -> dict[str, Any]:
        """What decides this model's answers, wherever it is stored."""
        members = {name: member.identity() for name, member in self.members.items()}
        return {"members": members, "ensemble": asdict(self.ensemble), "fitted_on": self.fitted_on}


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
        members = {name: _only(folder / "members" / name) for name in saved["members"]}
        return SavedModel(folder, members, Ensemble(**saved["ensemble"]), saved["fitted_on"])
    name, provenance = saved["name"], saved["provenance"]
    labels = Labels(**{key: tuple(values) for key, values in saved["labels"].items()})
    member: AnyMember = SavedLight(folder, name, saved["kind"], labels, provenance)
    if saved["kind"] == "encoder":
        settings = Member.from_saved(saved["settings"])
        frame = Frame(**{key: tuple(ids) for key, ids in saved["frame"].items()})
        member = SavedMember(folder, name, settings, labels, frame, provenance)
    return SavedModel(folder, {name: member}, Ensemble("majority"))


def open_member(folder: Location) -> SavedMember:
    [member] = open_model(folder).encoders.values()
    return member


def copy_model(model: SavedModel, target: Location) -> None:
    """Save `model` as an ensemble, with nothing in it but what loading needs."""
    for name, member in model.members.items():
        copy = replace(member, folder=target / "members" / name, name=name)
        for file in member.FILES:
            (member.folder / file).copy_to(copy.folder / file)
        copy.commit()
    if model.fitted_on and model.folder != target:
        for file in (COMBINER, WORDS):
            (model.folder / file).copy_to(target / file)
    manifest = {"format": FORMAT, "kind": "ensemble", "labels": asdict(model.labels)}
    manifest |= {"members": list(model.members), "ensemble": asdict(model.ensemble)}
    (target / MANIFEST).write_json(manifest | {"fitted_on": model.fitted_on})


def read_arrays(file: Location) -> Arrays:
    with file.open() as stream:
        return safetensors.numpy.load(stream.read())


def write_arrays(file: Location, arrays: Arrays) -> None:
    # safetensors writes an array's memory as it lies, and reads it back in row order.
    ordered = {name: np.ascontiguousarray(array) for name, array in arrays.items()}
    with file.create() as stream:
        stream.write(safetensors.numpy.save(ordered))


def _only(folder: Location) -> AnyMember:
    [member] = open_model(folder).members.values()
    return member
