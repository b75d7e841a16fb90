"""Hashed n-grams of five views of a text. Only whether a gram occurs counts, not how often."""

import re
import zlib
from collections.abc import Iterable

import numpy as np
from numpy.typing import NDArray

from codeprint.model.light.source import Source

BITS = 20  # Of a hash. The bits above them hold the view.
# Each view's share of a row's squared length, in the order of `grams`.
VIEW_SHARES = np.array([1 / 3, 1 / 3, 1 / 3, 0.1, 0.2], np.float32)
EDGE_CHARACTERS, EDGE_PIECES = 80, 6

_MIX = np.uint64(0x9E3779B97F4A7C15)
_TOKEN = re.compile(r"\n[ \t]*|\w+|[^\w\s]| {2,}")
_PIECE = re.compile(r"\n[ \t]*|\w+| +|.")
_MASKS = [(re.compile("[a-z]+"), "a"), (re.compile("[A-Z]+"), "A"), (re.compile(r"\d+"), "0")]

Hashes = NDArray[np.uint64]


def grams(source: Source) -> NDArray[np.int32]:
    """Sorted ids: of characters, tokens, shapes, the words of comments, and the two ends."""
    text = shape = source.text
    for pattern, mask in _MASKS:
        shape = pattern.sub(mask, shape)
    views = [
        _runs(np.frombuffer(f"\0{text}\0".encode(), np.uint8).astype(np.uint64), 4),
        _runs(hashed(["", *_TOKEN.findall(text), ""]), 3),
        _runs(hashed(["", *_PIECE.findall(shape), ""]), 5),
        _runs(hashed(_TOKEN.findall("\n".join(source.comments + source.blocks))), 2),
        _runs(hashed(_ends("text", text) + _ends("shape", shape)), 1),
    ]
    ids = [view.astype(np.int32) + (number << BITS) for number, view in enumerate(views)]
    ordered = np.sort(np.concatenate(ids))  # Several times quicker than np.unique's hashing.
    return ordered[np.diff(ordered, prepend=-1) > 0]


def hashed(words: Iterable[str]) -> Hashes:
    """Unlike Python's own hash, the same in every process."""
    return np.array([zlib.crc32(word.encode()) for word in words], np.uint64)


def _runs(items: Hashes, longest: int) -> Hashes:
    """A hash of every run of up to `longest` items."""
    state, found = np.ones(len(items) + 1, np.uint64), []
    for skipped in range(longest):
        state = (state[:-1] ^ items[skipped:]) * _MIX
        state ^= state >> np.uint64(29)
        found.append((state * _MIX) >> np.uint64(64 - BITS))
    return np.concatenate(found)


def _ends(view: str, text: str) -> list[str]:
    """How a text starts and stops: a generator's output often breaks off, or ends in a demo."""
    first = _PIECE.findall(text[:EDGE_CHARACTERS])
    last = _PIECE.findall(text[-EDGE_CHARACTERS:])[::-1]
    return [
        f"{view} {end} {''.join(pieces[:count])}"
        for end, pieces in (("first", first), ("last", last))
        for count in range(1, EDGE_PIECES + 1)
    ]
