"""The command line. Each command imports its stage when it runs, so that --help is quick."""

import json
import logging
import re
import sys
import time
from collections.abc import Sequence
from dataclasses import asdict
from typing import TYPE_CHECKING, Annotated

import typer

from codeprint.environment import AS_COMMAND
from codeprint.errors import RunError, UserError

if TYPE_CHECKING:
    from codeprint.config import Recipe
    from codeprint.corpus.sources import Corpus

app = typer.Typer(
    help="Train, tune and run detectors that say who wrote a piece of code.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
)

RecipeName = Annotated[
    str,
    typer.Option("--recipe", envvar="CODEPRINT_RECIPE", help="A shipped recipe or a YAML file."),
]
Source = Annotated[
    str,
    typer.Option(
        "--data", envvar="CODEPRINT_DATA", help="demo, semeval:A|B|C, a file or a folder."
    ),
]
Out = Annotated[str | None, typer.Option("--out", help="The folder to write, or to resume.")]
Overrides = Annotated[
    list[str] | None, typer.Argument(metavar="[KEY=VALUE]...", help="Settings, by dotted path.")
]
AsJson = Annotated[bool, typer.Option("--json", help="Print one JSON object.")]
DryRun = Annotated[bool, typer.Option("--dry-run", help="Print the settings and resources only.")]


@app.command()
def pipeline(
    overrides: Overrides = None,
    recipe: RecipeName = "small",
    data: Source = "demo",
    out: Out = None,
    dry_run: DryRun = False,
) -> None:
    """Run every stage: from a corpus to a model, its predictions and a report."""
    from codeprint import display
    from codeprint.stages import pipeline as stage

    settings = _recipe(recipe, overrides)
    if dry_run:
        return display.plan(settings, search=settings.search.space is not None)
    display.finished(stage.pipeline(settings, _corpus(data, settings), out))


@app.command()
def audit(
    arguments: Annotated[
        list[str] | None,
        typer.Argument(metavar="[DATA] [KEY=VALUE]...", help="The corpus, as --data names it."),
    ] = None,
    recipe: RecipeName = "small",
    data: Source = "demo",
    as_json: AsJson = False,
    dry_run: DryRun = False,
) -> None:
    """Find what in a corpus would waste a training run."""
    from codeprint import display
    from codeprint.stages import audit as stage
    from codeprint.views.audit import print_audit

    named, overrides = _parted(arguments or [])
    settings = _recipe(recipe, [*named[1:], *overrides])
    if dry_run:
        return display.plan(settings, train=False)
    found = stage.audit(settings, named[0] if named else data)
    summary = {"passed": not found.errors} | asdict(found)
    print(json.dumps(summary)) if as_json else print_audit(found)
    if found.errors:
        raise UserError(" ".join(found.errors))


@app.command()
def prepare(
    overrides: Overrides = None,
    recipe: RecipeName = "small",
    data: Source = "demo",
    dry_run: DryRun = False,
) -> None:
    """Tokenise a corpus into the cache. The other stages do this when they need to."""
    from codeprint import display
    from codeprint.stages import prepare as stage

    settings = _recipe(recipe, overrides)
    if dry_run:
        return display.plan(settings, train=False)
    prepared = stage.prepare(settings, _corpus(data, settings))
    rows = [[name, one.train.folder, one.validation.folder] for name, one in prepared.items()]
    display.table(["member", "train", "validation"], rows)


@app.command()
def train(
    overrides: Overrides = None,
    recipe: RecipeName = "small",
    data: Source = "demo",
    out: Out = None,
    dry_run: DryRun = False,
) -> None:
    """Train each member of a recipe."""
    from codeprint import display
    from codeprint.stages import train as stage

    settings = _recipe(recipe, overrides)
    if dry_run:
        return display.plan(settings)
    display.members(stage.train(settings, _corpus(data, settings), out))


@app.command()
def tune(
    overrides: Overrides = None,
    recipe: RecipeName = "small",
    data: Source = "demo",
    out: Out = None,
    space: Annotated[str | None, typer.Option(help="A shipped space or a YAML file.")] = None,
    dry_run: DryRun = False,
) -> None:
    """Search for the best settings, and write them as a recipe."""
    from codeprint import display
    from codeprint.stages import tune as stage

    chosen = [f"search.space={json.dumps(space)}"] if space else []
    settings = _recipe(recipe, [*(overrides or []), *chosen])
    if dry_run:
        return display.plan(settings, search=True, train=False)
    display.tuned(settings, stage.tune(settings, _corpus(data, settings), out))


