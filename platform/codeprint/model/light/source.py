"""Splits code in any language into its comments and the rest, without knowing the language."""

import re
from dataclasses import dataclass

from codeprint.corpus.text import normalised

MAX_CHARACTERS = 20_000  # Style shows long before this, and a row's cost stays bounded.
COMMENT, BLOCK = "\x01", "\x02"  # What stands in `Source.code` where one was.

# Every closing mark is optional, so that an unclosed one can't make the search quadratic.
_BLOCKS = r'"""[\s\S]*?(?:"""|\Z)|' + r"'''[\s\S]*?(?:'''|\Z)"
_STRINGS = r'"(?:[^"\\\n]|\\.)*"?|' + r"'(?:[^'\\\n]|\\.)*'?"
_WITH_BRACES = re.compile(
    rf"(?P<block>/\*[\s\S]*?(?:\*/|\Z)|///.*|{_BLOCKS})"
    rf"|(?P<comment>//.*|(?<!\S)# (?!include|define).*)|{_STRINGS}"
)
_WITH_COLONS = re.compile(rf"(?P<block>{_BLOCKS})|(?P<comment>#.*)|{_STRINGS}")


@dataclass(frozen=True)
class Source:
    text: str
    code: str  # With empty strings, and a mark for each comment.
    comments: list[str]  # Those that run to the end of their line.
    blocks: list[str]  # Block comments and docstrings.
    braces: bool  # Whether more lines end as C's do than as Python's.

    @classmethod
    def of(cls, raw: str) -> "Source":
        text = normalised(raw)[:MAX_CHARACTERS].replace(COMMENT, " ").replace(BLOCK, " ")
        ends = [line.rstrip()[-1:] for line in text.split("\n")]
        braces = ends.count(";") + ends.count("{") > ends.count(":")
        found: dict[str, list[str]] = {"comment": [], "block": []}

        def mark(match: re.Match[str]) -> str:
            if match.lastgroup is None:
                return match[0][0] * 2
            found[match.lastgroup].append(match[0])
            return COMMENT if match.lastgroup == "comment" else BLOCK

        code = (_WITH_BRACES if braces else _WITH_COLONS).sub(mark, text)
        return cls(text, code, found["comment"], found["block"], braces)
