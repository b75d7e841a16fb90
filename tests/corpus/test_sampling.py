import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from codeprint.config import Sampling
from codeprint.corpus.sampling import SHARD_ROWS, SPAN_SHARDS, balanced_sample, epoch_order


def labels_with(counts):
    return np.random.default_rng(0).permutation(np.repeat(np.arange(len(counts)), counts))


class_sizes = st.lists(st.integers(1, 300), min_size=2, max_size=6)


@given(class_sizes, st.integers(0, 5))
def test_an_epoch_holds_every_row_once(counts, epoch):
    order = epoch_order(labels_with(counts), Sampling(), 0, epoch)
    assert sorted(order) == list(range(sum(counts)))


@given(class_sizes, st.floats(0.01, 1), st.none() | st.floats(0.1, 0.9))
def test_every_epoch_has_the_same_number_of_each_class(counts, share, majority_share):
    labels, sampling = labels_with(counts), Sampling(share, majority_share)
    first, second = (epoch_order(labels, sampling, 0, epoch) for epoch in (0, 1))
    assert len(set(first)) == len(first)
    assert list(np.bincount(labels[first])) == list(np.bincount(labels[second]))
    assert set(labels[first]) == set(range(len(counts)))


def test_a_share_is_stratified_and_stays_the_same_rows():
    labels = labels_with([900, 90, 2])
    first, second = (epoch_order(labels, Sampling(share=0.1), 0, epoch) for epoch in (0, 1))
    assert list(np.bincount(labels[first])) == [90, 9, 1]
    assert set(first) == set(second)
    assert list(first) != list(second)


@pytest.mark.parametrize("redraw", [True, False])
def test_balanced_batches_at_the_size_of_subtask_b(redraw):
    labels = labels_with([442_000, *[5_800] * 10])
    sampling = Sampling(majority_share=0.7, redraw=redraw)
    first, second = (epoch_order(labels, sampling, 0, epoch) for epoch in (0, 1))
    assert list(np.bincount(labels[first])) == [135_333, *[5_800] * 10]
    batches = labels[first][: len(first) // 64 * 64].reshape(-1, 64)
    assert set((batches == 0).sum(1)) <= {44, 45}
    assert (set(first) != set(second)) == redraw


def test_a_stretch_of_rows_reads_few_shards():
    order = epoch_order(labels_with([90_000, 10_000]), Sampling(), 0, 0)
    span = SHARD_ROWS * SPAN_SHARDS
    for start in range(0, len(order), span):
        assert len(set(order[start : start + span] // SHARD_ROWS)) <= 2 * SPAN_SHARDS


@given(class_sizes, st.integers(6, 2000))
def test_a_balanced_sample_stands_for_the_whole_split(counts, limit):
    labels = labels_with(counts)
    rows, weights = balanced_sample(labels, limit)
    assert len(rows) <= limit
    assert np.bincount(labels[rows], weights) == pytest.approx(counts)
    assert (len(rows) == len(labels)) == (limit >= len(labels))


def test_thinning_redraws_the_commonest_class_and_keeps_the_rest():
    labels = labels_with([880, 100, 20])
    first, second = (epoch_order(labels, Sampling(thin_to=0.5), 0, epoch) for epoch in (0, 1))
    assert list(np.bincount(labels[first])) == list(np.bincount(labels[second])) == [120, 100, 20]
    assert set(first) != set(second)
    unneeded, plain = (epoch_order(labels, Sampling(thin_to=to), 0, 0) for to in (0.9, None))
    assert list(unneeded) == list(plain)
