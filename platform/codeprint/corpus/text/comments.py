"""Tells comments and strings from the rest of some code.

Both scanners give the same kind of pieces. `scan_quickly` knows only two families of syntax, which
is enough for statistics. `scan_exactly` runs a lexer, for when a mistake would damage the code.
Saved models depend on the exact output of each, so neither can stand in for the other.
"""

import re
from collections.abc import Iterator
from enum import Enum, auto
from functools import cache
from typing import Any


class Role(Enum):
    CODE = auto()
    STRING = auto()
    LINE_COMMENT = auto()
    BLOCK_COMMENT = auto()  # Or a docstring.


Piece = tuple[Role, str]

# Every closing mark is optional, so that an unclosed one can't make the search quadratic.
_DOCSTRING = r'"""[\s\S]*?(?:"""|\Z)|' + r"'''[\s\S]*?(?:'''|\Z)"
_STRING = r'(?P<STRING>"(?:[^"\\\n]|\\.)*"?|' + r"'(?:[^'\\\n]|\\.)*'?)"
_C_SYNTAX = re.compile(
    rf"(?P<BLOCK_COMMENT>/\*[\s\S]*?(?:\*/|\Z)|///.*|{_DOCSTRING})"
    rf"|(?P<LINE_COMMENT>//.*|(?<!\S)# (?!include|define).*)|{_STRING}"
)
_PYTHON_SYNTAX = re.compile(rf"(?P<BLOCK_COMMENT>{_DOCSTRING})|(?P<LINE_COMMENT>#.*)|{_STRING}")
_LEXER_STRIDE = 16_000  # Characters.


def scan_quickly(text: str, *, braces: bool) -> Iterator[Piece]:
    """With C's syntax for comments if the language uses `braces`, and otherwise with Python's."""
    end = 0
    for match in (_C_SYNTAX if braces else _PYTHON_SYNTAX).finditer(text):
        yield Role.CODE, text[end : match.start()]
        yield Role[str(match.lastgroup)], match[0]
        end = match.end()
    yield Role.CODE, text[end:]


def scan_exactly(text: str, language: str) -> Iterator[Piece]:
    """One piece for each token of the Pygments lexer for `language`."""
    from pygments.token import Comment, Other, String

    for token, value in _lex(text, language):
        if token in (Comment.Single, Comment.Hashbang):
            yield Role.LINE_COMMENT, value
        elif token in (Comment.Multiline, String.Doc):
            yield Role.BLOCK_COMMENT, value
        elif token in String or token in Other:  # "Other" is the HTML around PHP.
            yield Role.STRING, value
        else:
            yield Role.CODE, value


def _lex(text: str, language: str) -> Iterator[tuple[Any, str]]:
    """Some rules take quadratic time on broken code, so a lexer sees only two strides at once."""
    from pygments.token import Text

    start = 0
    while start < len(text):
        part = text[start : start + 2 * _LEXER_STRIDE]
        stop = start + _LEXER_STRIDE
        is_page = language == "PHP" and part.lstrip().startswith("<") and "<?" in part
        lexer = _lexers()["PHP page" if is_page else language]
        for _, token, value in lexer.get_tokens_unprocessed(part):
            yield token, value
            start += len(value)
            if start >= stop and token in Text and "\n" in value:
                break


@cache
def _lexers() -> dict[str, Any]:
    from codeprint.corpus.text.lexers import LEXERS  # Building them takes a noticeable time.

    return LEXERS
