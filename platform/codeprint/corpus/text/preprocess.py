"""The paper's preprocessing: comments and docstrings removed, then indentation normalised.

Layout is read from a skeleton of the code, in which each piece of a literal is a `"` and each
comment a `'`, so that nothing inside either can pass for a bracket or a line end.
"""

import re
from collections.abc import Iterator

from codeprint.corpus.text.comments import Role, scan_exactly
from codeprint.corpus.text.language import guess_language

_DEEPEST_BRACKET = 20  # or a run of unclosed brackets would make the output quadratic in size


def strip_comments(code: str) -> str:
    """The code without comments or docstrings, at 4 spaces a level and with LF line ends."""
    code = re.sub(r"\r\n?", "\n", code.removeprefix("\ufeff"))
    language = guess_language(code)
    skeleton, literals = _skeleton(code.removesuffix("\n") + "\n", language)
    lines: list[str | None] = []
    previous = ""
    filler = None  # index and level of a `pass` that stands in for a docstring
    for level, shape, is_statement in _nest(skeleton):
        text = re.sub('"', lambda _: next(literals), shape)
        if language == "Python" and is_statement and _is_bare_string(shape, text):
            if previous.endswith(":") and not filler:
                filler = len(lines), level
                lines.append("    " * level + "pass")
            continue
        if shape:
            if filler and level >= filler[1]:
                lines[filler[0]] = None
            previous, filler = shape, None
        lines.append("    " * level + text)
    result = "".join(line.removesuffix("\n") + "\n" for line in lines if line is not None)
    return result if code.endswith("\n") else result.removesuffix("\n")


def _is_bare_string(shape: str, text: str) -> bool:
    # Wherever it stands it serves as a comment, unless it is an f-string, which can run code.
    return not shape.strip('" ') and bool(re.fullmatch(r"(?is)[ru]?(['\"]).*\1", text))


def _skeleton(code: str, language: str) -> tuple[str, Iterator[str]]:
    parts, literals = [], []
    for role, value in scan_exactly(code, language):
        if role in (Role.LINE_COMMENT, Role.BLOCK_COMMENT):
            # In these two a line end inside a comment can end a statement.
            splits = language in ("Go", "JavaScript") and "\n" in value
            parts.append("'\n'" if splits else "'\n" if value.endswith("\n") else "'")
        elif role is Role.STRING or '"' in value or "'" in value:
            parts.append('"')
            literals.append(value)
        else:
            parts.append(value)
    return "".join(parts).removesuffix("\n"), iter(literals)


def _nest(skeleton: str) -> Iterator[tuple[int, str, bool]]:
    """Each kept line's level, its bare skeleton, and whether it starts outside any bracket.

    A bracket adds one level. Within it, or at the top, each wider indent adds another, which
    covers Python's blocks, `case` bodies and an `if` without braces.
    """
    frames: list[tuple[int, list[int]]] = [(-1, [])]  # the opener's level, the open indents
    previous, home = "", 0
    for line in skeleton.split("\n"):
        shape = " ".join(filter(None, map(str.strip, line.split("'"))))
        joined = previous.endswith("\\")
        if not shape:
            if joined or "'" not in line:
                yield 0, "", False
            previous = previous.removesuffix("\\")
            continue
        width = len(line[: -len(line.lstrip())].rpartition("\f")[2].expandtabs())
        opener, widths = frames[-1]
        if shape[0] in ")]}" and len(frames) > 1:
            level = opener
        elif joined:
            level = home + 1
        elif shape[0] == "#":  # a directive's indent says nothing about the code around it
            level = home = opener + max(len(widths), 1) if width else 0
        else:
            while widths and widths[-1] > width:
                widths.pop()
            # Sloppy indents are no nesting, nor is a method cut from its file at its first token.
            is_sibling = previous.endswith((";", "}", ",")) or previous[:1] == "@" or shape == "{"
            if not widths or (width > widths[-1] and (previous[-1:] == ":" or not is_sibling)):
                widths.append(width)
            level = home = opener + len(widths)
        yield level, shape, len(frames) == 1 and not joined
        previous = shape
        for bracket in re.findall(r"[][(){}]", shape):
            if bracket in "([{":
                frames.append((min(home, _DEEPEST_BRACKET), []))
            elif len(frames) > 1:
                home = frames.pop()[0]
