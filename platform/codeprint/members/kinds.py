"""The table of kinds. Nothing else tells one kind of member from another."""

from typing import Any

from codeprint.config import from_dict
from codeprint.corpus.labels import Labels
from codeprint.corpus.text.normalisation import NORMALISATION_VERSION
from codeprint.formats import MANIFEST, Versions, is_model, read_manifest, too_new
from codeprint.members.habits import Habits
from codeprint.members.interface import Member, SavedMember
from codeprint.members.ngrams import Ngrams
from codeprint.members.style import Style
from codeprint.members.transformer import Transformer
from codeprint.storage import Location
from codeprint.training.history import History

KINDS: dict[str, type[Member]] = {
    Transformer.kind: Transformer,
    Ngrams.kind: Ngrams,
    Style.kind: Style,
    Habits.kind: Habits,
}
DEFAULT_KIND = Transformer.kind  # Of a member in a recipe that names none.


def open_member(folder: Location) -> SavedMember:
    """Reads only the manifest, so it is quick."""
    with (folder / MANIFEST).reading():
        return _described_by(read_manifest(folder), folder)


def _described_by(manifest: dict[str, Any], folder: Location) -> SavedMember:
    if manifest["kind"] not in KINDS:
        raise too_new(folder)
    kind = KINDS[manifest["kind"]]
    versions = Versions(**manifest["versions"])
    versions.require_known(Versions(kind.features_version, NORMALISATION_VERSION), folder)
    return SavedMember(
        folder,
        manifest["name"],
        from_dict(kind, manifest["settings"]),
        from_dict(Labels, manifest["labels"]),
        versions,
        manifest["details"],
        manifest["provenance"],
    )


def read_history(folder: Location) -> History:
    """The history of the run in `folder`, whether or not that has saved its member."""
    return open_member(folder).history() if is_model(folder) else History.read(folder)
