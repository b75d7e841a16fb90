"""Every stage in turn, from a corpus to a model, its predictions and a report."""

from dataclasses import dataclass
from typing import Any

from pyarrow import parquet

from codeprint.config import identity_of
from codeprint.corpus.sources import Corpus
from codeprint.corpus.splits import require_unique
from codeprint.ensembles.leakage import without_inherited_rows
from codeprint.ensembles.learned import check_vote
from codeprint.ensembles.model import join
from codeprint.execution.claims import (
    check_claim,
    claim,
    identity_on,
    is_claimed,
    output_folder,
    refuse_to_replace,
)
from codeprint.inference.detector import decisions_in, logits_in
from codeprint.inference.outputs import check_apart_from_input
from codeprint.metrics import headline
from codeprint.recipes.recipe import Recipe
from codeprint.reporting.findings import Findings, SplitPredictions, check_slices, examine
from codeprint.search.selection import search_identity, spaces_for
from codeprint.search.space import Space
from codeprint.search.summary import leaderboard
from codeprint.stages.audit import cached_audit
from codeprint.stages.ensemble import ensemble
from codeprint.stages.predict import predict
from codeprint.stages.prepare import prepare
from codeprint.stages.train import check_training, train
from codeprint.stages.tune import check_best_recipe_is_ours, check_tuning, tune
from codeprint.storage import Address, Location
from codeprint.tracking import Run

MODEL, RECIPE, REPORT = "model", "recipe.yaml", "report.html"
PREDICTIONS, SUBMISSION = "predictions.parquet", "submission.csv"


@dataclass(frozen=True)
class Finished:
    findings: Findings
    files: dict[str, Location]


def pipeline(recipe: Recipe, corpus: Corpus, out: Address | None = None) -> Finished:
    from codeprint.reporting.report import render_report  # It imports matplotlib.

    spaces = spaces_for(recipe)
    corpus = without_inherited_rows(corpus, recipe.members.values())
    identity = identity_on(corpus, recipe.members_identity()) | {
        "searches": {name: search_identity(recipe.search, space) for name, space in spaces.items()},
        "ensemble": identity_of(recipe.ensemble),
    }
    folder = output_folder(out, "pipeline", corpus, identity)
    _check_folder(folder, identity, searches=bool(spaces))
    audit = cached_audit(recipe, corpus)
    _check(recipe, corpus, spaces, folder)

    with (
        claim(folder, identity, shared=True) as key,
        Run("pipeline", f"{recipe.name} on {corpus.name}", key) as run,
    ):
        run.params({key: identity[key] for key in ("searches", "ensemble")})
        run.params({"data": corpus.describe()})
        run.artifact(audit)
        files = {"model": folder / MODEL, "recipe": folder / RECIPE}
        prepare(recipe, corpus, run)
        leaderboards = {}
        if spaces:
            tuned = tune(recipe, corpus, folder, run)
            recipe = tuned.best
            leaderboards = {name: leaderboard(trials) for name, trials in tuned.trials.items()}
        members = train(recipe, corpus, folder, run)
        run.params(recipe.members_identity())  # Only now, since the search may have changed them.
        files["recipe"].write_text(recipe.dump())
        draft = join(members, recipe.ensemble)
        joined = ensemble(draft, corpus, files["model"], recipe.resources, run)

        tested = None
        if corpus.test is not None:
            file = files["predictions"] = folder / PREDICTIONS
            predict(joined.model, corpus.test, file, recipe.resources, run, overwrite=True)
            with file.open() as stream:
                table = parquet.read_table(stream)
            tested = SplitPredictions(logits_in(table), decisions_in(table, corpus.labels))
        if corpus.submission is not None:
            file = files["submission"] = folder / SUBMISSION
            predict(joined.model, corpus.submission, file, recipe.resources, run, overwrite=True)

        validated = SplitPredictions(joined.validation_logits, joined.decisions)
        findings = examine(joined.corpus, recipe, joined.combiner, validated, tested)
        files["report"] = folder / REPORT
        files["report"].write_text(render_report(findings, recipe, joined.model, leaderboards))
        run.metrics(headline(findings.summary, f"{findings.split}_"))
        run.artifact(files["report"])
        run.artifact(files["recipe"])
    return Finished(findings, files)


def _check_folder(folder: Location, identity: dict[str, Any], *, searches: bool) -> None:
    """It may go on from `tune` or `train` in their folder, but replaces no file that it finds."""
    stages = [*(folder / "search").children(), *(folder / "members").children()]
    check_claim(folder, identity, shared=any(map(is_claimed, stages)))
    if not is_claimed(folder):
        refuse_to_replace(folder, [RECIPE, REPORT, PREDICTIONS, SUBMISSION])
        if not is_claimed(folder / MODEL):
            refuse_to_replace(folder, [MODEL])
        if searches:
            check_best_recipe_is_ours(folder)


def _check(recipe: Recipe, corpus: Corpus, spaces: dict[str, Space], folder: Location) -> None:
    """Find now whatever would otherwise stop the run after its training."""
    for split, name in ((corpus.test, PREDICTIONS), (corpus.submission, SUBMISSION)):
        if split is not None:
            check_apart_from_input(folder / name, split)
            require_unique(split.ids, split.rows)
    check_slices(corpus, recipe)
    check_vote(recipe.ensemble, corpus)
    check_training(recipe)
    check_tuning(recipe, spaces)
