"""One function for each command. Each imports its stage when it runs, so that --help is quick."""

import json
from dataclasses import asdict
from typing import Annotated

import typer

from codeprint.cli.arguments import (
    AsJson,
    Command,
    DataOption,
    DryRun,
    OutOption,
    Overrides,
    RecipeOption,
    corpus_from,
    paths_and_overrides,
    recipe_from,
)
from codeprint.errors import UserError

app = typer.Typer(
    help="Train, tune and run detectors that say who wrote a piece of code.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
)


@app.command(cls=Command)
def pipeline(
    overrides: Overrides = None,
    recipe: RecipeOption = "small",
    data: DataOption = "demo",
    out: OutOption = None,
    dry_run: DryRun = False,
) -> None:
    """Run every stage: from a corpus to a model, its predictions and a report."""
    from codeprint.cli.dry_run import (
        check_corpus,
        print_plan,
        search_notes,
        training_note,
    )
    from codeprint.reporting import console
    from codeprint.search.selection import spaces_for
    from codeprint.stages.pipeline import pipeline

    settings = recipe_from(recipe, overrides)
    if dry_run:
        check_corpus(data, settings.data)
        notes = search_notes(settings, spaces_for(settings))
        return print_plan(settings.dump(), *notes, training_note(settings))
    finished = pipeline(settings, corpus_from(data, settings), out)
    console.print_findings(finished.findings)
    console.print_fields({**finished.files, "MLflow": "codeprint ui"})


@app.command(cls=Command)
def audit(
    context: typer.Context,
    arguments: Annotated[
        list[str] | None,
        typer.Argument(metavar="[DATA] [KEY=VALUE]...", help="The corpus, as --data names it."),
    ] = None,
    recipe: RecipeOption = "small",
    data: DataOption = "demo",
    as_json: AsJson = False,
    dry_run: DryRun = False,
) -> None:
    """Find what in a corpus would waste a training run."""
    from codeprint.cli.dry_run import check_corpus, print_plan
    from codeprint.reporting.console import print_audit
    from codeprint.stages.audit import audit

    paths, overrides = paths_and_overrides(arguments or [])
    data_is_given = getattr(context.get_parameter_source("data"), "name", "") == "COMMANDLINE"
    if len(paths) + data_is_given > 1:
        raise UserError("audit takes one corpus, and several are given.")
    source = paths[0] if paths else data
    settings = recipe_from(recipe, overrides)
    if dry_run:
        check_corpus(source, settings.data)
        return print_plan(settings.dump())
    found = audit(settings, source)
    if as_json:
        print(json.dumps({"passed": not found.errors} | asdict(found)))
    else:
        print_audit(found)
    if found.errors:
        raise UserError(" ".join(found.errors))


@app.command(cls=Command)
def prepare(
    overrides: Overrides = None,
    recipe: RecipeOption = "small",
    data: DataOption = "demo",
    dry_run: DryRun = False,
) -> None:
    """Tokenise a corpus into the cache. The other stages do this when they need to."""
    from codeprint.cli.dry_run import check_corpus, print_plan
    from codeprint.reporting import console
    from codeprint.stages.prepare import prepare

    settings = recipe_from(recipe, overrides)
    if dry_run:
        check_corpus(data, settings.data)
        return print_plan(settings.dump())
    prepared = prepare(settings, corpus_from(data, settings))
    rows = [[name, one.train.folder, one.validation.folder] for name, one in prepared.items()]
    console.print_table(["member", "train", "validation"], rows)


@app.command(cls=Command)
def train(
    overrides: Overrides = None,
    recipe: RecipeOption = "small",
    data: DataOption = "demo",
    out: OutOption = None,
    dry_run: DryRun = False,
) -> None:
    """Train each member of a recipe."""
    from codeprint.cli.dry_run import check_corpus, print_plan, training_note
    from codeprint.reporting import console
    from codeprint.stages.train import train

    settings = recipe_from(recipe, overrides)
    if dry_run:
        check_corpus(data, settings.data)
        return print_plan(settings.dump(), training_note(settings))
    console.print_members(train(settings, corpus_from(data, settings), out))


