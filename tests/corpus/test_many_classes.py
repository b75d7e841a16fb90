"""Memory grows with the rows, and not with classes × rows or classes × groups."""

import hashlib
import tracemalloc

import numpy as np
import pytest

import kit
from codeprint.config import Data
from codeprint.corpus.audit.checks import audit_rows
from codeprint.corpus.raw import open_raw
from codeprint.corpus.sampling import balanced_sample
from codeprint.corpus.sources import open_corpus

CLASSES = 1000


def peak_megabytes(call):
    """Of numpy's and Python's allocations."""
    tracemalloc.start()
    try:
        result = call()
        return tracemalloc.get_traced_memory()[1] / 1e6, result
    finally:
        tracemalloc.stop()


@pytest.fixture(scope="module")
def file(tmp_path_factory):
    rows = [
        {
            "id": i,
            "code": hashlib.sha256(b"%d" % i).hexdigest(),
            "label": f"author{i % CLASSES}x",
            "generator": f"author{i % CLASSES}x/v1",
            "problem": i // 2,
        }
        for i in range(10 * CLASSES)
    ]
    file = kit.write(tmp_path_factory.mktemp("many") / "a.parquet", rows)
    open_corpus(file)  # So that imports and the search for duplicates are not measured.
    return file


def test_a_thousand_classes_of_ten_rows_pass_the_audit(file):
    peak, found = peak_megabytes(lambda: audit_rows(open_raw(file)))
    assert (found.errors, found.warnings) == ([], [])
    assert set(found.splits["all"]["classes"].values()) == {10}
    assert peak < 10


def test_groups_are_held_out_among_a_thousand_classes(file):
    peak, corpus = peak_megabytes(lambda: open_corpus(file, Data(group_column="problem")))
    assert len(set(corpus.classes(corpus.validation))) == CLASSES
    assert peak < 10


def test_a_balanced_sample_of_one_huge_class_and_many_small_ones():
    labels = np.concatenate([np.zeros(20_000, int), np.repeat(np.arange(1, CLASSES), 5)])
    peak, (rows, _) = peak_megabytes(lambda: balanced_sample(labels, 6000))
    assert len(rows) == 6000
    assert peak < 10
