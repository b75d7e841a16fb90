import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from sklearn import metrics

from codeprint.metrics import confusion, macro_f1, macro_f1_interval, summarise


@pytest.mark.filterwarnings("ignore::UserWarning")
@given(st.lists(st.tuples(st.integers(0, 4), st.integers(0, 5)), min_size=1, max_size=60))
def test_scores_agree_with_scikit_learn(pairs):
    truth, called = np.array(pairs).T
    summary = summarise(confusion(truth, called, 7), "0123456")
    assert summary["accuracy"] == pytest.approx(metrics.accuracy_score(truth, called))
    for average in ("macro", "weighted", None):
        expected = metrics.precision_recall_fscore_support(truth, called, average=average)
        for name, value in zip(("precision", "recall", "f1"), expected, strict=False):
            by_class = [row[name] for row in summary["classes"].values()]
            assert (summary[f"{average}_{name}"] if average else by_class) == pytest.approx(value)


def test_the_interval_is_that_of_resampled_rows():
    rng = np.random.default_rng(0)
    truth = rng.integers(0, 3, 300)
    called = np.where(rng.random(300) < 0.7, truth, 0)
    draws = [rng.integers(0, 300, 300) for _ in range(2000)]
    naive = np.quantile(
        [macro_f1(confusion(truth[d], called[d], 3)) for d in draws], [0.025, 0.975]
    )
    assert macro_f1_interval(confusion(truth, called, 3)) == pytest.approx(naive, abs=0.008)
