"""The token cache: Parquet shards of untruncated token ids, `SHARD_ROWS` rows each."""

import hashlib
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
import pyarrow as pa
from pyarrow import parquet

from codeprint.arrays import Ints, as_rows
from codeprint.corpus.sampling import SHARD_ROWS
from codeprint.corpus.tokens.tokenizer import CodeTokenizer
from codeprint.corpus.tokens.windows import Tokens
from codeprint.storage import Location

# Raise this when the shards or the preprocessing change, so that old caches are not reused.
VERSION = 2


@dataclass(frozen=True)
class TokenCache:
    """One split's tokens. A row is known by its position in the cache."""

    folder: Location

    @classmethod
    def under(cls, root: Location, content: str, tokenizer: CodeTokenizer) -> "TokenCache":
        """The cache under `root` for this tokenizer and the rows that `content` identifies."""
        key = f"{VERSION} {content} {tokenizer.strip_comments} {tokenizer.definition}"
        return cls(root / f"tokens-{hashlib.sha256(key.encode()).hexdigest()[:16]}")

    def is_complete(self) -> bool:
        return (self.folder / "classes.parquet").exists()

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

    def _write(self, name: str, values: pa.Array) -> None:
        with (self.folder / f"{name}.parquet").create() as stream:
            # The defaults give a file of the same size, and take seven times as long.
            plain = {"use_dictionary": False, "write_statistics": False, "compression": "lz4"}
            parquet.write_table(pa.table({"values": values}), stream, **plain)

    def _read(self, name: str) -> pa.ChunkedArray:
        with (self.folder / f"{name}.parquet").open() as stream:
            return parquet.ParquetFile(stream).read(use_threads=False)["values"]
