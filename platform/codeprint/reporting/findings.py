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
from codeprint.metrics import Confusion, confusion, macro_f1_of, summarise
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
    predicted: str
    probability: float
    code: str


@dataclass(frozen=True)
class Findings:
    corpus: Corpus
    split: str  # "test", or "validation" for a corpus without a labelled test split.
    names: tuple[str, ...]
    scores: dict[str, dict[str, Any]]  # By member or vote. The model itself is the last.
    confusion: Confusion
    slices: dict[str, list[Slice]]
    mistakes: list[Mistake]
    reliability: Reliability
    combiner: Combiner | None
    operating_points: list[OperatingPoint]

    @property
    def summary(self) -> dict[str, Any]:
        """The scores of the model itself."""
        return list(self.scores.values())[-1]

    def commonest_confusions(self, most: int) -> list[tuple[str, str, int]]:
        """The true class, the predicted one and the rows, for the largest cells that are wrong."""
        cells = self.confusion
        wrong = np.flatnonzero(cells.true != cells.predicted)
        largest = wrong[np.argsort(-cells.rows[wrong], kind="stable")[:most]]
        names = self.names
        return [
            (names[cells.true[i]], names[cells.predicted[i]], int(cells.rows[i])) for i in largest
        ]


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
    """Findings on the test split or, if there is none, on validation."""
    split = corpus.test or corpus.validation
    predictions = tested or validated
    labels = _with_new_classes(corpus.labels, split.known_labels())
    truth = labels.classes_of(split.labels, "")
    validation_truth = corpus.classes(corpus.validation)
    commonest = np.bincount(corpus.classes(corpus.train)).argmax()

    def compared(one: SplitPredictions) -> dict[str, Ints]:
        own = one.decisions.classes
        baseline = {BASELINE: np.full(len(own), commonest)}
        return baseline | compared_predictions(one.logits, recipe.ensemble.vote, own)

    on_validation = compared(validated)
    scores = {}
    for name, classes in compared(predictions).items():
        scores[name] = summarise(confusion(truth, classes, len(labels)), labels.names)
        scores[name]["validation_macro_f1"] = macro_f1_of(validation_truth, on_validation[name])

    decisions = predictions.decisions
    predicted = decisions.classes
    confidence = decisions.probabilities[np.arange(len(truth)), predicted]
    reliability = Reliability.of(confidence, truth == predicted)
    scores[list(scores)[-1]]["calibration_error"] = reliability.error
    return Findings(
        corpus=corpus,
        split="test" if corpus.test else "validation",
        names=labels.names,
        scores=scores,
        confusion=confusion(truth, predicted, len(labels)),
        slices=_slices(corpus, recipe, split, truth, decisions),
        mistakes=_mistakes(split, labels, truth, predicted, confidence),
        reliability=reliability,
        combiner=combiner,
        operating_points=operating_points(combiner, truth, decisions) if combiner else [],
    )


def _slices(
    corpus: Corpus, recipe: Recipe, split: Split, truth: Ints, decisions: Decisions
) -> dict[str, list[Slice]]:
    predicted = decisions.classes
    slices = {"length": length_slices(split, truth, predicted)}
    if decisions.unfamiliarity is not None:
        slices["unfamiliarity"] = unfamiliarity_slices(decisions.unfamiliarity, truth, predicted)
    for name in (*USUAL_SLICES, recipe.data.group_column, *recipe.report.slices):
        if name and (column := find_column(split.schema, name)):
            slices[column] = column_slices(column, split, corpus.train, truth, predicted)
    return slices


def _with_new_classes(labels: Labels, seen: pa.Array) -> Labels:
    """A test class that training never saw still counts, as rows that the model gets wrong."""
    new = tuple(value for value in distinct(seen) if value not in labels.values)
    return Labels(labels.values + new, labels.names + tuple(f"{v} (unseen)" for v in new))


def _mistakes(
    split: Split, labels: Labels, truth: Ints, predicted: Ints, confidence: Floats
) -> list[Mistake]:
    wrong = np.flatnonzero(truth != predicted)
    rows = np.sort(wrong[np.argsort(-confidence[wrong])[:MISTAKES]])
    code = split.subset(rows).rows.column(split.code_column).to_pylist()
    names = labels.names
    found = [
        Mistake(split.ids[i].as_py(), names[truth[i]], names[predicted[i]], confidence[i], text)
        for i, text in zip(rows.tolist(), code, strict=True)
    ]
    return sorted(found, key=lambda mistake: -mistake.probability)