@app.command()
def ensemble(
    arguments: Annotated[
        list[str],
        typer.Argument(metavar="MEMBER... [KEY=VALUE]...", help="Members, or a search's folder."),
    ],
    data: Source = "demo",
    out: Out = None,
    dry_run: DryRun = False,
) -> None:
    """Join trained members into one model that votes."""
    from codeprint import display
    from codeprint.recipe import parse_overrides
    from codeprint.stages import ensemble as stage
    from codeprint.stages.models import adjusted, find_members

    named, overrides = _parted(arguments)
    members = [member for one in named for member in find_members(one)]
    model, settings = adjusted(stage.join(members), parse_overrides(overrides))
    if dry_run:
        return display.plan(settings, train=False)
    joined = stage.ensemble(model, _corpus(data, settings), out, settings.resources)
    display.table(["", "validation macro F1"], list(joined.scores.items()))
    display.paths({"model": joined.model.folder})


@app.command()
def predict(
    model: Annotated[
        str, typer.Argument(help="A folder, a URI, runs:/ID/model or models:/NAME/1.")
    ],
    input: Annotated[
        str, typer.Argument(help="A table, source files, or a corpus for its test split.")
    ],
    overrides: Overrides = None,
    out: Annotated[
        str | None, typer.Option(help="A .csv, .parquet or .jsonl file, in place of a table.")
    ] = None,
    html: Annotated[str | None, typer.Option(help="A page that shades each file's lines.")] = None,
    overwrite: Annotated[bool, typer.Option("--overwrite", help="Replace those files.")] = False,
    dry_run: DryRun = False,
) -> None:
    """Say who wrote each row of a table, or each file of a repository."""
    from codeprint import display
    from codeprint.corpus.sources import open_input
    from codeprint.recipe import parse_overrides
    from codeprint.stages import predict as stage
    from codeprint.stages.models import adjusted, find_model
    from codeprint.storage import Location
    from codeprint.views import verdicts

    saved, settings = adjusted(find_model(model), parse_overrides(overrides or []))
    split, resources = open_input(input, settings.data, labelled=False), settings.resources
    if dry_run:
        display.plan(settings, train=False)
        return print(f"# predict: {stage.layout_for(split, resources)}")
    if html:
        verdicts.check_page(Location.of(html), saved, split, overwrite=overwrite)
    if out:
        print(stage.predict(saved, split, out, resources, overwrite=overwrite))
    if html:
        rows = verdicts.write_page(Location.of(html), saved, split, resources)
        if not out:
            verdicts.print_verdicts(split, rows)
        print(Location.of(html))
    elif not out:
        verdicts.check_table(split)
        tables = stage.predictions(saved, split, resources)
        verdicts.print_verdicts(split, [row for table in tables for row in table.to_pylist()])


@app.command()
def evaluate(
    predictions: Annotated[str, typer.Argument(help="A file with ids and labels.")],
    gold: Annotated[str, typer.Argument(help="The true labels: a file, or a corpus's test split.")],
    overrides: Overrides = None,
    as_json: AsJson = False,
    dry_run: DryRun = False,
) -> None:
    """Score predictions against the true labels."""
    from codeprint import display
    from codeprint.recipe import data_settings, parse_overrides
    from codeprint.stages import evaluate as stage

    data = data_settings(parse_overrides(overrides or []))
    if dry_run:
        import yaml

        return print(yaml.safe_dump({"data": asdict(data)}, sort_keys=False) + "# one process")
    summary = stage.evaluate(predictions, gold, data)
    print(json.dumps(summary)) if as_json else display.scores(summary)


@app.command()
def ui(port: Annotated[int, typer.Option(help="The port, on 127.0.0.1.")] = 5000) -> None:
    """Serve the MLflow UI for these runs."""
    from codeprint import tracking

    tracking.open_ui(port)


def _parted(arguments: Sequence[str]) -> tuple[list[str], list[str]]:
    """The paths, and the overrides."""
    overrides = [argument for argument in arguments if re.match(r"[\w.-]+=", argument)]
    return [argument for argument in arguments if argument not in overrides], overrides


def _recipe(name: str, overrides: Sequence[str] | None) -> "Recipe":
    from codeprint.recipe import load_recipe, parse_overrides

    return load_recipe(name, parse_overrides(overrides or []))


def _corpus(source: str, recipe: "Recipe") -> "Corpus":
    from codeprint.corpus.sources import open_corpus

    return open_corpus(source, recipe.data)


class Progress(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        print(time.strftime("%H:%M:%S"), record.getMessage(), file=sys.stderr)


def main(command: str | None = None) -> None:
    """`command` is given by the scripts in `jobs/`."""
    AS_COMMAND.set()
    logger = logging.getLogger("codeprint")
    logger.handlers, logger.propagate = [Progress()], False
    logger.setLevel(logging.INFO)
    try:
        app([*filter(None, [command]), *sys.argv[1:]], prog_name="codeprint")
    except (UserError, RunError, OSError) as error:
        print(f"error: {error}", file=sys.stderr)
        sys.exit(2 if isinstance(error, UserError) else 1)
