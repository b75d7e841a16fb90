"""The measures of code that `habits` and `style` read, which mean the same in any language.

Habits are the measures that don't depend on what the code is about. Style adds those that do, such
as the length of names: they help on familiar code, and mislead on any other. Saved members depend
on the value and the order of every measure.
"""

import re
import zlib
from collections import Counter
from collections.abc import Collection, Iterable, Sequence
from itertools import pairwise

import numpy as np
from numpy.typing import NDArray

from codeprint.arrays import Arrays, Floats
from codeprint.corpus.text.parsing import BLOCK, COMMENT, ParsedCode
from codeprint.members.linear import Features

USES_BRACES = -1  # The index of that value among the habit measures.
BLANK_AFTER = r"[ \t]*\n[ \t]*\n"  # The end of a line, and a blank one.

# Counted for each line of code.
LAYOUT = {
    "blank before the top level": r"\n[ \t]*\n\S",
    "blank within a block": r"\n[ \t]*\n[ \t]+\S",
    "indented blank": r"^[ \t]+$",
    "blank after a block opens": r"[{:]" + BLANK_AFTER,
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
    "blank after a block": ("}" + BLANK_AFTER, r"}[ \t]*\n(?![ \t]*})"),
    "blank before a comment": (rf"\n[ \t]*\n[ \t]*{COMMENT}", rf"^[ \t]*{COMMENT}"),
    "two spaces before a comment": (rf"\S  {COMMENT}", rf"\S[ \t]*{COMMENT}"),
    "double quotes": ('""', "\"\"|''"),
}
CONTENT = (r"[,(+\\][ \t]*$", r"\b\d+", "\"\"|''", COMMENT, BLOCK)
NAMES = (r".$", r".*_", r"[a-z].*[A-Z]", r"[A-Z_]+$", r".*\d$")
PROSE = (r"(#|//) ?[A-Z]", r"(#|//) ", r".*\. *$")
UNDEFINED = -1.0
_NAME = re.compile(r"(?<![.\w])[A-Za-z_]\w*")
_ASSIGNED = re.compile(r"\b(\w+) ?=(?!=)")
_DEFINED = re.compile(r"[\w<>\[\]]+ (\w+) ?\(.*[:{]$")
_IMPORTED = re.compile(r"(?:from \S+ )?import .*\b(\w+);?$")
_PROSE = re.compile(r"\b(?:[a-z]+ ){4}[a-z]")
_BRACKETED = re.compile(r"[=(] ?\(|(?:^|for )\(\w+, ", re.MULTILINE)
_OUTPUT = ("print", "System.out", "cout", "assert", "console.log", "fmt.Print", "Console.Write")


def habit_measures(parsed: ParsedCode) -> NDArray[np.float32]:
    """One value for each habit, and at `USES_BRACES` the family of the language."""
    lines = parsed.text.split("\n")
    filled = max(1, sum(bool(line.strip()) for line in lines))
    indents = _indents(parsed)
    steps = _indent_steps(indents)
    unusual_steps = steps.total() - max(steps.values(), default=0)
    counts = [
        *(_count(pattern, parsed.skeleton) for pattern in LAYOUT.values()),
        *(_starting(pattern, parsed.comments) for pattern in COMMENTS.values()),
        *_narration(parsed),
        unusual_steps,
    ]
    tabs = max(0, _tab_share(parsed))
    # A selection copied from an editor starts at its first word, and the rest keeps its indent.
    usual_indent = 0 if parsed.braces else 4
    hangs = len(indents) > 2 and not indents[0] and min(indents[2:]) > usual_indent
    others = {
        "blank lines": 1 - filled / len(lines),
        "lines in a paragraph": len(lines) / (1 + _count(r"\n[ \t]*\n", parsed.text)),
        "tabs mixed with spaces": min(tabs, abs(1 - tabs)),
        "tabs with braces": tabs if parsed.braces else 0,
        "hanging indent": hangs,
        "signed or dated": bool(SIGNED.search(parsed.prose)),
        "addresses the reader": len(ADDRESSED.findall(parsed.prose)) / filled,
        "uses braces": parsed.braces,
    }
    return np.array([count / filled for count in counts] + list(others.values()), np.float32)


