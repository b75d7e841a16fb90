"""Predictions are kept in shards as they arrive, so that a stopped job goes on from the last."""

import time
from collections.abc import Iterable, Iterator
from dataclasses import dataclass

import pyarrow as pa
from pyarrow import parquet

from codeprint.errors import DamagedFile
from codeprint.storage import Location

SHARD_SECONDS, SHARD_ROWS = 10, 20_000


@dataclass(frozen=True)
class Shards:
    """Each file is named for the rows that it holds, as START-STOP.parquet."""

    folder: Location

    def rows(self) -> int:
        return max(self._files(), default=0)

    def add(self, tables: Iterable[pa.Table], seconds: float = SHARD_SECONDS) -> None:
        """`tables` go on from `rows()`. What has arrived is kept even if they then fail."""
        start, since = self.rows(), time.monotonic()
        waiting: list[pa.Table] = []
        try:
            for table in tables:
                waiting.append(table)
                if time.monotonic() - since >= seconds or sum(map(len, waiting)) >= SHARD_ROWS:
                    full, waiting, since = waiting, [], time.monotonic()
                    start = self._write(start, full)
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
