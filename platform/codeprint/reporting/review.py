"""Predictions for a person: a table in the terminal, and a page that shades each file's lines."""

import logging
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import groupby
from pathlib import Path
from typing import Any

from jinja2 import Environment, FileSystemLoader, StrictUndefined

from codeprint.config import Resources
from codeprint.corpus.readers.trees import Tree
from codeprint.corpus.splits import Split
from codeprint.ensembles.combiner import GUARD_RAMP
from codeprint.ensembles.model import SavedModel
from codeprint.errors import UserError
from codeprint.inference.detector import Detector
from codeprint.inference.passages import Explained, explain
from codeprint.reporting.console import print_table
from codeprint.storage import Location, digest

log = logging.getLogger(__name__)
MOST_ROWS, MOST_CHARACTERS = 10_000, 10_000_000


@dataclass(frozen=True)
class Stretch:
    """Lines that lie in the same passages, and the class that those favour."""

    first_line: int
    lines: list[str]
    name: str
    probability: float


def check_table(split: Split) -> None:
    if len(split) > MOST_ROWS:
        raise UserError(f"{len(split):,} rows are too many to print. Name a file with --out.")


def print_verdicts(split: Split, verdicts: Sequence[dict[str, Any]]) -> None:
    rows = [
        [
            id,
            verdict["name"],
            verdict["probabilities"][verdict["name"]],
            "unlike the training data" if _is_unfamiliar(verdict) else "",
        ]
        for id, verdict in zip(split.ids.to_pylist(), verdicts, strict=True)
    ]
    print_table([split.id_column, "verdict", "probability", ""], rows)


def check_page(file: Location, model: SavedModel, split: Split, *, overwrite: bool) -> None:
    if not file.name.lower().endswith(".html") or file.is_folder():
        raise UserError(f"Can't write {file}: --html takes a file whose name ends in .html.")
    if len(split) > MOST_ROWS or split.lengths.sum() > MOST_CHARACTERS:
        raise UserError(
            f"{split.rows} is too large for one page, which holds {MOST_ROWS:,} rows and "
            f"{MOST_CHARACTERS:,} characters. Name a part of it."
        )
    if file.exists() and not overwrite:
        with file.open() as stream:
            if _key(model, split).encode() not in stream.read(1000):
                raise UserError(f"{file} already exists. Choose another, or pass --overwrite.")


def write_page(
    file: Location, model: SavedModel, split: Split, resources: Resources
) -> list[dict[str, Any]]:
    """Gives each row's verdict."""
    detector = Detector(model, resources, gpu=resources.gpus != 0)
    log.info(f"Scoring the passages of {len(split):,} rows")
    explained = [explain(detector.predict, text) for text in split.texts()]
    names = model.labels.names
    part = split.rows.parts[0]
    templates = Environment(
        loader=FileSystemLoader(Path(__file__).parent), autoescape=True, undefined=StrictUndefined
    )
    page = templates.get_template("review.html").render(
        key=_key(model, split),
        source=part.place.name,
        names=names,
        cool=next((name for name in names if name.lower() == "human"), names[0]),
        files=[
            (id, one.verdict, _is_unfamiliar(one.verdict), list(_stretches(one, names)))
            for id, one in zip(split.ids.to_pylist(), explained, strict=True)
        ],
        passed_over=part.passed_over if isinstance(part, Tree) else {},
    )
    file.write_text(page)
    return [one.verdict for one in explained]


def _stretches(explained: Explained, names: Sequence[str]) -> Iterator[Stretch]:
    start = 0
    for shares, same in groupby(explained.probabilities.tolist()):
        lines = explained.lines[start : start + len(list(same))]
        yield Stretch(start + 1, lines, names[shares.index(max(shares))], max(shares))
        start += len(lines)


def _is_unfamiliar(verdict: dict[str, Any]) -> bool:
    return (verdict["unfamiliarity"] or 0) >= GUARD_RAMP[0]


def _key(model: SavedModel, split: Split) -> str:
    """It stands in the page, so that the same command knows that it may replace it."""
    return digest(model.identity() | {"input": split.digest})