def style_measures(parsed: ParsedCode) -> NDArray[np.float32]:
    """The habits, and then the measures that also depend on what the code is about."""
    text, code, comments = parsed.text, parsed.skeleton, parsed.comments
    lines = [line for line in map(str.strip, text.split("\n")) if line] or [""]
    long_lines = [line for line in lines if len(line) > 8]
    words = re.findall(r"[A-Za-z_]\w*", code)
    names = set(words)
    name_starts = [name[:80] for name in names]
    indents = _indents(parsed)
    steps = _indent_steps(indents)
    size = len(text.encode())
    rates = [
        *(_share(_count(part, code), _count(whole, code)) for part, whole in CHOICES.values()),
        *(_count(pattern, code) / len(lines) for pattern in CONTENT),
        *(_share(_starting(pattern, name_starts), len(names)) for pattern in NAMES),
        *(_share(_starting(pattern, comments), len(comments)) for pattern in PROSE),
        *(_share(sum(map(len, part)), len(text)) for part in (comments, parsed.blocks)),
        *(_share(sum(map(len, part)), len(part)) for part in (comments, names)),
        *_mean_spread_and_max([len(line) for line in lines]),
        *_mean_spread_and_max(indents),
    ]
    others = {
        "first indent": indents[0],
        "last indent": indents[-1],
        "lines at the top level": indents.count(0) / len(indents),
        "indents off the grid of four": sum(indent % 4 > 0 for indent in indents) / len(indents),
        "commonest step": max(steps, key=steps.__getitem__, default=UNDEFINED),
        "largest step": max(steps, default=0),
        "tabs": _tab_share(parsed),
        "lines": len(lines),
        "bytes": size,
        "distinct names": _share(len(names), len(words)),
        "repeated lines": _share(len(long_lines) - len(set(long_lines)), len(long_lines)),
        "compression": _share(len(zlib.compress(text.encode(), 1)), size),
        "unclosed brackets": sum(map(code.count, "({[")) - sum(map(code.count, ")}]")),
        "starts with a comment": code.startswith((COMMENT, BLOCK)),
        "ends with a comment": code.endswith((COMMENT, BLOCK)),
        "ends with a closing mark": text.endswith(tuple(")};]")),
        "ASCII": text.isascii(),
    }
    values = np.array([*rates, *others.values(), *_coherence(parsed)], np.float32)
    return np.concatenate([habit_measures(parsed), values])


def _narration(parsed: ParsedCode) -> tuple[int, int]:
    """Counts one-line comments that announce the next step, and sentences beside code."""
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


def _indents(parsed: ParsedCode) -> list[int]:
    """The indent of each line of code."""
    lines = parsed.skeleton.expandtabs(4).split("\n")
    found = [len(line) - len(line.lstrip()) for line in lines if line.strip(f" {COMMENT}{BLOCK}")]
    return found or [0]


def _indent_steps(widths: Sequence[int]) -> Counter[int]:
    """How often the indent grows by each amount."""
    return Counter(after - before for before, after in pairwise(widths) if after > before)


def _mean_spread_and_max(values: Sequence[int]) -> tuple[float, float, float]:
    return float(np.mean(values)), float(np.std(values)), max(values)


def _count(pattern: str, text: str) -> int:
    return len(re.findall(pattern, text, re.MULTILINE))


def _starting(pattern: str, texts: Iterable[str]) -> int:
    return sum(map(bool, map(re.compile(pattern).match, texts)))


def _coherence(parsed: ParsedCode) -> list[float]:
    """Whether the code hangs together.

    A weak generator defines what it never uses, repeats itself and drifts into prose. A chat model
    ends with a demonstration.
    """
    code, text = parsed.skeleton, parsed.text
    lines = [line.strip()[:200] for line in code.split("\n") if line.strip()] or [""]
    uses = Counter(_NAME.findall(code))
    defined = [found[1] for found in map(_DEFINED.match, lines) if found]
    imported = [found[1] for found in map(_IMPORTED.match, lines) if found]

    def used_once(names: Collection[str]) -> float:
        return _share(sum(uses[name] == 1 for name in names), len(names))

    measures = {
        "names used once": used_once(uses),
        "unused variables": used_once(set(_ASSIGNED.findall(code))),
        "unused functions": used_once(defined),
        "unused imports": used_once(imported),
        "prose among the code": sum(bool(_PROSE.search(line)) for line in lines) / len(lines),
        "needless brackets": len(_BRACKETED.findall(code)) / len(lines),
        "returns": code.count("return") / len(lines),
        "elses": code.count("else") / len(lines),
        "definitions": len(defined),
        "repeated definitions": len(defined) - len(set(defined)),
        "imports": len(imported) + code.count("#include"),
        "copies of the commonest line": max(Counter(lines).values()),
        "uses of names": uses.total(),
        "length of the first line": len(text.partition("\n")[0]),
        "length of the last line": len(text.rpartition("\n")[2]),
        "length of the last comment": len(parsed.comments[-1]) if parsed.comments else 0,
        "place of the last comment": code.rfind(COMMENT) / len(code)
        if parsed.comments
        else UNDEFINED,
        "output at the end": sum(line.startswith(_OUTPUT) for line in lines[-6:]),
        "top-level lines at the end": len(re.findall(r"\n\S", code.rpartition("\n    ")[2])),
    }
    return list(measures.values())


def _tab_share(parsed: ParsedCode) -> float:
    """Of the indented lines, those that start with a tab."""
    return _share(_count(r"^\t", parsed.skeleton), _count(r"^[ \t]+\S", parsed.skeleton))


def _share(part: float, whole: float) -> float:
    return part / whole if whole else UNDEFINED


def fit_scales(measures: Features) -> Arrays:
    """A measure that never varies gets an infinite spread, so that it always scales to 0."""
    roots = _signed_roots(measures)
    varies = np.ptp(roots, 0) > 0
    return {"mean": roots.mean(0), "spread": np.where(varies, roots.std(0), np.inf)}


def standardise(scales: Arrays, measures: Features) -> Floats:
    """Standard scores, clipped so that no one measure can decide a row."""
    return ((_signed_roots(measures) - scales["mean"]) / scales["spread"]).clip(-3, 3)


def _signed_roots(measures: Features) -> Floats:
    """Most measures are rates with a long tail, which the root shortens."""
    values = np.array(measures, np.float64)
    return np.sign(values) * np.sqrt(np.abs(values))
