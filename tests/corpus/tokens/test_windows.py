import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from codeprint.corpus.tokens.windows import random_offsets, sliding_starts, window_at

lengths, bodies, strides = st.integers(0, 3000), st.integers(1, 600), st.integers(1, 700)


def covered(starts, body, length):
    return {token for start in starts for token in range(start, min(start + body, length))}


@given(lengths, bodies, strides)
def test_windows_cover_every_token_and_match_a_naive_walk(length, body, stride):
    expected = [0]
    while expected[-1] + body < length:
        expected.append(expected[-1] + min(stride, body))
    starts = sliding_starts(length, body, stride, limit=10**6)
    assert starts == expected
    assert covered(starts, body, length) == set(range(length))


@given(lengths, bodies, strides, st.integers(2, 40))
def test_a_limit_spreads_windows_from_the_first_token_to_the_last(length, body, stride, limit):
    starts = sliding_starts(length, body, stride, limit)
    assert len(starts) <= limit
    assert starts == sorted(set(starts))
    assert starts[0] == 0
    assert starts[-1] + body >= length
    if limit * body >= length:
        assert covered(starts, body, length) == set(range(length))


def test_a_long_file_keeps_its_tail():
    assert covered(sliding_starts(3000, 510, 256, 32), 510, 3000) == set(range(3000))


def test_the_stride_is_the_distance_between_starts():
    assert set(np.diff(sliding_starts(3000, 510, 128, 32))) == {128}


def test_a_limit_of_one_is_truncation():
    assert sliding_starts(3000, 510, 256, 1) == [0]


def test_random_windows_are_whole_and_reach_both_ends():
    tokens = np.arange(14, dtype=np.int32)
    windows = [window_at(tokens, 10, offset) for offset in random_offsets(0, 0, 200)]
    assert {len(window) for window in windows} == {10}
    assert {window[0] for window in windows} == {0, 1, 2, 3, 4}
    assert list(window_at(tokens, 20, 0.9)) == list(tokens)
