"""Code in any language, parted into its comments and the rest, as the light members read it."""

import zlib
from collections.abc import Iterable
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from codeprint.corpus.text.comments import Role, scan_quickly
from codeprint.corpus.text.language import uses_braces
from codeprint.corpus.text.normalisation import NORMALISATION_VERSION, normalised

COMMENT, BLOCK = "\x01", "\x02"  # These stand in `ParsedCode.skeleton` where a comment was.


@dataclass(frozen=True)
class ParsedCode:
    text: str
    skeleton: str  # The text with its strings emptied, and a mark in place of each comment.
    comments: list[str]  # Those that run to the end of their line.
    blocks: list[str]  # Block comments and docstrings.
    braces: bool  # Whether the language is of C's family, and not of Python's.

    @classmethod
    def of(cls, raw: str, version: int = NORMALISATION_VERSION) -> "ParsedCode":
        text = normalised(raw).replace(COMMENT, " ").replace(BLOCK, " ")
        if version == 1:
            text = text[:20_000]
            braces = _lines_end_like_c(text)
        else:
            braces = uses_braces(text)
        skeleton, comments, blocks = [], [], []
        for role, piece in scan_quickly(text, braces=braces):
            if role is Role.CODE:
                skeleton.append(piece)
            elif role is Role.STRING:
                skeleton.append(piece[0] * 2)  # Its quotes alone.
            elif role is Role.LINE_COMMENT:
                skeleton.append(COMMENT)
                comments.append(piece)
            else:
                skeleton.append(BLOCK)
                blocks.append(piece)
        return cls(text, "".join(skeleton), comments, blocks, braces)

    @property
    def prose(self) -> str:
        """The text of all the comments."""
        return "\n".join(self.comments + self.blocks)


def hash_words(words: Iterable[str]) -> NDArray[np.uint64]:
    """Unlike Python's own hash, this is the same in every process."""
    return np.fromiter(map(zlib.crc32, map(str.encode, words)), np.uint64)


def _lines_end_like_c(text: str) -> bool:
    endings = [line.rstrip()[-1:] for line in text.split("\n")]
    return endings.count(";") + endings.count("{") > endings.count(":")
