import pytest

import kit
from codeprint.errors import UserError
from codeprint.stages.evaluate import evaluate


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
