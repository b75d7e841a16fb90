"""Measures of how code is laid out, which mean the same in any language.

Habits are those that don't depend on what the code is about. Style adds those that do, such as
the length of names: they help on familiar code, and mislead on any other.
"""

import re
import zlib
from collections import Counter
from collections.abc import Iterable, Sequence
from itertools import pairwise

import numpy as np
from numpy.typing import NDArray

from codeprint.corpus.text.parsing import BLOCK, COMMENT, ParsedCode
from codeprint.members.measures.coherence import UNDEFINED, coherence, share

USES_BRACES = -1  # The index of that value among the habit measures.
GAP = r"[ \t]*\n[ \t]*\n"  # The end of a line, and a blank one.

# Counted for each line of code.
LAYOUT = {
    "blank before the top level": r"\n[ \t]*\n\S",
    "blank within a block": r"\n[ \t]*\n[ \t]+\S",
    "indented blank": r"^[ \t]+$",
    "blank after a block opens": r"[{:]" + GAP,
    "blank before a block closes": r"\n[ \t]*\n[ \t]*}",
    "two blanks": r"\n[ \t]*\n(?=[ \t]*\n)",
    "space at the end": r"\S[ \t]+$",
    "spaces that align": rf"\S  +[^\s{COMMENT}]",
    "uneven spacing": r"\b(?:if|for|while)\(|\){|,\w|\( | [);,]",
    "brace alone": r"^[ \t]*{[ \t]*$",
    "comment over several lines": rf"^[ \t]*{COMMENT}\n(?=[ \t]*{COMMENT})",
}
# Line comments that start so, counted for each line of code.
COMMENTS = {
    "lower case": r"(#|//) ?[a-z]",
    "no space": r"(#|//)[^ ]",
    "disabled code": r".*[;{})] *$",
}
SENTENCE = re.compile(r"(#|//) [A-Z][a-z]+ ")
SIGNED = re.compile(r"copyright|licen[sc]e|author|created (by|on)|https?://|\b(19|20)\d\d\b", re.I)
ADDRESSED = re.compile(r"\b(example|assum|placeholder|replace with|your |simulat)", re.I)
# The share of the second pattern's matches that the first has.
CHOICES = {
    "spaces around =": (r" [-+*/<>=!]?= ", r"(?<!=)=(?!=)"),
    "spaces around +": (r"[\w)\]] [-+*/%] [\w(]", r"[\w)\]] ?[-+*/%] ?[\w(]"),
    "space after a comma": (r",\s", ","),
    "space after a keyword": (r"\b(?:if|for|while) \(", r"\b(?:if|for|while) ?\("),
    "space before a brace": (r"\) {", r"\) ?{"),
    "blank before return": (r"\n[ \t]*\n[ \t]*return", r"^[ \t]*return"),
    "blank after a block": ("}" + GAP, r"}[ \t]*\n(?![ \t]*})"),
    "blank before a comment": (rf"\n[ \t]*\n[ \t]*{COMMENT}", rf"^[ \t]*{COMMENT}"),
    "two spaces before a comment": (rf"\S  {COMMENT}", rf"\S[ \t]*{COMMENT}"),
    "double quotes": ('""', "\"\"|''"),
}
CONTENT = (r"[,(+\\][ \t]*$", r"\b\d+", "\"\"|''", COMMENT, BLOCK)
NAMES = (r".$", r".*_", r"[a-z].*[A-Z]", r"[A-Z_]+$", r".*\d$")
PROSE = (r"(#|//) ?[A-Z]", r"(#|//) ", r".*\. *$")