@app.command(cls=Command)
def tune(
    overrides: Overrides = None,
    recipe: RecipeOption = "small",
    data: DataOption = "demo",
    out: OutOption = None,
    space: Annotated[str | None, typer.Option(help="A shipped space or a YAML file.")] = None,
    dry_run: DryRun = False,
) -> None:
    """Search for the best settings, and write them as a recipe."""
    from codeprint.cli.dry_run import check_corpus, print_plan, search_notes
    from codeprint.reporting import console
    from codeprint.stages.tune import required_spaces, tune

    chosen = [f"search.space={json.dumps(space)}"] if space else []
    settings = recipe_from(recipe, [*(overrides or []), *chosen])
    if dry_run:
        check_corpus(data, settings.data)
        return print_plan(settings.dump(), *search_notes(settings, required_spaces(settings)))
    tuned = tune(settings, corpus_from(data, settings), out)
    for name, trials in tuned.trials.items():
        console.print_search(trials, settings.members[name])
    console.print_fields({"best recipe": tuned.file})


@app.command(cls=Command)
def ensemble(
    arguments: Annotated[
        list[str],
        typer.Argument(metavar="MEMBER... [KEY=VALUE]...", help="Members, or a search's folder."),
    ],
    data: DataOption = "demo",
    out: OutOption = None,
    dry_run: DryRun = False,
) -> None:
    """Join trained members into one model that votes."""
    from codeprint.cli.dry_run import check_corpus, print_plan
    from codeprint.corpus.sources import open_corpus
    from codeprint.ensembles.model import join
    from codeprint.recipes.adjustments import adjust
    from codeprint.recipes.overrides import parse_overrides
    from codeprint.reporting import console
    from codeprint.stages.ensemble import ensemble
    from codeprint.tracking import find_members

    paths, overrides = paths_and_overrides(arguments)
    members = [member for path in paths for member in find_members(path)]
    adjusted = adjust(join(members), parse_overrides(overrides))
    if dry_run:
        check_corpus(data, adjusted.data)
        return print_plan(adjusted.dump())
    joined = ensemble(adjusted.model, open_corpus(data, adjusted.data), out, adjusted.resources)
    console.print_table(["", "validation macro F1"], list(joined.scores.items()))
    console.print_fields({"model": joined.model.folder})


@app.command(cls=Command)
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
    from codeprint.cli.dry_run import print_plan
    from codeprint.corpus.sources import open_input
    from codeprint.execution.predicting import place_actors
    from codeprint.recipes.adjustments import adjust
    from codeprint.recipes.overrides import parse_overrides
    from codeprint.stages.predict import check_prediction, predict_and_show
    from codeprint.tracking import find_model

    adjusted = adjust(find_model(model), parse_overrides(overrides or []))
    split = open_input(input, adjusted.data, labelled=False)
    if dry_run:
        check_prediction(split, out)
        layout = place_actors(adjusted.model, split, adjusted.resources)
        return print_plan(adjusted.dump(), f"predict: {layout}")
    predict_and_show(adjusted.model, split, adjusted.resources, out, html, overwrite=overwrite)


@app.command(cls=Command)
def evaluate(
    predictions: Annotated[str, typer.Argument(help="A file with ids and labels.")],
    gold: Annotated[str, typer.Argument(help="The true labels: a file, or a corpus's test split.")],
    overrides: Overrides = None,
    as_json: AsJson = False,
    dry_run: DryRun = False,
) -> None:
    """Score predictions against the true labels."""
    from codeprint.cli.dry_run import check_exists, print_plan
    from codeprint.recipes.overrides import data_settings, parse_overrides
    from codeprint.recipes.recipe import dump_settings
    from codeprint.reporting import console
    from codeprint.stages.evaluate import evaluate

    data = data_settings(parse_overrides(overrides or []))
    if dry_run:
        check_exists(predictions, gold)
        return print_plan(dump_settings(data=data), "one process")
    summary = evaluate(predictions, gold, data)
    if as_json:
        print(json.dumps(summary))
    else:
        console.print_scores(summary)


@app.command(cls=Command)
def ui(port: Annotated[int, typer.Option(help="The port, on 127.0.0.1.")] = 5000) -> None:
    """Serve the MLflow UI for these runs."""
    from codeprint import tracking

    tracking.open_ui(port)
