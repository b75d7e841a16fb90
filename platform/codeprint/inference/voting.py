"""From the members' logits, [members, rows, classes], to one class a row."""

from collections.abc import Iterable, Mapping
from itertools import combinations

import numpy as np
from numpy.typing import NDArray

from codeprint.corpus.sampling import Ints


def mean_probabilities(logits: NDArray[np.float32]) -> NDArray[np.float64]:
    odds = np.exp(logits - logits.max(-1, keepdims=True), dtype=np.float64)
    return (odds / odds.sum(-1, keepdims=True)).mean(0)


def vote(logits: NDArray[np.float32], kind: str) -> Ints:
    """`majority` takes the class with most votes, and among tied classes the one with the highest
    mean probability. `soft` takes the highest mean probability."""
    probabilities = mean_probabilities(logits)
    if kind == "soft":
        return probabilities.argmax(-1)
    votes = (logits.argmax(-1)[..., None] == np.arange(logits.shape[-1])).sum(0)
    return np.where(votes == votes.max(-1, keepdims=True), probabilities, -1).argmax(-1)


def contenders(logits: Mapping[str, NDArray[np.float32]], kind: str, own: Ints) -> dict[str, Ints]:
    """The classes called by each member, by the model's rivals and, last, by the model: `own`.

    A learned vote's rivals are the plain votes, and a plain vote's are the pairs of members.
    """

    def called(names: Iterable[str], kind: str) -> Ints:
        return vote(np.stack([logits[name] for name in names]), kind)

    alone = {name: one.argmax(-1) for name, one in logits.items()}
    if kind == "learned":
        plain = ("majority", "soft") if len(logits) > 1 else ()
        return alone | {f"{k} vote": called(logits, k) for k in plain} | {"learned vote": own}
    pairs = {" + ".join(pair): called(pair, kind) for pair in combinations(logits, 2)}
    return alone | pairs | {" + ".join(logits): own}
