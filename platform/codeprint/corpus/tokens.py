"""Code to token ids, whole and without special tokens. Windows get their frame later."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import lru_cache
from itertools import chain, pairwise

import numpy as np
import pyarrow as pa
from tokenizers import Tokenizer

from codeprint.corpus.text import normalised
from codeprint.corpus.windows import Tokens


@dataclass(frozen=True)
class Frame:
    """The special tokens around every window."""

    prefix: tuple[int, ...]
    suffix: tuple[int, ...]

    @property
    def size(self) -> int:
        return len(self.prefix) + len(self.suffix)


@dataclass(frozen=True)
class CodeTokenizer:
    definition: str  # The text of a tokenizer.json.
    strip_comments: bool

    def __call__(self, texts: Sequence[str]) -> pa.ListArray:
        texts = [normalised(text) for text in texts]
        if self.strip_comments:
            from codeprint.corpus.preprocess import strip_comments

            texts = [strip_comments(text) for text in texts]
        encoded = _build(self.definition).encode_batch_fast(texts, add_special_tokens=False)
        offsets = np.cumsum([0, *map(len, encoded)], dtype=np.int32)
        ids = np.fromiter(chain.from_iterable(row.ids for row in encoded), np.int32, offsets[-1])
        return pa.ListArray.from_arrays(offsets, ids)

    def narrowest_type(self) -> pa.DataType:
        """Of a column of its ids."""
        fits = _build(self.definition).get_vocab_size() <= 1 << 16
        return pa.list_(pa.uint16() if fits else pa.int32())


@lru_cache(maxsize=8)
def _build(definition: str) -> Tokenizer:
    tokenizer = Tokenizer.from_str(definition)
    tokenizer.no_truncation()
    tokenizer.no_padding()
    tokenizer.encode_special_tokens = True  # "</s>" in code is text.
    return tokenizer


def as_rows(column: pa.ListArray | pa.ChunkedArray) -> list[Tokens]:
    """One array a row, each a view of the column."""
    lists = column.combine_chunks() if isinstance(column, pa.ChunkedArray) else column
    ids = lists.values.to_numpy()
    return [ids[start:stop] for start, stop in pairwise(lists.offsets.to_pylist())]


def as_column(rows: Sequence[Tokens]) -> pa.ListArray:
    offsets = np.cumsum([0, *map(len, rows)], dtype=np.int32)
    return pa.ListArray.from_arrays(offsets, np.concatenate(rows))
