"""What lets `predict` resume: the rows scored so far, and receipts for the files that it wrote."""

import hashlib
import json
import time
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass
from typing import Any

import pyarrow as pa
from pyarrow import parquet

from codeprint.corpus.splits import Split
from codeprint.ensembles.model import SavedModel
from codeprint.errors import DamagedFile
from codeprint.storage import Location, cache_root, digest

SHARD_SECONDS, SHARD_ROWS = 10, 20_000


@dataclass(frozen=True)
class Shards:
    """Predictions, kept as they arrive. Each file is named START-STOP.parquet, for its rows."""

    folder: Location

    def rows(self) -> int:
        return max(self._files(), default=0)

    def add(self, tables: Iterable[pa.Table], seconds: float = SHARD_SECONDS) -> None:
        """`tables` go on from `rows()`. What has arrived is kept even if they then fail."""
        start = self.rows()
        since = time.monotonic()
        waiting: list[pa.Table] = []
        try:
            for table in tables:
                waiting.append(table)
                if time.monotonic() - since >= seconds or sum(map(len, waiting)) >= SHARD_ROWS:
                    full = waiting
                    waiting = []  # First, so that a failed write is not tried again below.
                    start = self._write(start, full)
                    since = time.monotonic()
        finally:
            if waiting:
                self._write(start, waiting)

    def __iter__(self) -> Iterator[pa.Table]:
        for file in self._files().values():
            with file.open() as stream:
                yield parquet.ParquetFile(stream).read()

    def _write(self, start: int, tables: list[pa.Table]) -> int:
        shard = pa.concat_tables(tables)
        stop = start + len(shard)
        with (self.folder / f"{start:012}-{stop:012}.parquet").create() as stream:
            parquet.write_table(shard, stream)
        return stop

    def _files(self) -> dict[int, Location]:
        """By the row at which each stops, as far as they run from row 0 without a gap."""
        files, reached = {}, 0
        for file in self.folder.children():
            if file.name.startswith(f"{reached:012}-") and _is_whole(file):
                reached = int(file.name.removesuffix(".parquet").partition("-")[2])
                files[reached] = file
        return files


def _is_whole(file: Location) -> bool:
    try:
        with file.reading(), file.open() as stream:
            parquet.read_metadata(stream)
    except DamagedFile:
        return False
    return True


@dataclass(frozen=True)
class Receipts:
    """The checksums of the files that hold one model's predictions for one input."""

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
    for start in range(0, len(split), SHARD_ROWS):
        yield json.dumps(split.ids[start : start + SHARD_ROWS].to_pylist()).encode()


def _checksum(chunks: Iterable[bytes]) -> str:
    checksum = hashlib.sha256()
    for chunk in chunks:
        checksum.update(chunk)
    return checksum.hexdigest()
