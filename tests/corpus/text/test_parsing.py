import pytest
from hypothesis import given
from hypothesis import strategies as st

import kit
from codeprint.corpus.text.normalisation import normalised
from codeprint.corpus.text.parsing import BLOCK, COMMENT, ParsedCode


@given(
    kit.ODD_CODE,
    st.sampled_from(["", "\ufeff"]),
    st.sampled_from(["\n", "\r\n"]),
    st.integers(0, 2),
)
def test_saving_a_file_leaves_its_normal_form(code, mark, newline, blanks):
    code = code.replace("\r", "")
    saved = mark + ("\n" * blanks + code + "\n" * blanks).replace("\n", newline)
    assert normalised(saved) == normalised(code) == normalised(normalised(code))


def test_the_first_lines_indent_is_kept():
    assert normalised(" \n\n    x = 1\n\n    y\n") == "    x = 1\n\n    y"


def test_comments_are_told_from_strings_division_and_directives():
    python = ParsedCode.of('if a // 2:  # Halve\n    """Doc"""\n    b = "# no"')
    assert python.skeleton == f'if a // 2:  {COMMENT}\n    {BLOCK}\n    b = ""'
    c = ParsedCode.of('#include <a>\n/* b */\nint c; // It\'s d\nputs("http://e");')
    assert (c.comments, c.blocks) == (["// It's d"], ["/* b */"])
    assert c.skeleton.startswith("#include <a>")


@pytest.mark.parametrize(
    ("code", "braces"),
    [
        ('a = {\n  "b": {\n    "c": 1,\n  },\n}\nd = e // 2', False),
        ("def f(a):\n  b = [\n    {\n    },\n    {\n    },\n  ]\n  return {\n  1: a // 2}", False),
        ('import os\nCSS = """\na {\n  b: c;\n  d: e;\n}\n"""\nd = e // 2', False),
        ("const a = {\n  b: {\n  },\n}\nf(a) // 2", True),
        ("switch a {\ncase 1:\n\tb() // 2\ncase 2:\ndefault:\n}", True),
        ("class A\n{\npublic:\n  int a; // 2\nprotected:\nprivate:\n};", True),
    ],
)
def test_dictionaries_and_labels_do_not_decide_the_syntax(code, braces):
    parsed = ParsedCode.of(code)
    assert (parsed.braces, parsed.comments) == (braces, ["// 2"] if braces else [])
