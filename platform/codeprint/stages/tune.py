"""Searches a space for each chosen member, and writes the best settings as a recipe."""

from dataclasses import asdict, dataclass, replace
from typing import Any

from codeprint import runtime
from codeprint.config import Member, Recipe
from codeprint.corpus.sources import Corpus
from codeprint.errors import RunError, UserError
from codeprint.layout import MAX_CPU_RUNS, Layout
from codeprint.model.store import is_model, open_model
from codeprint.recipe import dump_recipe, override_member, setting_of
from codeprint.search.space import STRIDE, Space, load_space
from codeprint.search.summary import gain, write_summary
from codeprint.search.trials import Trial, ranked, read_trials
from codeprint.stages.folders import BUDGETS, check_claim, claim, output_folder
from codeprint.stages.prepare import check_members, describe, tokenised
from codeprint.stages.train import member_facts, recipe_facts
from codeprint.stages.trials import Trials
from codeprint.storage import Location
from codeprint.tracking import Run


@dataclass(frozen=True)
class Tuned:
    best: Recipe
    file: Location
    trials: dict[str, list[Trial]]


def spaces_for(recipe: Recipe) -> dict[str, Space]:
    """The checked space of each member to search."""
    if not recipe.members:
        raise UserError("Only encoders are searched, and this recipe has none.")
    if recipe.search.space is None:
        raise UserError(f"The recipe {recipe.name} has no search. Give one, as in --space default.")
    names = recipe.search.members or list(recipe.members)[:1]
    return {name: load_space(recipe.search.space, recipe.members[name]) for name in names}


def search_facts(recipe: Recipe, space: Space) -> dict[str, Any]:
    rules = asdict(recipe.search)
    for key in (*BUDGETS, "space", "members"):
        del rules[key]
    return {"search": rules, "space": space.describe()}


def layout_for(recipe: Recipe) -> Layout:
    return runtime.layout(recipe.resources, max(recipe.search.trials, MAX_CPU_RUNS))


def check_search(recipe: Recipe) -> None:
    """Refuse now any result that a member's backbone would refuse after the search."""
    spaces = spaces_for(recipe)
    for name, space in spaces.items():
        for corner in space.corners():
            check_members(
                _with_found(recipe, {other: {} for other in spaces} | {name: corner}).values()
            )
    layout_for(recipe)


def tune(
    recipe: Recipe, corpus: Corpus, out: str | Location | None = None, parent: Run | None = None
) -> Tuned:
    """Writes `out`/best.yaml, and the trials under `out`/search/MEMBER."""
    spaces = spaces_for(recipe)
    facts = {
        name: member_facts(recipe, name, corpus) | search_facts(recipe, space)
        for name, space in spaces.items()
    }
    root = output_folder(out, "tune", corpus, recipe_facts(recipe, corpus) | {"searches": facts})
    for name in spaces:
        check_claim(root / "search" / name, facts[name])
    check_search(recipe)

    file, trials = root / "best.yaml", {}
    for name, space in spaces.items():
        folder = root / "search" / name
        with claim(folder, facts[name]) as key, Run("tune", f"search {name}", key, parent) as run:
            run.params(facts[name] | describe(corpus))
            run.tags(trials=recipe.search.trials, minutes=recipe.search.minutes)
            trials[name] = _search(name, recipe, corpus, space, folder, run)
            best = best_recipe(recipe, trials)
            file.write_text(dump_recipe(best))
            run.artifact(file)
    return Tuned(best, file, trials)


def best_recipe(recipe: Recipe, trials: dict[str, list[Trial]]) -> Recipe:
    winners = {name: ranked(own)[0] for name, own in trials.items()}
    found = {name: best.params | {STRIDE: best.history.stride} for name, best in winners.items()}
    search = replace(recipe.search, space=None)
    return replace(recipe, members=_with_found(recipe, found), search=search)


def _with_found(recipe: Recipe, found: dict[str, dict[str, Any]]) -> dict[str, Member]:
    """A member that wasn't searched follows the first that was, in each setting they shared."""
    leader = next(iter(found))

    def tuned(name: str, member: Member) -> Member:
        shared = {
            key: value
            for key, value in found[leader].items()
            if setting_of(member, key) == setting_of(recipe.members[leader], key)
        }
        return override_member(member, found.get(name, shared))

    return {name: tuned(name, member) for name, member in recipe.members.items()}


def _search(
    name: str, recipe: Recipe, corpus: Corpus, space: Space, folder: Location, run: Run
) -> list[Trial]:
    member = recipe.members[name]
    for corner in space.corners():
        tokenised(override_member(member, corner), corpus)
    Trials(name, recipe, corpus, space, folder, run).run(layout_for(recipe))
    trials = read_trials(folder)
    if not ranked(trials):
        raise RunError(f"Every trial of {name} failed. The first: {trials[0].history.reason}")
    run.metrics(gain(trials, member))
    run.tags(best_trial=ranked(trials)[0].name)
    for file in write_summary(folder, space, trials):
        run.artifact(file)
    for trial in trials:
        if is_model(trial.folder):
            with Run("trial", trial.name, trial.key, run) as champion:
                champion.model(open_model(trial.folder))
    return trials
