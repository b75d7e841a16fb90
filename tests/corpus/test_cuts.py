import hashlib

import numpy as np
import pytest

import kit
from codeprint.config import Data
from codeprint.corpus.cuts import assign_splits
from codeprint.corpus.sources import open_corpus


def rows_of_classes(sizes):
    labels = np.repeat(np.arange(len(sizes)), sizes).tolist()
    return [
        {"code": hashlib.sha256(b"%d" % i).hexdigest(), "label": label, "part": i % 3}
        for i, label in enumerate(labels)
    ]


@pytest.mark.parametrize("sizes", [(6, 6), (7, 7, 7), (6, 7, 2), (2, 2)])
def test_small_classes_each_give_a_validation_row(tmp_path, sizes):
    corpus = open_corpus(kit.write(tmp_path / "a.csv", rows_of_classes(sizes)))
    assert sorted(corpus.classes(corpus.validation)) == list(range(len(sizes)))
    assert set(corpus.classes(corpus.train)) == set(range(len(sizes)))
    assert len(corpus.train) + len(corpus.validation) + len(corpus.test or []) == sum(sizes)


def test_small_classes_are_split_beside_a_test_split(tmp_path):
    kit.write(tmp_path / "train.csv", rows_of_classes((4, 5)))
    kit.write(tmp_path / "test.csv", rows_of_classes((1, 1)))
    assert open_corpus(tmp_path).validation.labels.sort().to_pylist() == ["0", "1"]


def test_splits_that_stored_runs_depend_on_stay_the_same(tmp_path):
    """The expected values are the first release's."""
    classes = np.repeat([0, 1, 2], [6, 7, 20])
    assigned = assign_splits(classes, np.arange(33), 0.1, 0.1, 0)
    assert "".join(map(str, assigned)) == "002000000020000000000002012000100"
    file = kit.write(tmp_path / "a.csv", rows_of_classes((6, 7, 1)))
    assert (
        open_corpus(file, Data(group_column="part", held_out=("0",))).fingerprint
        == "c5a2054cf673ca1b"
    )
