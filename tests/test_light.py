import time

import numpy as np
import pytest
from hypothesis import example, given, settings
from hypothesis import strategies as st

import kit
from codeprint.corpus.text import normalised
from codeprint.inference.familiarity import rarity, word_shares
from codeprint.model.light.kinds import KINDS
from codeprint.model.light.source import BLOCK, COMMENT, Source
from codeprint.model.store import read_arrays, write_arrays
from codeprint.storage import Location
from codeprint.training.light import SHARD_CHARACTERS, SHARD_ROWS, LightLearner, shard_size

PIECES = [*"\n\n\t #;{}:\"'\\x1é", "//", "/*", "*/", '"""', "# Add it", COMMENT, "\r", "\ud83d"]
CODE = st.lists(st.sampled_from(PIECES), max_size=40).map("".join)


@given(CODE, st.sampled_from(["", "\ufeff"]), st.sampled_from(["\n", "\r\n"]), st.integers(0, 2))
def test_saving_a_file_leaves_its_normal_form(code, mark, newline, blanks):
    code = code.replace("\r", "")
    saved = mark + ("\n" * blanks + code + "\n" * blanks).replace("\n", newline)
    assert normalised(saved) == normalised(code) == normalised(normalised(code))


def test_the_first_lines_indent_is_kept():
    assert normalised(" \n\n    x = 1\n\n    y\n") == "    x = 1\n\n    y"


def test_comments_are_told_from_strings_division_and_directives():
    python = Source.of('if a // 2:  # Halve\n    """Doc"""\n    b = "# no"')
    assert python.code == f'if a // 2:  {COMMENT}\n    {BLOCK}\n    b = ""'
    c = Source.of('#include <a>\n/* b */\nint c; // It\'s d\nputs("http://e");')
    assert (c.comments, c.blocks) == (["// It's d"], ["/* b */"])
    assert c.code.startswith("#include <a>")


@settings(deadline=None)
@given(CODE)
@example("")
def test_any_text_has_finite_measures_of_one_length(code):
    for name in ("style", "habits"):
        values = KINDS[name].read(Source.of(code))
        assert np.isfinite(values).all()
        assert len(values) == len(KINDS[name].read(Source.of("x")))


@pytest.mark.parametrize(
    "unit", ['"\\', "/* ", " ", "\n", " \n", "\t", "A", "aA", "#;", "} ", "x "]
)
def test_no_text_is_slow(unit):
    started = time.process_time()
    for start in ("x", "x;\n// ", "# "):
        source = Source.of(start + unit * 1_000_000 + "x")
        for kind in KINDS.values():
            kind.read(source)
        word_shares([source])
    assert time.process_time() - started < 2


def written(rows):
    """Class 1 also narrates and spaces out its code, so that every kind has something to learn."""
    lines = [
        row["code"].replace(" x", "\n\n# Take the next\nx" if row["label"] else "\nx")
        for row in rows
    ]
    return [Source.of(text) for text in lines], np.array([row["label"] for row in rows])


@pytest.mark.parametrize("name", KINDS)
def test_shards_learn_what_the_whole_does_and_survive_saving(name, tmp_path):
    kind, shape = KINDS[name], {"shares": (1, 1), "words": 50, "strength": 0.1}
    (train, classes), (test, truth) = (written(kit.rows(n, n, **shape)) for n in (400, 200))
    raw, unseen, margins = list(map(kind.read, train)), list(map(kind.read, test)), []
    for size in (400, 100):
        learner = LightLearner(kind, np.bincount(classes))
        for start in range(0, 400, size):
            learner.learn(raw[start : start + size], classes[start : start + size])
        write_arrays(file := Location.of(tmp_path / "weights"), learner.arrays)
        logits = kind.logits(read_arrays(file), unseen)
        np.testing.assert_allclose(logits, kind.logits(learner.arrays, unseen), atol=1e-4)
        assert (logits.argmax(1) == truth).mean() > 0.9
        margins.append(logits[:, 1])
    assert np.corrcoef(margins)[0, 1] > 0.95


def test_shards_are_bounded_in_rows_and_in_characters():
    assert shard_size(np.full(100, 5_000_000)) == 100
    assert SHARD_ROWS / 2 < shard_size(np.full(500_000, 10)) <= SHARD_ROWS
    assert shard_size(np.full(500_000, 8000)) * 8000 == pytest.approx(SHARD_CHARACTERS, rel=0.01)


def test_new_names_are_rare_but_new_comments_and_strings_are_not():
    shares = word_shares(Source.of(f"total = count + {i}") for i in range(10))
    texts = ["total = count", "total = count + 'zebra'  # Okapi", "totalCount = yak", "yak = gnu"]
    plain, prose, joined, new = rarity(shares, map(Source.of, texts))
    assert plain == prose < joined < new
