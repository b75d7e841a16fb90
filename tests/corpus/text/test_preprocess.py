import ast

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from codeprint.corpus.text.language import guess_language
from codeprint.corpus.text.preprocess import strip_comments

EXAMPLES = {
    "Python": (
        '#!/bin/python\n"""Module."""\ndef f(a):  # why\n\t"""Doc."""\n\t# alone\n\n'
        '\tif a:  \n\t\treturn a // 2, "# no"\n\tg(\n\t  """kept  \n  # too""",\n\t)\n',
        'def f(a):\n\n    if a:\n        return a // 2, "# no"\n'
        '    g(\n        """kept  \n  # too""",\n    )\n',
    ),
    "C": (
        '#include <stdio.h> // io\n#define URL "http://x" /* u */\nint/**/main() {\n'
        "  /* a\n   * b */\n  if (x) {\n#ifdef A\n    f('\"'); // q\n#endif\n    g();\n  }\n}\n",
        '#include <stdio.h>\n#define URL "http://x"\nint main() {\n'
        "    if (x) {\n#ifdef A\n        f('\"');\n#endif\n        g();\n    }\n}\n",
    ),
    "C++": (
        'int main() {\n\tstd::cout << R"(a // b \n\t" /* c */)"; // d\n\tif (a)\n\t\tb();\n}\n',
        'int main() {\n    std::cout << R"(a // b \n\t" /* c */)";\n    if (a)\n        b();\n}\n',
    ),
    "Java": (
        '/** Doc. */\npublic String f() {\n\t\t/* a */ return """\n\t\t// kept\n\t\t""";\n\t}',
        'public String f() {\n    return """\n\t\t// kept\n\t\t""";\n}',
    ),
    "C#": (
        "#region A\n/// <summary>\nvoid F()\n{\n"
        '  G(@"c:\\", "//"); // a\n  x =\n  [1, // b\n   2];\n}\n#endregion\n',
        '#region A\nvoid F()\n{\n    G(@"c:\\", "//");\n    x =\n    [1,\n        2];\n}\n'
        "#endregion\n",
    ),
    "Go": (
        "// Doc.\nfunc f() {\n\ta := `// x \n\t/* y */` /* b\n\t*/ g(a)\n}\n",
        "func f() {\n    a := `// x \n\t/* y */`\n    g(a)\n}\n",
    ),
    "JavaScript": (
        "function f() {\n  const r = /[/*]\\/\\//g; // a\n  return `//${g({})}\n  x`; /* b */\n}\n",
        "function f() {\n    const r = /[/*]\\/\\//g;\n    return `//${g({})}\n  x`;\n}\n",
    ),
    "PHP": (
        "/** Doc. */\n#[Pure]\nfunction f($a) {\n  # a\n  return $a . '#' . <<<T\n // b\nT;\n}\n",
        "#[Pure]\nfunction f($a) {\n    return $a . '#' . <<<T\n // b\nT;\n}\n",
    ),
}


@pytest.mark.parametrize("name", EXAMPLES)
@pytest.mark.parametrize("line_end", ["\n", "\r\n"])
def test_each_language(name, line_end):
    code, expected = EXAMPLES[name]
    assert guess_language(code) == ("C++" if name == "C" else name)
    assert strip_comments(code.replace("\n", line_end)) == expected


@pytest.mark.parametrize(
    ("code", "expected"),
    [
        ("", ""),
        ("# only", ""),
        (
            'f({\n    "a": {\n        1: b // 2,  # c\n    },\n})',
            'f({\n    "a": {\n        1: b // 2,\n    },\n})',
        ),
        ("It's prose, isn't it?", "It's prose, isn't it?"),
        ('class A:\n  """a"""\n  "b"\nx = 1\n', "class A:\n    pass\nx = 1\n"),
        ('x = \\\n"""kept"""\nf"{x}"\n', 'x = \\\n    """kept"""\nf"{x}"\n'),
        ('x = """never closed\n  # kept\n', 'x = """never closed\n  # kept\n'),
        (
            "@Override\n  void f()\n  {\n\ta;\n\t b;\n  }",
            "@Override\nvoid f()\n{\n    a;\n    b;\n}",
        ),
        ("String a; /* never closed\nb;", "String a;"),
        ("<a>http://x</a>\n<?php f(); // a\n", "<a>http://x</a>\n<?php f();\n"),
    ],
)
def test_edge_cases(code, expected):
    assert strip_comments(code) == expected


def test_a_long_row_is_treated_like_its_parts():
    literal = "x = '''\n" + "  # kept \n" * 100 + "'''"
    assert strip_comments(f"{literal}  # gone\n" * 80) == f"{literal}\n" * 80


def test_unclosed_brackets_cannot_blow_up_the_output():
    assert len(strip_comments("(\n" * 2000)) < 100 * 2000


STATEMENTS = st.sampled_from(
    ["x = a // b", "x = '#'", "f(\n'''a\n  # b '''\n)", "x = 1 + \\\n2", "x = f'''{\na:#x}\n'''"]
)
BLOCKS = st.recursive(STATEMENTS, lambda inner: st.lists(inner, min_size=1, max_size=3))


def render(block, indent, note="", doc="", depth=0):
    margin = indent * depth
    if isinstance(block, str):
        return f"{margin}{block}{note}\n"
    body = "".join(render(inner, indent, note, doc, depth + 1) for inner in block)
    return f"{margin}def f():{note}\n{margin}{indent}{doc}\n{body}"


@settings(derandomize=True, deadline=None, database=None)
@given(st.lists(BLOCKS, min_size=1, max_size=3), st.sampled_from(["\t", " ", "  ", " " * 8]))
def test_python_keeps_its_meaning_whatever_its_layout(block, indent):
    plain = render(block, "    ", doc="# nothing")
    stripped = strip_comments(render(block, indent, note=" # it's (", doc='"""a\n # b"""'))
    assert ast.dump(ast.parse(stripped)) == ast.dump(ast.parse(plain))
    assert stripped == strip_comments(plain)


SCRAPS = st.sampled_from([*"\"'`\\#/*(){}[]$@:; \t\r\n\f\0é", '"""', "/*", "<<<", "<?", "?>", "a"])


@settings(derandomize=True, deadline=None, database=None, max_examples=300)
@given(st.sampled_from(list(EXAMPLES.values())), st.lists(SCRAPS, max_size=30))
def test_broken_code_only_ever_loses_characters(example, scraps):
    code = example[0] + "".join(scraps)
    remaining = iter(code)
    kept = "".join(strip_comments(code).replace("pass", "").split())
    assert all(character in remaining for character in kept)
