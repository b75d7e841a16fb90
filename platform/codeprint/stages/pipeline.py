"""Every stage in turn, from a corpus to a model, its predictions and a report."""

from dataclasses import asdict, dataclass
from typing import Any

from pyarrow import parquet

from codeprint.config import Recipe
from codeprint.corpus.sources import Corpus
from codeprint.corpus.splits import require_unique
from codeprint.evaluation.findings import Answers, Findings, check_slices, examine, verdicts_in
from codeprint.recipe import dump_recipe
from codeprint.search.summary import leaderboard
from codeprint.stages import train as training
from codeprint.stages.audit import audited
from codeprint.stages.ensemble import check_ensemble, ensemble, join
from codeprint.stages.evaluate import headline
from codeprint.stages.folders import check_claim, claim, output_folder
from codeprint.stages.predict import member_logits, predict
from codeprint.stages.prepare import check_members, describe, prepare
from codeprint.stages.tune import check_search, search_facts, spaces_for, tune
from codeprint.storage import Location
from codeprint.tracking import Run


@dataclass(frozen=True)
class Finished:
    findings: Findings
    files: dict[str, Location]


def pipeline(recipe: Recipe, corpus: Corpus, out: str | Location | None = None) -> Finished:
    from codeprint.evaluation.report import render_report

    spaces = spaces_for(recipe) if recipe.search.space else {}
    searches = {name: search_facts(recipe, space) for name, space in spaces.items()}
    facts = training.recipe_facts(recipe, corpus)
    facts |= {"searches": searches, "ensemble": asdict(recipe.ensemble)}
    folder = output_folder(out, "pipeline", corpus, facts)
    audit = audited(recipe, corpus)
    _check(recipe, corpus, folder, facts)

    with (
        claim(folder, facts, shared=True) as key,
        Run("pipeline", f"{recipe.name} on {corpus.name}", key) as run,
    ):
        run.params(facts | describe(corpus))
        run.artifact(audit)
        files = {"model": folder / "model", "recipe": folder / "recipe.yaml"}
        prepare(recipe, corpus, run)
        boards = {}
        if spaces:
            tuned = tune(recipe, corpus, folder, run)
            recipe, boards = tuned.best, {n: leaderboard(t) for n, t in tuned.trials.items()}
        members = training.train(recipe, corpus, folder, run)
        files["recipe"].write_text(dump_recipe(recipe))
        draft = join(members, recipe.ensemble)
        joined = ensemble(draft, corpus, files["model"], recipe.resources, run)

        tested = None
        for name, split in (
            ("predictions.parquet", corpus.test),
            ("submission.csv", corpus.submission),
        ):
            if split is not None:
                file = files[name.partition(".")[0]] = folder / name
                predict(joined.model, split, file, recipe.resources, run, overwrite=True)
        if corpus.test is not None:
            with files["predictions"].open() as stream:
                table = parquet.read_table(stream)
            tested = Answers(member_logits([table]), verdicts_in(table, corpus.labels))

        validated = Answers(joined.validation_logits, joined.verdicts)
        findings = examine(corpus, recipe, joined.combiner, validated, tested)
        files["report"] = folder / "report.html"
        files["report"].write_text(render_report(findings, recipe, joined.model, boards))
        run.metrics(headline(findings.summary, f"{findings.split}_"))
        run.artifact(files["report"])
        run.artifact(files["recipe"])
    return Finished(findings, files)


def _check(recipe: Recipe, corpus: Corpus, folder: Location, facts: dict[str, Any]) -> None:
    """Find now whatever would otherwise stop the run after its training."""
    check_claim(folder, facts, shared=(folder / "search").exists() or (folder / "members").exists())
    for split in (corpus.test, corpus.submission):
        if split is not None:
            require_unique(split.ids, split.rows)
    check_slices(corpus, recipe)
    check_ensemble(recipe.ensemble, corpus)
    check_members(recipe.members.values())
    training.layout_for(recipe)
    if recipe.search.space:
        check_search(recipe)
