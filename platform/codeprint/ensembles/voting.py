"""The plain votes, which learn nothing: from the members' logits to one class for each row."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from itertools import combinations

import numpy as np

from codeprint.arrays import Floats, Ints, Logits


@dataclass(frozen=True)
class Decisions:
    """What any vote says of some rows."""

    classes: Ints
    probabilities: Floats  # [rows, classes]
    unfamiliarity: Floats | None = None  # Only the learned vote measures it.


def plain_vote(logits: Iterable[Logits], kind: str) -> Decisions:
    """`logits` are each member's, [rows, classes].

    `soft` takes the class with the highest mean probability. `majority` takes the class with the
    most votes, and breaks a tie as `soft` does.
    """
    stacked = np.stack(list(logits))
    odds = np.exp(stacked - stacked.max(-1, keepdims=True), dtype=np.float64)
    probabilities = (odds / odds.sum(-1, keepdims=True)).mean(0)
    if kind == "soft":
        return Decisions(probabilities.argmax(-1), probabilities)
    votes = (stacked.argmax(-1)[..., None] == np.arange(stacked.shape[-1])).sum(0)
    leading = votes == votes.max(-1, keepdims=True)
    return Decisions(np.where(leading, probabilities, -1).argmax(-1), probabilities)


def compared_predictions(logits: Mapping[str, Logits], kind: str, own: Ints) -> dict[str, Ints]:
    """The classes that each member predicts, then the model's alternatives, and last its `own`.

    The alternatives to a learned vote are the plain votes. Those to a plain vote are the pairs of
    members.
    """

    def predicted_by(names: Iterable[str], kind: str) -> Ints:
        return plain_vote([logits[name] for name in names], kind).classes

    alone = {name: one.argmax(-1) for name, one in logits.items()}
    if kind == "learned":
        plain_kinds = ("majority", "soft") if len(logits) > 1 else ()
        plain = {f"{plain} vote": predicted_by(logits, plain) for plain in plain_kinds}
        return alone | plain | {"learned vote": own}
    pairs = {" + ".join(pair): predicted_by(pair, kind) for pair in combinations(logits, 2)}
    return alone | pairs | {" + ".join(logits): own}
