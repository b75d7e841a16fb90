"""What the report and the closing table say: each member's and vote's scores, and the errors."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
import pyarrow as pa

from codeprint.arrays import Floats, Ints, Logits
from codeprint.corpus.labels import Labels, distinct
from codeprint.corpus.readers.tables import find_column
from codeprint.corpus.sources import Corpus
from codeprint.corpus.splits import Split
from codeprint.ensembles.combiner import Combiner
from codeprint.ensembles.voting import Decisions, compared_predictions
from codeprint.errors import unknown
from codeprint.metrics import confusion, macro_f1_of, summarise
from codeprint.recipes.recipe import Recipe
from codeprint.reporting.calibration import OperatingPoint, Reliability, operating_points
from codeprint.reporting.slices import Slice, column_slices, length_slices, unfamiliarity_slices

BASELINE = "majority class"
USUAL_SLICES = ("language", "generator")
MISTAKES = 8


@dataclass(frozen=True)
class SplitPredictions:
    """What the members and the model say of one split."""

    logits: Mapping[str, Logits]
    decisions: Decisions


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
    scores: dict[str, dict[str, Any]]  # By member or vote. The model itself is the last.
    matrix: Floats
    slices: dict[str, list[Slice]]
    mistakes: list[Mistake]
    reliability: Reliability
    combiner: Combiner | None
    operating_points: list[OperatingPoint]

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
    combiner: Combiner | None,
    validated: SplitPredictions,
    tested: SplitPredictions | None,
) -> Findings:
    split, answers = corpus.test or corpus.validation, tested or validated
    labels = _with_new_classes(corpus.labels, split.known_labels())
    truth, validation_truth = labels.classes_of(split.labels, ""), corpus.classes(corpus.validation)
    commonest = np.bincount(corpus.classes(corpus.train)).argmax()

    def calls(given: SplitPredictions) -> dict[str, Ints]:
        own = given.decisions.classes
        rivals = compared_predictions(given.logits, recipe.ensemble.vote, own)
        return {BASELINE: np.full(len(own), commonest)} | rivals

    checked = {name: macro_f1_of(validation_truth, own) for name, own in calls(validated).items()}
    scores = {}
    for name, called in calls(answers).items():
        matrix = confusion(truth, called, len(labels))
        scores[name] = summarise(matrix, labels.names) | {"validation_macro_f1": checked[name]}

    decisions, slices = answers.decisions, {"length": length_slices(split, truth, called)}
    if decisions.unfamiliarity is not None:
        slices["unfamiliarity"] = unfamiliarity_slices(decisions.unfamiliarity, truth, called)
    for name in (*USUAL_SLICES, *filter(None, [recipe.data.group_column]), *recipe.report.slices):
        if column := find_column(split.schema, name):
            slices[column] = column_slices(column, split, corpus.train, truth, called)
    confidence = decisions.probabilities[np.arange(len(truth)), called]
    reliability = Reliability.of(confidence, truth == called)
    list(scores.values())[-1]["calibration_error"] = reliability.error
    return Findings(
        corpus,
        "test" if corpus.test else "validation",
        labels.names,
        scores,
        matrix,
        slices,
        _mistakes(split, labels, truth, called, confidence),
        reliability,
        combiner,
        operating_points(combiner, truth, decisions.probabilities) if combiner else [],
    )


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
