import numpy as np

from codeprint.ensembles.voting import compared_predictions, plain_vote


def logits_of(*members):
    return np.log(np.array(members, np.float32))[:, None]


def vote(logits, kind):
    return plain_vote(logits, kind).classes


def test_two_votes_beat_one_confident_member():
    logits = logits_of([0.51, 0.49], [0.51, 0.49], [0.01, 0.99])
    assert (vote(logits, "majority")[0], vote(logits, "soft")[0]) == (0, 1)


def test_a_tie_goes_to_the_likelier_of_the_tied_classes():
    logits = logits_of([0.5, 0.04, 0.01, 0.45], [0.01, 0.6, 0.01, 0.38], [0.01, 0.04, 0.5, 0.45])
    assert (vote(logits, "majority")[0], vote(logits, "soft")[0]) == (1, 3)


def test_a_model_is_compared_with_the_members_the_pairs_and_all():
    logits = dict(zip("abc", logits_of([0.6, 0.4], [0.1, 0.9], [0.7, 0.3]), strict=True))

    def called(kind):
        return {
            name: own[0] for name, own in compared_predictions(logits, kind, np.array([7])).items()
        }

    alone = {"a": 0, "b": 1, "c": 0}
    assert called("majority") == alone | {"a + b": 1, "a + c": 0, "b + c": 1, "a + b + c": 7}
    assert called("learned") == alone | {"majority vote": 0, "soft vote": 1, "learned vote": 7}
