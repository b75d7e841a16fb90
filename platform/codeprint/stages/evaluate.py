"""Scores a file of predictions against the true labels, joined on id."""

from dataclasses import dataclass, replace
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc

from codeprint.config import Data
from codeprint.corpus.alignment import FileLabels, align, reorders
from codeprint.corpus.labels import Labels, distinct, listed, meaning, refuse_stray_names
from codeprint.corpus.raw import label_map_at, locate, names_in_corpus_around
from codeprint.corpus.readers.folders import parts_at, split_places
from codeprint.corpus.readers.tables import find_column, format_of
from codeprint.corpus.sources import open_corpus, scored_split
from codeprint.corpus.splits import Rows, open_answers, require_unique
from codeprint.errors import UserError
from codeprint.inference.outputs import unguarded
from codeprint.metrics import confusion, headline, summarise
from codeprint.storage import Address, Location
from codeprint.tracking import Run


@dataclass(frozen=True)
class Answers:
    """Predictions or true labels."""

    source: Address
    ids: pa.Array  # As text.
    files: list[FileLabels]
    label_map: dict[str, str]
    rows: Rows


def evaluate(predictions: Address, gold: Address, data: Data = Data()) -> dict[str, Any]:
    """`gold` is a file, or a corpus whose test split is meant."""
    given = _read(predictions, replace(data, label_column=Data.label_column))
    if format_of(Location.of(predictions)) == "csv":
        files = [replace(file, labels=unguarded(file.labels)) for file in given.files]
        given = replace(given, ids=unguarded(given.ids), files=files)
    expected = _read(gold, data)
    for answers, other in ((given, expected), (expected, given)):
        absent = other.ids.filter(pc.invert(pc.is_in(other.ids, answers.ids)))
        if len(absent):
            raise UserError(
                f"{answers.source} lacks {len(absent):,} of the other's ids, such as {absent[0]}."
            )
    true, predicted, names = _comparable_labels(expected, given, data)
    predicted = predicted.take(pc.index_in(expected.ids, given.ids))
    values = tuple(distinct(pa.concat_arrays([true, predicted])))
    labels = Labels(values, tuple(names.get(value, value) for value in values))
    matrix = confusion(labels.classes_of(true, ""), labels.classes_of(predicted, ""), len(labels))
    summary = summarise(matrix, labels.names)
    with Run("evaluate", f"evaluate {Location.of(predictions).name}") as run:
        run.params({"predictions": Location.of(predictions), "rows": len(true)})
        run.metrics(headline(summary))
    return summary


def _read(source: Address, data: Data) -> Answers:
    """A file needs no code."""
    place = locate(source)
    if source == "demo" or split_places(place, data):
        corpus = open_corpus(source, data)
        split = scored_split(corpus, source)
        files = [FileLabels(str(source), split.known_labels())]
        ids, label_map, rows = split.ids, corpus.raw.label_map, split.rows
    else:
        rows = Rows(tuple(parts_at(place, data.label_column, data)))
        ids, files = open_answers(rows.parts, data)
        label_map = label_map_at(place, has_own_names=bool(files[0].names))
    ids = pc.utf8_trim_whitespace(ids.cast(pa.string()))
    require_unique(ids, source)
    return Answers(source, ids, files, label_map, rows)


def _comparable_labels(
    gold: Answers, predictions: Answers, data: Data
) -> tuple[pa.Array, pa.Array, dict[str, str]]:
    """The true and the predicted labels in one form, and names for ids that the gold lacks."""
    predicted_files = _with_name_column(predictions, gold)
    if any(file.has_bare_ids for file in predicted_files):
        _refuse_ambiguous_ids(gold, predictions, data)
    aligned, label_map = align([*gold.files, *predicted_files], gold.label_map)
    true = pa.concat_arrays(aligned[: len(gold.files)])
    predicted = pa.concat_arrays(aligned[len(gold.files) :])
    refuse_stray_names(true, str(gold.source))
    refuse_stray_names(predicted, str(predictions.source))

    gold_ids = set(map(meaning, gold.label_map or gold.files[0].names))
    gold_classes = gold_ids | set(map(meaning, distinct(true)))
    new_names = {id: name for id, name in label_map.items() if meaning(id) not in gold_classes}
    if gold_classes.isdisjoint(map(meaning, distinct(predicted))):
        called = [repr(new_names.get(value, value)) for value in distinct(predicted)]
        raise UserError(
            f"{predictions.source} shares no label with {gold.source}: it has {listed(called, 5)}, "
            f"and the gold has {listed([repr(value) for value in distinct(true)], 5)}. "
            "Both must use ids, or both names, for the same classes."
        )
    return true, predicted, new_names


def _with_name_column(predictions: Answers, gold: Answers) -> list[FileLabels]:
    """The predictions' files. `predict` writes each label's name beside it, which says what its id
    means. Any other column called `name` is told apart by its values."""
    files = predictions.files
    if not all(find_column(part.schema, "name") for part in predictions.rows.parts):
        return files
    labels = pa.concat_arrays([file.labels for file in files])
    table = pa.table({"label": labels, "name": predictions.rows.column("name").fill_null("")})
    pairs = table.group_by(["label", "name"]).aggregate([]).to_pylist()
    names = {meaning(pair["label"]): pair["name"] for pair in pairs}
    known = set(gold.label_map.values())
    for file in gold.files:
        known.update(file.names.values(), [] if file.kind == "ids" else file.values)
    shares_a_name = not set(map(meaning, known)).isdisjoint(map(meaning, names.values()))
    if not (len(pairs) == len(names) == len(set(names.values())) and shares_a_name):
        return files
    return [replace(file, names=file.names or names) for file in files]


def _refuse_ambiguous_ids(gold: Answers, predictions: Answers, data: Data) -> None:
    """Predicted ids may follow a gold file, or the corpus that it is a part of."""
    named = [file for file in gold.files if file.has_named_ids]
    if not named:
        return
    corpus_names = gold.label_map or names_in_corpus_around(locate(gold.source), data)
    for file in named:
        if reorders(file.names, corpus_names):
            raise UserError(
                f"{file.file} numbers its classes differently from the rest of its corpus, so the "
                f"ids in {predictions.source} are ambiguous. Evaluate against the corpus's folder, "
                "or predict to a .parquet or .jsonl file, which names the classes."
            )
