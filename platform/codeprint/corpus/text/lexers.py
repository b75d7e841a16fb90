"""Pygments' lexers, amended where the stock rules misread comments or take quadratic time."""

from typing import Any

from pygments import lexers
from pygments.lexer import default, include, inherit
from pygments.token import Comment, Name, String, Text


def _amended(lexer: type, states: dict[str, Any], **options: bool) -> Any:
    return type(lexer.__name__, (lexer,), {"tokens": states})(**options)


# Without these, each stray `\"` or unclosed `/*` starts a new search to the end of the code.
_UNCLOSED = [(r"\\['\"]", Text), (r"/\*(?![\s\S]*?\*/)[\s\S]*", Comment.Multiline)]
_CSHARP = lexers.CSharpLexer.tokens["basic"]
_FSTRING = [(r"\s+", String), inherit]
_PLAIN = [(r"include *<[^>\n]*>", Text), default("#pop")]
LEXERS = {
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
