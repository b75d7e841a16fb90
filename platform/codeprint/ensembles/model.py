"""A model is a folder: its members under `members/`, any learned vote, and a manifest.

It holds no pickle. A lone member's folder opens as a model too.
"""

from collections.abc import Sequence
from dataclasses import asdict, dataclass
from typing import Any

from codeprint.config import Ensemble, from_dict, identity_of
from codeprint.corpus.labels import Labels
from codeprint.ensembles.learned import LATEST, LearnedVote
from codeprint.errors import UserError
from codeprint.formats import ENSEMBLE, FORMAT, MANIFEST, Versions, read_manifest
from codeprint.members.interface import SavedMember
from codeprint.members.kinds import open_member
from codeprint.storage import Location


@dataclass(frozen=True)
class SavedModel:
    """An ensemble. One that `join` gives is a draft: it has no folder or learned vote yet."""

    folder: Location
    members: dict[str, SavedMember]
    ensemble: Ensemble
    fitted_on: str = ""  # The fingerprint of the corpus that its vote was learned on, if any.
    versions: Versions = LATEST  # Of what a learned vote reads from a text itself.

    @property
    def labels(self) -> Labels:
        return next(iter(self.members.values())).labels

    @property
    def uses_gpu(self) -> bool:
        return any(member.settings.uses_gpu for member in self.members.values())

    @property
    def awaits_fitting(self) -> bool:
        return self.ensemble.vote == "learned" and not self.fitted_on

    def learned_vote(self) -> LearnedVote:
        return LearnedVote.read(self.folder, self.versions)

    def identity(self) -> dict[str, Any]:
        """All that decides this model's answers, wherever it is stored."""
        return {
            "members": {name: member.identity() for name, member in self.members.items()},
            "ensemble": identity_of(self.ensemble),
            "fitted_on": self.fitted_on,
        }

    def save(self, folder: Location, vote: LearnedVote | None) -> None:
        """Write it to `folder`, with nothing but what loading needs. The manifest comes last."""
        for name, member in self.members.items():
            member.copy_to(folder / "members" / name, name)
        if vote:
            vote.write(folder)
        manifest = {
            "format": FORMAT,
            "kind": ENSEMBLE,
            "labels": asdict(self.labels),
            "versions": asdict(vote.versions if vote else LATEST),
            "members": list(self.members),
            "ensemble": asdict(self.ensemble),
            "fitted_on": self.fitted_on,
        }
        (folder / MANIFEST).write_json(manifest)

    def copy_to(self, folder: Location) -> None:
        self.save(folder, self.learned_vote() if self.fitted_on else None)


def open_model(folder: Location) -> SavedModel:
    """Reads only manifests, so it is quick."""
    with (folder / MANIFEST).reading():
        manifest = read_manifest(folder)
        if manifest["kind"] != ENSEMBLE:
            member = open_member(folder)
            return SavedModel(folder, {member.name: member}, Ensemble("majority"))
        versions = Versions(**manifest["versions"])
        versions.require_known(LATEST, folder)
        members = {name: open_member(folder / "members" / name) for name in manifest["members"]}
        settings = from_dict(Ensemble, manifest["ensemble"])
        return SavedModel(folder, members, settings, manifest["fitted_on"], versions)


def join(members: Sequence[SavedMember], settings: Ensemble | None = None) -> SavedModel:
    """A draft for `ensemble`. Members that share a name, as a search's do, get -2, -3 and so on."""
    if not members:
        raise UserError("Name at least one member.")
    named: dict[str, SavedMember] = {}
    for member in members:
        if any(member.provenance["run"] == other.provenance["run"] for other in named.values()):
            raise UserError(f"{member.folder} is given twice, and would vote twice.")
        name, number = member.name, 1
        while name in named:
            number += 1
            name = f"{member.name}-{number}"
        named[name] = member
    return SavedModel(members[0].folder, named, settings or Ensemble())
