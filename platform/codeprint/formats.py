"""The format of saved models, and the migrations from earlier formats.

Format 1 is that of version 0.1.0. Migrations work in memory, so a folder is never rewritten.
"""

from dataclasses import dataclass
from typing import Any

from codeprint.errors import UserError
from codeprint.storage import Location

FORMAT = 2
MANIFEST = "codeprint.json"
ENSEMBLE = "ensemble"  # The `kind` in a manifest that is not a member's.


@dataclass(frozen=True)
class Versions:
    """Of the code that turned text into a member's, or a vote's, input."""

    features: int
    normalisation: int

    def require_known(self, latest: "Versions", folder: Location) -> None:
        if self.features > latest.features or self.normalisation > latest.normalisation:
            raise too_new(folder)


def too_new(place: Location) -> UserError:
    return UserError(f"{place} was saved by a newer codeprint. Upgrade to open it.")


def is_model(folder: Location) -> bool:
    return folder.is_folder() and (folder / MANIFEST).exists()


def read_manifest(folder: Location) -> dict[str, Any]:
    """The manifest of a member or an ensemble, in the present format."""
    if not is_model(folder):
        raise UserError(f"{folder} is not a finished model: it has no {MANIFEST}.")
    manifest = (folder / MANIFEST).read_json()
    if manifest["format"] > FORMAT:
        raise too_new(folder)
    return _from_format_1(manifest) if manifest["format"] == 1 else manifest


def migrate_combiner(saved: dict[str, Any]) -> dict[str, Any]:
    renamed = {"pivot": "reference_class", "pivot_is_human": "reference_is_human"}
    return {renamed.get(key, key): value for key, value in saved.items()}


def _from_format_1(manifest: dict[str, Any]) -> dict[str, Any]:
    manifest = manifest | {"versions": {"features": 1, "normalisation": 1}}
    if manifest["kind"] == ENSEMBLE:
        return manifest
    provenance = dict(manifest["provenance"])
    provenance["libraries"] = provenance.pop("versions", {})
    if manifest["kind"] != "encoder":  # A light member, which had no settings.
        provenance["scoring"] = {}
        return manifest | {"settings": {}, "details": {}, "provenance": provenance}
    precision = manifest["settings"]["train"]["precision"]
    provenance["scoring"] = {"windows": provenance.pop("windows"), "precision": precision}
    details = {"special_tokens": manifest.pop("frame")}
    return manifest | {"kind": "transformer", "details": details, "provenance": provenance}
