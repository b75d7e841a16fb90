"""From the members' logits, [members, rows, classes], to one class a row."""

from collections.abc import Mapping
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


def contenders(logits: Mapping[str, NDArray[np.float32]], kind: str) -> dict[str, Ints]:
    """The classes called by each member, by each pair and, last, by all together."""
    sizes = sorted({1, min(2, len(logits)), len(logits)})
    groups = [group for size in sizes for group in combinations(logits, size)]
    return {" + ".join(g): vote(np.stack([logits[name] for name in g]), kind) for g in groups}
