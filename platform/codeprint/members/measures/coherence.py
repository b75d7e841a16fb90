"""Measures of whether code hangs together. A weak generator defines what it never uses, repeats
itself and drifts into prose, and a chat model ends with a demonstration."""

import re
from collections import Counter

from codeprint.corpus.text.parsing import COMMENT, ParsedCode

UNDEFINED = -1.0
_NAME = re.compile(r"(?<![.\w])[A-Za-z_]\w*")
_ASSIGNED = re.compile(r"\b(\w+) ?=(?!=)")
_DEFINED = re.compile(r"[\w<>\[\]]+ (\w+) ?\(.*[:{]$")
_IMPORTED = re.compile(r"(?:from \S+ )?import .*\b(\w+);?$")
_PROSE = re.compile(r"\b(?:[a-z]+ ){4}[a-z]")
_BRACKETED = re.compile(r"[=(] ?\(|(?:^|for )\(\w+, ", re.MULTILINE)
_OUTPUT = ("print", "System.out", "cout", "assert", "console.log", "fmt.Print", "Console.Write")


def coherence(parsed: ParsedCode) -> list[float]:
    code, text = parsed.skeleton, parsed.text
    lines = [line.strip()[:200] for line in code.split("\n") if line.strip()] or [""]
    uses = Counter(_NAME.findall(code))
    defined, imported = (
        [found[1] for found in map(pattern.match, lines) if found]
        for pattern in (_DEFINED, _IMPORTED)
    )
    groups = (list(uses), set(_ASSIGNED.findall(code)), defined, imported)
    often = (sum(map(bool, map(_PROSE.search, lines))), len(_BRACKETED.findall(code)))
    return [
        *(share(sum(uses[name] == 1 for name in names), len(names)) for names in groups),
        *(count / len(lines) for count in (*often, code.count("return"), code.count("else"))),
        len(defined),
        len(defined) - len(set(defined)),
        len(imported) + code.count("#include"),
        max(Counter(lines).values()),
        uses.total(),
        len(text.partition("\n")[0]),
        len(text.rpartition("\n")[2]),
        sum(map(len, parsed.comments[-1:])),
        code.rfind(COMMENT) / len(code) if parsed.comments else UNDEFINED,
        sum(line.startswith(_OUTPUT) for line in lines[-6:]),
        len(re.findall(r"\n\S", code.rpartition("\n    ")[2])),
    ]


def share(part: float, whole: float) -> float:
    return part / whole if whole else UNDEFINED
