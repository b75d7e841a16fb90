"""How unlike the training data a row is, by how rare its names and their words are there.

Comments and strings are left out, since generators write more prose than people do.
"""

import re
from collections.abc import Iterable

import numpy as np
from numpy.typing import NDArray

from codeprint.corpus.text.parsing import ParsedCode, hash_words

SLOTS = 1 << 20
SAMPLE_ROWS = 20_000  # Of the training split. More could not show a share below the floor.
FLOOR = 0.001  # A word in a smaller share of the rows is as good as unseen.
COMMON = -np.log(0.2)  # No row is unfamiliar whose typical word is in a fifth of the rows.
_NAME = re.compile(r"[A-Za-z_]\w*")
_WORD = re.compile(r"[A-Z]?[a-z]+|[A-Z]+(?![a-z])")


def word_shares(rows: Iterable[ParsedCode]) -> NDArray[np.float32]:
    """By hash, the share of `rows` that each word occurs in."""
    counts, total = np.zeros(SLOTS, np.float32), 0
    for code in rows:
        counts[_words(code)] += 1
        total += 1
    return counts / np.float32(total)


def rarity(shares: NDArray[np.float32], rows: Iterable[ParsedCode]) -> NDArray[np.float64]:
    """The mean surprise of each row's words. A row without any is as rare as can be."""
    found = (shares[_words(code)] for code in rows)
    means = [-np.log(FLOOR + (own if len(own) else 0)).mean() for own in found]
    return np.maximum(means, COMMON, dtype=np.float64)


def _words(code: ParsedCode) -> NDArray[np.uint64]:
    words = {*_NAME.findall(code.skeleton), *map(str.lower, _WORD.findall(code.skeleton))}
    return np.sort(hash_words(words) % SLOTS)
