"""Scores a file of predictions against the true labels, joined on id."""

from dataclasses import replace
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc

from codeprint.config import Data
from codeprint.corpus.labels import Labels, are_ids, distinct
from codeprint.corpus.raw import locate
from codeprint.corpus.readers.folders import parts_in, split_places
from codeprint.corpus.readers.tables import format_of
from codeprint.corpus.sources import open_input
from codeprint.corpus.splits import open_answers, require_unique
from codeprint.errors import UserError
from codeprint.inference.outputs import unguarded
from codeprint.metrics import confusion, headline, summarise
from codeprint.storage import Address, Location
from codeprint.tracking import Run


def evaluate(predictions: Address, gold: Address, data: Data = Data()) -> dict[str, Any]:
    """`gold` is a file, or a corpus whose test split is meant."""
    predicted_ids, predicted = _answers(predictions, replace(data, label_column=Data.label_column))
    if format_of(Location.of(predictions)) == "csv":
        predicted_ids, predicted = unguarded(predicted_ids), unguarded(predicted)
    true_ids, true = _answers(gold, data)
    for ids, others, problem in (
        (true_ids, predicted_ids, f"{predictions} lacks"),
        (predicted_ids, true_ids, f"{gold} lacks"),
    ):
        if len(absent := ids.filter(pc.invert(pc.is_in(ids, others)))):
            raise UserError(f"{problem} {len(absent):,} of the other's ids, such as {absent[0]}.")
    if are_ids(distinct(predicted)) != are_ids(distinct(true)) and not set(
        distinct(predicted)
    ) & set(distinct(true)):
        raise UserError(
            f"{predictions} has labels such as {predicted[0]}, and {gold} such as {true[0]}. "
            "Both must use ids, or both names."
        )
    predicted = predicted.take(pc.index_in(true_ids, predicted_ids))
    values = tuple(distinct(pa.concat_arrays([true, predicted])))
    labels = Labels(values, values)
    matrix = confusion(labels.classes_of(true, ""), labels.classes_of(predicted, ""), len(labels))
    summary = summarise(matrix, values)
    with Run("evaluate", f"evaluate {Location.of(predictions).name}") as run:
        run.params({"predictions": Location.of(predictions), "rows": len(true)})
        run.metrics(headline(summary))
    return summary


def _answers(source: Address, data: Data) -> tuple[pa.Array, pa.Array]:
    """Ids and labels, as text. A file needs no code."""
    place = locate(source)
    if source == "demo" or split_places(place):
        split = open_input(source, data, labelled=True)
        ids, labels = split.ids, split.known_labels()
    else:
        ids, labels = open_answers(parts_in([place], data.label_column, data), data)
    ids = pc.utf8_trim_whitespace(ids.cast(pa.string()))
    require_unique(ids, source)
    return ids, labels
