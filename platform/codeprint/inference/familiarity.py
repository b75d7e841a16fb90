"""How unlike the training data a row is: how rare there its names are, and the words in them.

Comments and strings are left out, since generators write more prose than people do.
"""

import re
from collections.abc import Iterable

import numpy as np
from numpy.typing import NDArray

from codeprint.model.light.grams import hashed
from codeprint.model.light.source import Source

SLOTS = 1 << 20
SAMPLE_ROWS = 20_000  # Of the training split. More could not show a share below the floor.
FLOOR = 0.001  # A word in a smaller share of the rows is as good as unseen.
COMMON = -np.log(0.2)  # No row is unfamiliar whose typical word is in a fifth of the rows.
_NAME = re.compile(r"[A-Za-z_]\w*")
_WORD = re.compile(r"[A-Z]?[a-z]+|[A-Z]+(?![a-z])")


def word_shares(sources: Iterable[Source]) -> NDArray[np.float32]:
    """By hash, the share of `sources` that each word occurs in."""
    counts, rows = np.zeros(SLOTS, np.float32), 0
    for source in sources:
        counts[_words(source)] += 1
        rows += 1
    return counts / np.float32(rows)


def rarity(shares: NDArray[np.float32], sources: Iterable[Source]) -> NDArray[np.float64]:
    """The mean surprise of each row's words. A row without any is as rare as can be."""
    found = (shares[_words(source)] for source in sources)
    means = [-np.log(FLOOR + (own if len(own) else 0)).mean() for own in found]
    return np.maximum(means, COMMON, dtype=np.float64)


def _words(source: Source) -> NDArray[np.uint64]:
    words = {*_NAME.findall(source.code), *map(str.lower, _WORD.findall(source.code))}
    return np.sort(hashed(words) % SLOTS)
