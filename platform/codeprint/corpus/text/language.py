"""The language of a row, guessed from its code: the official test files don't give it."""

import re

from codeprint.corpus.text.normalisation import NORMALISATION_VERSION

# C counts as C++, whose lexer reads both. A tie goes to the earlier language.
# Spans are bounded to keep the search linear.
_CLUES = {
    "Python": (
        r"^ *(async )?def \w+ ?\(",
        r"^ *(if|elif|else|for|while|with|try|except|class|def)\b.{0,200}: *(#.*)?$",
        r"^ *(from [\w.]+ import |import [\w., ]+$)",
        r"\b(self\.|None\b|elif |in range\b|(raw_)?input\(\))",
        r"^ *(print\b|[\w, ]{1,40} = )[^;{\n]*$",
        r"^ *(# |r?\"\"\"\w)",
    ),
    "Java": (
        r"^ *(import (static )?[\w.]+\*?|package [\w.]+);",
        r"\bSystem\.(out|in|err)\b|@(Override|Test)\b",
        r"\b(boolean|final|throws|implements) \w|\b(String|Integer)[ >\[,]",
        r"^ *(public|private|protected) [\w<>\[\], .?]{1,80} [a-z]\w* ?\(",
        r"; *(//.*)?$",
    ),
    "C++": (
        r"^ *# ?(include ?[<\"]|define \w|ifn?def \w|pragma once)",
        r"\bstd::|\busing namespace\b|\b(cout ?<<|cin ?>>|vector ?<|template ?<)",
        r"\b(unsigned|sizeof|typedef|nullptr|NULL|u?int\d+_t|size_t)\b|^ *(public|private):",
        r"^(static |inline )*(int|void|bool|char|long|double|struct) |\b(char|void|int) ?\*",
        r"^[^$\n]{0,80}[\w)](->|::)\w",
        r"; *(//.*)?$",
    ),
    "C#": (
        r"^ *using (static )?[A-Z][\w.]*;|^ *#(end)?region\b",
        r"\bConsole\.[RW]|\bget;|\bforeach ?\([\w<>]+ \w+ in |/// ?<|[(=,] ?[@$]\"",
        r"^ *(public|private|protected|internal|static) [\w<>\[\], .?]{1,80} [A-Z]\w* ?\(",
        r"^ *namespace [A-Z][\w.]*;? *\{?$|\.(Length|Count|Add|ToString)\b",
        r"; *(//.*)?$",
    ),
    "JavaScript": (
        r"\b(const|let|var) (\w+ ?=|[{\[]|\w+ of )",
        r"\bfunction\b[ *]*\w* ?\((?!\$)",
        r"\b(console\.log|require\(|module\.exports|document\.|undefined\b)|^export | from ['\"]",
        r" [=!]== |\) ?=> ",
        r"[;{] *(//.*)?$",
    ),
    "Go": (
        r"^package \w+$|^import [(\"]",
        r"^ *func [\w(]",
        r"\w :?= range |\w := ",
        r"\bfmt\.[A-Z]|[=!]= nil\b|^type \w+ (struct|interface)",
        r"\{ *(//.*)?$",
    ),
    "PHP": (
        r"<\?php",
        r"<\?php|\$this ?->|\becho [$\"']",
        r"^ *\$\w+ ?(\.?=|\[|->)|\breturn \$\w",
        r"\bfunction &?\w* ?\([^)$]{0,80}\$|\bas \$\w",
        r"[(,] ?\$[a-z_]",
        r"; *((//|#).*)?$",
    ),
}
_PATTERNS = {name: [re.compile(clue, re.M) for clue in clues] for name, clues in _CLUES.items()}

_HEAD_CHARACTERS = 20_000
_TRIPLE_QUOTED = re.compile(r'"""[\s\S]*?(?:"""|\Z)|' + r"'''[\s\S]*?(?:'''|\Z)")
_PYTHON_LINE = re.compile(
    r"(async )?(if|elif|else|for|while|with|try|except|finally|class|def)\b.*:$"
    r"|(async )?def \w+ ?\(|from [\w.]+ import |import [\w., ]+$"
    r"|#(?! *(include|define|undef|if|else|elif|endif|pragma|import|region|endregion|\[|!\[))"
)
_C_LINE_START = re.compile(
    r"//|/\*|module\.exports|# *(include ?[<\"]|define |ifn?def |pragma )|<\?php"
    r"|(const|let|var|val|export|package|func|function|fn|fun|public|private) [\w({\[]"
)
# A statement's end, or a brace that opens a block and not a literal.
_C_LINE_END = re.compile(r";$|(?:[\w)>\]*])(?<!return)(?<!yield)(?<!\bin)(?<!\bor) ?\{$")


def guess_language(code: str, version: int = NORMALISATION_VERSION) -> str:
    """Within the family that `uses_braces` finds, the language with the most kinds of clue."""
    if version == 1:
        candidates = list(_PATTERNS)
    elif uses_braces(code):
        candidates = [name for name in _PATTERNS if name != "Python"]
    else:
        return "Python"
    head = re.sub(r"[ \t\r]+", " ", code[:10_000]).replace(" \n", "\n")
    return max(candidates, key=lambda name: sum(bool(p.search(head)) for p in _PATTERNS[name]))


def uses_braces(code: str) -> bool:
    """Whether the language is of C's family, and not of Python's: which has more telling lines.

    A brace that opens a dictionary tells nothing, and nor does what stands in a docstring. Code
    without any telling line is Python's: a one-liner rarely is anything else.
    """
    head = _TRIPLE_QUOTED.sub('""', code[:_HEAD_CHARACTERS])
    c_lines = python_lines = 0
    for line in head.split("\n"):
        line = line.strip()
        if _PYTHON_LINE.match(line):
            python_lines += 1
        elif _C_LINE_START.match(line) or _C_LINE_END.search(line[-80:]):
            c_lines += 1
    return c_lines > python_lines
