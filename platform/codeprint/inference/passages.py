"""Which lines drove a verdict: overlapping passages of a file are scored as if each were a file.

Passages of lines, unlike windows of tokens, mean the same to every kind of member.
"""

import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

PASSAGE_CHARACTERS = 800  # About the length of a typical training row.
MOST_PASSAGES = 64


@dataclass(frozen=True)
class Explained:
    verdict: dict[str, Any]  # The whole file's row of `Detector.predict`.
    lines: list[str]
    probabilities: NDArray[np.float64]  # [lines, classes]: the mean over each line's passages.


def passages(lengths: Sequence[int]) -> list[range]:
    """Runs of the lines with these lengths. Each run starts halfway through the one before."""
    starts = np.cumsum([0, *lengths])
    half = max(PASSAGE_CHARACTERS / 2, starts[-1] / MOST_PASSAGES)
    marks = np.linspace(0, starts[-1], max(round(starts[-1] / half), 1) + 1)
    edges = np.unique([0, *np.searchsorted(starts, marks), len(lengths)]).tolist()
    return [range(a, b) for a, b in zip(edges, edges[2:], strict=False)] or [range(len(lengths))]


def explain(predict: Callable[[list[str]], pa.Table], text: str) -> Explained:
    lines = re.findall(r"[^\r\n]*(?:\r\n|\r|\n)|[^\r\n]+", text) or [""]
    runs = passages([len(line) for line in lines])
    parts = ["".join(lines[run.start : run.stop]) for run in runs] if len(runs) > 1 else []
    scored = predict([text, *parts]).to_pylist()
    sums = np.zeros((len(lines), len(scored[0]["probabilities"])))
    counts = np.zeros(len(lines))
    # A text with only one passage is that passage, and was scored once.
    for run, row in zip(runs, scored[-len(runs) :], strict=True):
        sums[run] += list(row["probabilities"].values())
        counts[run] += 1
    return Explained(scored[0], [line.rstrip("\r\n") for line in lines], sums / counts[:, None])
