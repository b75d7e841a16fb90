"""The token cache: Parquet shards of untruncated token ids, `SHARD_ROWS` rows each."""

import hashlib
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass

import numpy as np
import pyarrow as pa
from pyarrow import parquet

from codeprint.arrays import Ints, as_rows
from codeprint.corpus.sampling import SHARD_ROWS
from codeprint.corpus.tokens.tokenizer import CodeTokenizer
from codeprint.corpus.tokens.windows import Tokens
from codeprint.errors import RunError
from codeprint.storage import Location

# Raise this when the form of the shards changes, so that old caches are not reused.
VERSION = 2
FOOTERS_AT_ONCE = 16  # In a bucket, reading a footer is mostly waiting.


@dataclass(frozen=True)
class TokenCache:
    """One split's tokens. A row is known by its position in the cache."""

    folder: Location

    @classmethod
    def under(cls, root: Location, content: str, tokenizer: CodeTokenizer) -> "TokenCache":
        """The cache under `root` for this tokenizer and the rows that `content` identifies."""
        preprocessing = f"{tokenizer.strip_comments} {tokenizer.normalisation}"
        key = f"{VERSION} {content} {preprocessing} {tokenizer.definition}"
        return cls(root / f"tokens-{hashlib.sha256(key.encode()).hexdigest()[:16]}")

    def is_complete(self) -> bool:
        """Whether every file is there and whole. Of each shard, only the footer is read."""
        try:
            rows = len(self.classes())
            sizes = [min(SHARD_ROWS, rows - start) for start in range(0, rows, SHARD_ROWS)]
            with ThreadPoolExecutor(FOOTERS_AT_ONCE) as pool:
                return list(pool.map(self._rows_in_shard, range(len(sizes)))) == sizes
        except (RunError, OSError, pa.ArrowException):
            return False

    def write_shard(self, number: int, tokens: pa.ChunkedArray | pa.ListArray) -> None:
        self._write(f"{number:06}", tokens)

    def complete(self, classes: Ints) -> None:
        """Write each row's class. Call this last, after every shard has been written."""
        self._write("classes", pa.array(classes))

    def classes(self) -> Ints:
        return self._read("classes").to_numpy()

    def read(self, rows: Ints) -> Iterator[tuple[Ints, list[Tokens]]]:
        """Shard by shard: the indices in `rows` of the rows that it holds, and their tokens."""
        shards = rows // SHARD_ROWS
        for shard in np.unique(shards):
            indices = np.flatnonzero(shards == shard)
            tokens = self._read(f"{shard:06}").take(rows[indices] % SHARD_ROWS)
            yield indices, as_rows(tokens)

    def _file(self, name: str) -> Location:
        return self.folder / f"{name}.parquet"

    def _rows_in_shard(self, number: int) -> int:
        with self._file(f"{number:06}").open() as stream:
            return parquet.read_metadata(stream).num_rows

    def _write(self, name: str, values: pa.Array) -> None:
        with self._file(name).create() as stream:
            # The defaults give a file of the same size, and take seven times as long.
            plain = {"use_dictionary": False, "write_statistics": False, "compression": "lz4"}
            table = pa.table({"values": values})
            parquet.write_table(table, stream, write_page_checksum=True, **plain)

    def _read(self, name: str) -> pa.ChunkedArray:
        file = self._file(name)
        damaged = RunError(
            f"{file} in the token cache is damaged or missing. Run the command again, and the "
            "cache will be rebuilt."
        )
        try:
            with file.open() as stream:
                content = pa.BufferReader(stream.read_buffer())
        except FileNotFoundError as error:
            raise damaged from error
        try:
            reader = parquet.ParquetFile(content, page_checksum_verification=True)
            return reader.read(use_threads=False)["values"]
        except MemoryError:
            raise
        except (OSError, pa.ArrowException) as error:
            file.remove()  # Its footer may be whole, and `is_complete` would then accept it again.
            raise damaged from error