def habit_measures(parsed: ParsedCode) -> NDArray[np.float32]:
    """One value for each habit, and at `USES_BRACES` the family of the language."""
    lines, widths = parsed.text.split("\n"), _widths(parsed)
    filled = max(1, sum(bool(line.strip()) for line in lines))
    counts = [_count(pattern, parsed.skeleton) for pattern in LAYOUT.values()]
    counts += [_starting(pattern, parsed.comments) for pattern in COMMENTS.values()]
    steps = _steps(widths)
    counts += [*_narration(parsed), steps.total() - max(steps.values(), default=0)]
    tabs = max(0, share(_count(r"^\t", parsed.skeleton), _count(r"^[ \t]+\S", parsed.skeleton)))
    prose = parsed.prose
    # A selection copied from an editor starts at its first word, and the rest keeps its indent.
    hangs = len(widths) > 2 and not widths[0] and min(widths[2:]) > (0 if parsed.braces else 4)
    others = [
        1 - filled / len(lines),
        len(lines) / (1 + _count(r"\n[ \t]*\n", parsed.text)),
        min(tabs, abs(1 - tabs)),
        tabs * parsed.braces,
        hangs,
        bool(SIGNED.search(prose)),
        len(ADDRESSED.findall(prose)) / filled,
        parsed.braces,
    ]
    return np.array([count / filled for count in counts] + others, np.float32)


def style_measures(parsed: ParsedCode) -> NDArray[np.float32]:
    text, code, comments, widths = parsed.text, parsed.skeleton, parsed.comments, _widths(parsed)
    lines = [line for line in map(str.strip, text.split("\n")) if line] or [""]
    lengths, long = [len(line) for line in lines], [line for line in lines if len(line) > 8]
    words = re.findall(r"[A-Za-z_]\w*", code)
    names, steps, size = set(words), _steps(widths), len(text.encode())
    values = [
        *(share(_count(part, code), _count(whole, code)) for part, whole in CHOICES.values()),
        *(_count(pattern, code) / len(lines) for pattern in CONTENT),
        *(share(_starting(p, (name[:80] for name in names)), len(names)) for p in NAMES),
        *(share(_starting(pattern, comments), len(comments)) for pattern in PROSE),
        *(share(sum(map(len, part)), len(text)) for part in (comments, parsed.blocks)),
        *(share(sum(map(len, part)), len(part)) for part in (comments, names)),
        *_spread(lengths),
        *_spread(widths),
        widths[0],
        widths[-1],
        widths.count(0) / len(widths),
        sum(width % 4 > 0 for width in widths) / len(widths),
        max(steps, key=steps.__getitem__, default=UNDEFINED),
        max(steps, default=0),
        share(_count(r"^\t", code), _count(r"^[ \t]+\S", code)),
        len(lines),
        size,
        share(len(names), len(words)),
        share(len(long) - len(set(long)), len(long)),
        share(len(zlib.compress(text.encode(), 1)), size),
        sum(map(code.count, "({[")) - sum(map(code.count, ")}]")),
        code.startswith((COMMENT, BLOCK)),
        code.endswith((COMMENT, BLOCK)),
        text.endswith(tuple(")};]")),
        text.isascii(),
        *coherence(parsed),
    ]
    return np.concatenate([habit_measures(parsed), np.array(values, np.float32)])


def _narration(parsed: ParsedCode) -> tuple[int, int]:
    """Comments that name the next step in one line, and sentences at the end of a line of code."""
    lines = ["", *map(str.strip, parsed.skeleton.split("\n")), ""]
    places = [number for number, line in enumerate(lines) if line.endswith(COMMENT)]
    above = beside = 0
    for place, comment in zip(places, parsed.comments, strict=True):
        before, line, after = lines[place - 1 : place + 2]
        if line != COMMENT:
            beside += bool(re.match(r"(#|//) [A-Z]", comment))
        elif before != COMMENT and after not in (COMMENT, ""):
            above += bool(SENTENCE.match(comment)) and not comment.rstrip().endswith(".")
    return above, beside


def _widths(parsed: ParsedCode) -> list[int]:
    """The indent of each line of code."""
    lines = parsed.skeleton.expandtabs(4).split("\n")
    found = [len(line) - len(line.lstrip()) for line in lines if line.strip(f" {COMMENT}{BLOCK}")]
    return found or [0]


def _steps(widths: Sequence[int]) -> Counter[int]:
    return Counter(after - before for before, after in pairwise(widths) if after > before)


def _spread(values: Sequence[int]) -> tuple[float, float, float]:
    return float(np.mean(values)), float(np.std(values)), max(values)


def _count(pattern: str, text: str) -> int:
    return len(re.findall(pattern, text, re.MULTILINE))


def _starting(pattern: str, texts: Iterable[str]) -> int:
    return sum(map(bool, map(re.compile(pattern).match, texts)))
