"""What the report and the closing table say: each member's and vote's scores, and the errors."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
import pyarrow as pa

from codeprint.config import Recipe
from codeprint.corpus.labels import Labels, distinct
from codeprint.corpus.sampling import Ints
from codeprint.corpus.sources import Corpus
from codeprint.corpus.splits import Split, find_column
from codeprint.errors import unknown
from codeprint.evaluation.slices import Slice, column_slices, length_slices
from codeprint.inference.voting import contenders, mean_probabilities
from codeprint.metrics import Floats, confusion, macro_f1, summarise
from codeprint.model.store import Logits

BASELINE = "majority class"
USUAL_SLICES = ("language", "generator")
MISTAKES = 8


@dataclass(frozen=True)
class Mistake:
    id: object
    true: str
    called: str
    probability: float
    code: str


@dataclass(frozen=True)
class Findings:
    corpus: Corpus
    split: str  # "test", or "validation" for a corpus without a labelled test split.
    names: tuple[str, ...]
    scores: dict[str, dict[str, Any]]  # By contender. The model itself is the last.
    matrix: Floats
    slices: dict[str, list[Slice]]
    mistakes: list[Mistake]

    @property
    def summary(self) -> dict[str, Any]:
        return list(self.scores.values())[-1]


def check_slices(corpus: Corpus, recipe: Recipe) -> None:
    schema = (corpus.test or corpus.validation).schema
    for name in recipe.report.slices:
        if find_column(schema, name) is None:
            raise unknown("column in report.slices", name, schema.names)


def examine(
    corpus: Corpus,
    recipe: Recipe,
    validation_logits: Mapping[str, Logits],
    test_logits: Mapping[str, Logits] | None,
) -> Findings:
    split, logits = corpus.test or corpus.validation, test_logits or validation_logits
    labels = _with_new_classes(corpus.labels, split.known_labels())
    truth, validation_truth = labels.classes_of(split.labels, ""), corpus.classes(corpus.validation)
    commonest = np.bincount(corpus.classes(corpus.train)).argmax()

    def calls(by_member: Mapping[str, Logits], rows: int) -> dict[str, Ints]:
        return {BASELINE: np.full(rows, commonest)} | contenders(by_member, recipe.ensemble.vote)

    on_validation, scores = calls(validation_logits, len(validation_truth)), {}
    for name, called in calls(logits, len(truth)).items():
        matrix = confusion(truth, called, len(labels))
        checked = macro_f1(confusion(validation_truth, on_validation[name], len(labels)))
        scores[name] = summarise(matrix, labels.names) | {"validation_macro_f1": float(checked)}

    slices = {"length": length_slices(split, truth, called)}
    for name in (*USUAL_SLICES, *recipe.report.slices):
        if column := find_column(split.schema, name):
            slices[column] = column_slices(column, split, corpus.train, truth, called)
    confidence = mean_probabilities(np.stack(list(logits.values())))[np.arange(len(truth)), called]
    mistakes = _mistakes(split, labels, truth, called, confidence)
    where = "test" if corpus.test else "validation"
    return Findings(corpus, where, labels.names, scores, matrix, slices, mistakes)


def _with_new_classes(labels: Labels, seen: pa.Array) -> Labels:
    """A test class that training never saw still counts, as rows that the model gets wrong."""
    new = tuple(value for value in distinct(seen) if value not in labels.values)
    return Labels(labels.values + new, labels.names + tuple(f"{v} (unseen)" for v in new))


def _mistakes(
    split: Split, labels: Labels, truth: Ints, called: Ints, confidence: Floats
) -> list[Mistake]:
    wrong = np.flatnonzero(truth != called)
    rows = np.sort(wrong[np.argsort(-confidence[wrong])[:MISTAKES]])
    code = split.subset(rows).rows.column(split.code_column).to_pylist()
    names = labels.names
    found = [
        Mistake(split.ids[i].as_py(), names[truth[i]], names[called[i]], confidence[i], text)
        for i, text in zip(rows.tolist(), code, strict=True)
    ]
    return sorted(found, key=lambda mistake: -mistake.probability)
