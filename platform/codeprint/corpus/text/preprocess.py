"""The paper's preprocessing: comments and docstrings removed, then indentation normalised.

Layout is read from a skeleton of the code, in which each piece of a literal is a `"` and each
comment a `'`, so that nothing inside either can pass for a bracket or a line end.
"""

import re
from collections.abc import Iterator

from codeprint.corpus.text.comments import Role, scan_exactly
from codeprint.corpus.text.language import guess_language
from codeprint.corpus.text.normalisation import NORMALISATION_VERSION

# Without a limit, a run of unclosed brackets would make the output quadratic in size.
_DEEPEST_BRACKET = 20


def strip_comments(code: str, version: int = NORMALISATION_VERSION) -> str:
    """The code without comments or docstrings, at 4 spaces a level and with LF line ends."""
    code = re.sub(r"\r\n?", "\n", code.removeprefix("\ufeff"))
    language = guess_language(code, version)
    skeleton, literals = _skeleton(code.removesuffix("\n") + "\n", language)
    lines: list[str | None] = []
    previous = ""
    # A `pass` replaces a block's docstring, and is removed if the block has other statements.
    pass_index: int | None = None
    pass_level = 0
    for level, shape, is_statement in _nest(skeleton):
        text = re.sub('"', lambda _: next(literals), shape)
        if language == "Python" and is_statement and _is_bare_string(shape, text):
            if previous.endswith(":") and pass_index is None:
                pass_index = len(lines)
                pass_level = level
                lines.append("    " * level + "pass")
            continue
        if shape:
            if pass_index is not None and level >= pass_level:
                lines[pass_index] = None
            pass_index = None
            previous = shape
        lines.append("    " * level + text)
    result = "".join(line.removesuffix("\n") + "\n" for line in lines if line is not None)
    return result if code.endswith("\n") else result.removesuffix("\n")


def _is_bare_string(shape: str, text: str) -> bool:
    """A string alone on a line serves as a comment, unless it is an f-string, which runs code."""
    return not shape.strip('" ') and bool(re.fullmatch(r"(?is)[ru]?(['\"]).*\1", text))


def _skeleton(code: str, language: str) -> tuple[str, Iterator[str]]:
    """The skeleton, and the literals that its double quotes stand for, in order."""
    parts, literals = [], []
    for role, value in scan_exactly(code, language):
        if role in (Role.LINE_COMMENT, Role.BLOCK_COMMENT):
            if language in ("Go", "JavaScript") and "\n" in value:
                parts.append("'\n'")  # There, a line end inside a comment can end a statement.
            elif value.endswith("\n"):
                parts.append("'\n")
            else:
                parts.append("'")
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
    # For the top and each open bracket: the level of the line that opened it, and the open indents.
    scopes: list[tuple[int, list[int]]] = [(-1, [])]
    previous = ""
    statement_level = 0  # The level of the line on which the current statement began.
    for line in skeleton.split("\n"):
        shape = " ".join(filter(None, map(str.strip, line.split("'"))))
        is_continuation = previous.endswith("\\")
        if not shape:
            if is_continuation or "'" not in line:
                yield 0, "", False
            previous = previous.removesuffix("\\")
            continue
        width = len(line[: -len(line.lstrip())].rpartition("\f")[2].expandtabs())
        opening_level, widths = scopes[-1]
        if shape[0] in ")]}" and len(scopes) > 1:
            level = opening_level
        elif is_continuation:
            level = statement_level + 1
        elif shape[0] == "#":  # A directive's indent says nothing about the code around it.
            level = opening_level + max(len(widths), 1) if width else 0
            statement_level = level
        else:
            while widths and widths[-1] > width:
                widths.pop()
            # After these, a wider indent is not nesting. It is sloppy layout, or the first line
            # lost its indent when a method was cut from its file.
            is_sibling = previous.endswith((";", "}", ",")) or previous[:1] == "@" or shape == "{"
            if not widths or (width > widths[-1] and (previous[-1:] == ":" or not is_sibling)):
                widths.append(width)
            level = opening_level + len(widths)
            statement_level = level
        yield level, shape, len(scopes) == 1 and not is_continuation
        previous = shape
        for bracket in re.findall(r"[][(){}]", shape):
            if bracket in "([{":
                scopes.append((min(statement_level, _DEEPEST_BRACKET), []))
            elif len(scopes) > 1:
                statement_level = scopes.pop()[0]
