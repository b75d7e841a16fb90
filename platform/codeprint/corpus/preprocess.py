"""The paper's preprocessing: comments and docstrings removed, then indentation normalised.

Layout is read from a skeleton of the code, in which each piece of a literal is a `"` and each
comment a `'`, so that nothing inside either can pass for a bracket or a line end.
"""

import re
from collections.abc import Iterator
from typing import Any

from pygments import lexers
from pygments.lexer import default, include, inherit
from pygments.token import Comment, Name, Other, String, Text

from codeprint.corpus.language import guess_language

_STRIDE = 16_000
_DEEPEST_BRACKET = 20  # or a run of unclosed brackets would make the output quadratic in size


def _amended(lexer: type, states: dict[str, Any], **options: bool) -> Any:
    return type(lexer.__name__, (lexer,), {"tokens": states})(**options)


# Without these, each stray `\"` or unclosed `/*` starts a new search to the end of the code.
_UNCLOSED = [(r"\\['\"]", Text), (r"/\*(?![\s\S]*?\*/)[\s\S]*", Comment.Multiline)]
_CSHARP = lexers.CSharpLexer.tokens["basic"]
_FSTRING = [(r"\s+", String), inherit]
_PLAIN = [(r"include *<[^>\n]*>", Text), default("#pop")]
_LEXERS = {
    # The stock root takes any triple-quoted string that starts a line for a docstring.
    "Python": _amended(
        lexers.PythonLexer,
        {
            "root": [(r"#.*", Comment.Single), (r"\\?\n", Text), include("expr")],
            "expr-inside-fstring": _FSTRING,
            "expr-inside-fstring-inner": _FSTRING,
        },
    ),
    # The stock rules for signatures backtrack, and those for macros see `//` inside strings.
    "C++": _amended(
        lexers.CppLexer, {"root": [include("statement")], "macro": _PLAIN, "if0": _PLAIN}
    ),
    "Java": _amended(lexers.JavaLexer, {"root": [*_UNCLOSED, (r"\w+", Name), inherit]}),
    # The stock lexer ends `${...}` at the first closing brace, matched or not.
    "JavaScript": _amended(
        lexers.JavascriptLexer,
        {
            "commentsandwhitespace": [*_UNCLOSED, inherit],
            "interp-inside": [(r"\{", String, "#push"), inherit],
        },
    ),
    # The stock lexer reads a line's leading `[...]` as one token, comments and all.
    "C#": _amended(
        lexers.CSharpLexer,
        {"basic": _CSHARP | {"root": [*_UNCLOSED, (r"[ \t]*\[|[ \t]+", Text), *_CSHARP["root"]]}},
    ),
    "Go": _amended(lexers.GoLexer, {"root": [*_UNCLOSED, inherit]}),
    "PHP": _amended(lexers.PhpLexer, {"php": [*_UNCLOSED, inherit]}, startinline=True),
    "PHP page": _amended(lexers.PhpLexer, {"php": [*_UNCLOSED, inherit]}),
}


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


def _tokens(code: str, language: str) -> Iterator[tuple[Any, str]]:
    """Some rules take quadratic time on broken code, so a lexer sees only two strides at once."""
    start = 0
    while start < len(code):
        piece, stop = code[start : start + 2 * _STRIDE], start + _STRIDE
        is_page = language == "PHP" and piece.lstrip().startswith("<") and "<?" in piece
        lexer = _LEXERS["PHP page" if is_page else language]
        for _, kind, value in lexer.get_tokens_unprocessed(piece):
            yield kind, value
            start += len(value)
            if start >= stop and kind in Text and "\n" in value:
                break


def _skeleton(code: str, language: str) -> tuple[str, Iterator[str]]:
    parts, literals = [], []
    for kind, value in _tokens(code, language):
        if kind in (Comment.Single, Comment.Multiline, Comment.Hashbang, String.Doc):
            # In these two a line end inside a comment can end a statement.
            splits = language in ("Go", "JavaScript") and "\n" in value
            parts.append("'\n'" if splits else "'\n" if value.endswith("\n") else "'")
        elif kind in String or kind in Other or '"' in value or "'" in value:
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
