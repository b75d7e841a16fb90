"""No accident of the demo corpus's making may give the class away."""

import ast
from collections import Counter

import pytest
from sklearn.metrics import roc_auc_score

from codeprint.corpus.readers import demo

pytestmark = pytest.mark.filterwarnings("ignore:invalid escape")


@pytest.fixture(scope="module")
def rows():
    return demo.demo_rows()


def test_it_is_small_imbalanced_and_has_long_rows(rows):
    sizes = Counter(row["label"] for row in rows)
    assert demo.MACHINE_ROWS.stat().st_size < 1_000_000
    assert len(sizes) == 3
    assert max(sizes.values()) > 5 * min(sizes.values())
    assert {row["label"] for row in rows if len(row["code"]) > 1100} == set(sizes)
    assert len({row["code"] for row in rows}) == len(rows)


def test_every_row_is_one_whole_function_trimmed_alike(rows):
    for row in rows:
        assert [type(node) for node in ast.parse(row["code"]).body] == [ast.FunctionDef]
        assert row["code"].startswith("def ")
        assert row["code"] == row["code"].strip()


@pytest.mark.parametrize(
    "clue",
    [
        len,
        lambda code: len(code.partition("\n")[0]),
        lambda code: code.startswith("def _"),
        lambda code: "(self" in code.partition("\n")[0],
    ],
)
def test_length_and_the_prompted_line_do_not_tell_the_class(rows, clue):
    human = [row["label"] == "human" for row in rows]
    assert roc_auc_score(human, [clue(row["code"]) for row in rows]) == pytest.approx(0.5, abs=0.06)


def test_no_human_function_was_a_prompt():
    prompts, humans = ({f.name for f in demo.library_functions(prompts=p)} for p in (True, False))
    assert min(len(prompts), len(humans)) > 1500
    assert not prompts & humans
