import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from sklearn import metrics

import kit
from codeprint.errors import UserError
from codeprint.evaluation.calibration import Reliability
from codeprint.inference.voting import contenders, vote
from codeprint.metrics import confusion, macro_f1, macro_f1_interval, summarise
from codeprint.stages.evaluate import evaluate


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


def logits_of(*members):
    return np.log(np.array(members, np.float32))[:, None]


def test_two_votes_beat_one_confident_member():
    logits = logits_of([0.51, 0.49], [0.51, 0.49], [0.01, 0.99])
    assert (vote(logits, "majority")[0], vote(logits, "soft")[0]) == (0, 1)


def test_a_tie_goes_to_the_likelier_of_the_tied_classes():
    logits = logits_of([0.5, 0.04, 0.01, 0.45], [0.01, 0.6, 0.01, 0.38], [0.01, 0.04, 0.5, 0.45])
    assert (vote(logits, "majority")[0], vote(logits, "soft")[0]) == (1, 3)


def test_contenders_are_the_members_the_pairs_and_all():
    logits = dict(zip("abc", logits_of([0.6, 0.4], [0.1, 0.9], [0.7, 0.3]), strict=True))

    def called(kind):
        return {name: own[0] for name, own in contenders(logits, kind, np.array([7])).items()}

    alone = {"a": 0, "b": 1, "c": 0}
    assert called("majority") == alone | {"a + b": 1, "a + c": 0, "b + c": 1, "a + b + c": 7}
    assert called("learned") == alone | {"majority vote": 0, "soft vote": 1, "learned vote": 7}


def test_calibration_error_weighs_each_bin_by_its_rows():
    confidence, right = np.array([1.0, 0.92, 0.96, 0.55]), np.array([True, True, False, True])
    assert Reliability.of(confidence, right).error == pytest.approx((3 * (0.96 - 2 / 3) + 0.45) / 4)


def answers(ids, labels, column="id"):
    return [{column: i, "label": label} for i, label in zip(ids, labels, strict=True)]


def test_predictions_are_joined_on_id(tmp_path):
    gold = kit.write(tmp_path / "gold.parquet", answers([7, 8, 9, 10], [0, 0, 1, 1]))
    called = kit.write(tmp_path / "p.csv", answers([10, 9, 8, 7], [1, 1, 1, 0], "ID"))
    assert evaluate(called, gold)["macro_f1"] == pytest.approx((2 / 3 + 0.8) / 2)


@pytest.mark.parametrize(
    ("called", "message"),
    [
        (answers([1, 2], [0, 1]), "p.csv lacks 1 of .* such as 3"),
        (answers([1, 2, 3, 4], [0, 1, 1, 1]), "gold.csv lacks 1 of .* such as 4"),
        (answers([1, 2, 3, 3], [0, 1, 1, 1]), "repeats the id '3'"),
        (answers([1, 2, 3], ["human", "machine", "human"]), "ids, or both names"),
    ],
)
def test_predictions_that_do_not_match_are_refused(tmp_path, called, message):
    gold = kit.write(tmp_path / "gold.csv", answers([1, 2, 3], [0, 1, 1]))
    with pytest.raises(UserError, match=message):
        evaluate(kit.write(tmp_path / "p.csv", called), gold)
