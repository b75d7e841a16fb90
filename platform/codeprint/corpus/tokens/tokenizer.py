"""Turns whole files into token ids. Special tokens are added later, to each window."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import lru_cache
from itertools import chain

import numpy as np
import pyarrow as pa
from tokenizers import Tokenizer

from codeprint.config import Windows
from codeprint.corpus.text.normalisation import NORMALISATION_VERSION, normalised
from codeprint.corpus.text.preprocess import strip_comments
from codeprint.storage import Location


@dataclass(frozen=True)
class SpecialTokens:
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
    normalisation: int = NORMALISATION_VERSION

    def __call__(self, texts: Sequence[str]) -> pa.ListArray:
        texts = [normalised(text) for text in texts]
        if self.strip_comments:
            texts = [strip_comments(text, self.normalisation) for text in texts]
        encoded = _build(self.definition).encode_batch_fast(texts, add_special_tokens=False)
        offsets = np.cumsum([0, *map(len, encoded)], dtype=np.int32)
        ids = np.fromiter(chain.from_iterable(row.ids for row in encoded), np.int32, offsets[-1])
        return pa.ListArray.from_arrays(offsets, ids)

    def narrowest_type(self) -> pa.DataType:
        """The smallest Arrow type that holds a column of its token ids."""
        fits_16_bits = _build(self.definition).get_vocab_size() <= 1 << 16
        return pa.list_(pa.uint16() if fits_16_bits else pa.int32())


@dataclass(frozen=True)
class Tokenisation:
    """How a member turns text into windows of tokens."""

    backbone: str  # A hub name, or an absolute path: Ray's workers change directory.
    tokenizer: CodeTokenizer
    special_tokens: SpecialTokens
    windows: Windows

    @property
    def tokens_in_window(self) -> int:
        """The most tokens of code that a window holds."""
        return self.windows.size - self.special_tokens.size


def read_definition(file: Location) -> str:
    """The text of a tokenizer.json. A file that is missing or damaged is refused."""
    with file.reading():
        definition = file.read_text()
        _build(definition)
    return definition


@lru_cache(maxsize=8)
def _build(definition: str) -> Tokenizer:
    tokenizer = Tokenizer.from_str(definition)
    tokenizer.no_truncation()
    tokenizer.no_padding()
    tokenizer.encode_special_tokens = True  # "</s>" in code is text.
    return tokenizer
