"""What the commands print to standard output."""

from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any

from rich import box
from rich.console import Console
from rich.table import Table

from codeprint.config import Recipe
from codeprint.model.store import AnyMember
from codeprint.recipe import dump_recipe
from codeprint.training.job import History

if TYPE_CHECKING:
    from codeprint.stages.pipeline import Finished
    from codeprint.stages.tune import Tuned


def table(header: Sequence[str], rows: Sequence[Sequence[object]]) -> None:
    grid = Table(*header, box=box.SIMPLE_HEAD)
    for row in rows:
        grid.add_row(*map(_cell, row))
    # Labels are users' text, not markup, and a wrapped path can't be copied.
    Console(markup=False, emoji=False, highlight=False, width=500).print(grid)


def _cell(value: object) -> str:
    if isinstance(value, float):
        return f"{value:.1e}" if 0 < value < 0.001 else f"{value:.3f}"
    return "" if value is None else str(value)


def _interval(summary: Mapping[str, Any]) -> str:
    return "{:.3f} to {:.3f}".format(*summary["macro_f1_interval"])


def paths(named: Mapping[str, object]) -> None:
    for name, path in named.items():
        print(f"  {name:<12} {path}")


def plan(recipe: Recipe, *, search: bool = False, train: bool = True) -> None:
    """The resolved recipe as YAML, with the resources in comments."""
    from codeprint.stages import train as training
    from codeprint.stages import tune

    notes = []
    if search:
        for name, space in tune.spaces_for(recipe).items():
            notes += [f"search {name}: {key} {text}" for key, text in space.describe().items()]
        notes.append(f"trials: {tune.layout_for(recipe)}")
    if train:
        notes.append(f"members: {training.layout_for(recipe)}")
    print(dump_recipe(recipe) + "".join(f"# {note}\n" for note in notes), end="")


def members(trained: Sequence[AnyMember]) -> None:
    rows = [
        [one.name, one.provenance.get("macro_f1", History.read(one.folder).score), one.folder]
        for one in trained
    ]
    table(["member", "validation macro F1", "folder"], rows)


def tuned(recipe: Recipe, result: "Tuned") -> None:
    from codeprint.search.summary import gain, leaderboard

    for name, trials in result.trials.items():
        board = leaderboard(trials)
        table(list(board[0]), [list(row.values()) for row in board])
        paths({key: _cell(value) for key, value in gain(trials, recipe.members[name]).items()})
    paths({"best recipe": result.file})


def scores(summary: Mapping[str, Any]) -> None:
    keys = ("precision", "recall", "f1")
    rows = [
        [name, *(row[k] for k in keys), row["rows"]] for name, row in summary["classes"].items()
    ]
    for average in ("macro", "weighted"):
        rows.append([f"({average})", *(summary[f"{average}_{k}"] for k in keys), summary["rows"]])
    table(["class", "precision", "recall", "F1", "rows"], rows)
    macro = f"{summary['macro_f1']:.3f} (95% interval {_interval(summary)})"
    paths({"macro F1": macro, "accuracy": _cell(summary["accuracy"])})


def finished(result: "Finished") -> None:
    findings = result.findings
    rows = [
        [name, row["validation_macro_f1"], row["macro_f1"], _interval(row), row["accuracy"]]
        for name, row in findings.scores.items()
    ]
    header = ["", "validation macro F1", f"{findings.split} macro F1", "95% interval", "accuracy"]
    table(header, rows)
    print(f"  The expected calibration error is {findings.reliability.error:.3f}.")
    for point in findings.operating_points:
        print(
            f"  ensemble.false_accusations={point.rate} accuses {point.accused:.1%} of human rows, "
            f"and catches {point.caught:.1%} of the others."
        )
    print()
    paths({**result.files, "MLflow": "codeprint ui"})
