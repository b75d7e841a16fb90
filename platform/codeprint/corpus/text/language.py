"""The language of a row, guessed from its code: the official test files don't give it."""

import re

# C counts as C++, whose lexer reads both. A tie goes to the earlier language, so code without any
# clue is Python: a one-liner rarely is anything else. Spans are bounded to keep the search linear.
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


def guess_language(code: str) -> str:
    """The language with the most kinds of clue near the top of the code."""
    head = re.sub(r"[ \t\r]+", " ", code[:10_000]).replace(" \n", "\n")
    return max(_PATTERNS, key=lambda name: sum(bool(p.search(head)) for p in _PATTERNS[name]))
