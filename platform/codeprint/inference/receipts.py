"""Checksums of the files that `predict` has written, by which the same command knows its own."""

import hashlib
import json
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass
from typing import Any

from codeprint.corpus.splits import Split
from codeprint.ensembles.model import SavedModel
from codeprint.storage import Location, cache_root, digest

IDS_AT_ONCE = 20_000


@dataclass(frozen=True)
class Receipts:
    """Those of one model on one input, a line each."""

    record: Location

    @classmethod
    def of(cls, identity: Mapping[str, Any]) -> "Receipts":
        return cls(cache_root() / "receipts" / digest(identity, 16))

    def cover(self, file: Location) -> bool:
        """Whether `file` holds these predictions, untouched since they were written."""
        checksums = self._checksums()
        return bool(checksums) and file.exists() and _checksum(file.chunks()) in checksums

    def add(self, file: Location) -> None:
        checksums = [*self._checksums(), _checksum(file.chunks())]
        self.record.write_text("".join(f"{one}\n" for one in checksums))

    def _checksums(self) -> list[str]:
        return self.record.read_text().split() if self.record.exists() else []


def prediction_identity(model: SavedModel, split: Split) -> dict[str, Any]:
    """All that decides the content of a file of predictions."""
    return model.identity() | {"input": split.digest, "ids": _checksum(_id_bytes(split))}


def _id_bytes(split: Split) -> Iterator[bytes]:
    yield split.id_column.encode()
    for start in range(0, len(split), IDS_AT_ONCE):
        yield json.dumps(split.ids[start : start + IDS_AT_ONCE].to_pylist()).encode()


def _checksum(chunks: Iterable[bytes]) -> str:
    checksum = hashlib.sha256()
    for chunk in chunks:
        checksum.update(chunk)
    return checksum.hexdigest()
