"""Searches a space for each chosen member, and writes the best settings as a recipe."""

import logging
from dataclasses import dataclass, replace

from codeprint.config import flatten
from codeprint.corpus.sources import Corpus
from codeprint.ensembles.leakage import without_inherited_rows
from codeprint.ensembles.model import open_model
from codeprint.errors import RunError, UserError
from codeprint.execution.claims import (
    check_claim,
    claim,
    identity_on,
    is_claimed,
    output_folder,
    refuse_to_replace,
)
from codeprint.execution.jobs import create_job
from codeprint.execution.layout import Layout
from codeprint.execution.monitor import Monitor
from codeprint.execution.placement import place_trials
from codeprint.execution.tokenising import tokenised
from codeprint.execution.workers import MemberJob
from codeprint.formats import is_model
from codeprint.recipes.overrides import override
from codeprint.recipes.recipe import Recipe
from codeprint.search.scheduler import Scheduler
from codeprint.search.selection import best_recipe, check_search, search_identity, spaces_for
from codeprint.search.space import Space
from codeprint.search.summary import gain, write_summary
from codeprint.search.trials import STRIDE, Trial, ranked
from codeprint.storage import Address, Location
from codeprint.tracking import Run

log = logging.getLogger(__name__)
BEST_RECIPE = "best.yaml"


@dataclass(frozen=True)
class Tuned:
    best: Recipe
    file: Location
    trials: dict[str, list[Trial]]


def tune(
    recipe: Recipe, corpus: Corpus, out: Address | None = None, parent: Run | None = None
) -> Tuned:
    """Writes `out`/best.yaml, and the trials under `out`/search/MEMBER."""
    spaces = required_spaces(recipe)
    corpus = without_inherited_rows(corpus, recipe.members.values())
    identities = {
        name: identity_on(corpus, recipe.members[name].identity())
        | search_identity(recipe.search, space)
        for name, space in spaces.items()
    }
    whole = identity_on(corpus, recipe.members_identity()) | {"searches": identities}
    root = output_folder(out, "tune", corpus, whole)
    check_best_recipe_is_ours(root)
    for name in spaces:
        check_claim(root / "search" / name, identities[name])
    layouts = check_tuning(recipe, spaces)

    file, trials = root / BEST_RECIPE, {}
    for name, space in spaces.items():
        folder = root / "search" / name
        with (
            claim(folder, identities[name]) as key,
            Run("tune", f"search {name}", key, parent) as run,
        ):
            # The recipe's values of the searched settings are not those that `best_f1` is for.
            settings = flatten(identities[name])
            fixed = {key: value for key, value in settings.items() if key not in space.describe()}
            run.params(fixed | {"data": corpus.describe()})
            run.tags(trials=recipe.search.trials, minutes=recipe.search.minutes)
            scheduler = Scheduler(recipe.members[name], recipe.search, space, folder)
            _run_search(name, scheduler, recipe, corpus, layouts[name], run)
            _record_result(name, scheduler, run)
            trials[name] = scheduler.trials
            best = best_recipe(recipe, trials)
            file.write_text(best.dump())
            run.artifact(file)
    return Tuned(best, file, trials)


def check_best_recipe_is_ours(folder: Location) -> None:
    """Unless a search of ours has run in the folder, a file of that name is the user's."""
    if not any(map(is_claimed, (folder / "search").children())):
        refuse_to_replace(folder, [BEST_RECIPE])


def required_spaces(recipe: Recipe) -> dict[str, Space]:
    if recipe.search.space is None:
        raise UserError(f"The recipe {recipe.name} has no search. Give one, as in --space default.")
    spaces = spaces_for(recipe)
    if not spaces:
        raise UserError(f"No member has all the settings of the space {recipe.search.space}.")
    return spaces


def check_tuning(recipe: Recipe, spaces: dict[str, Space]) -> dict[str, Layout]:
    """Refuse what a backbone or the hardware can't honour. Gives each search's layout."""
    check_search(recipe, spaces)
    return {
        name: place_trials(recipe.members[name], recipe.resources, recipe.search.trials)
        for name in spaces
    }


def _run_search(
    name: str, scheduler: Scheduler, recipe: Recipe, corpus: Corpus, layout: Layout, parent: Run
) -> None:
    def follow(trial: Trial) -> None:
        run = Run("trial", trial.name, trial.key, parent)
        run.params(trial.params)
        monitor.follow(f"trial {trial.name}", trial.folder, run)

    def next_job() -> MemberJob | None:
        trial = scheduler.next_trial()
        if trial is None:
            return None
        follow(trial)
        member = scheduler.member_for(trial)
        job = create_job(name, trial.key, trial.folder, member, corpus, recipe.resources)
        return replace(job, hooks=scheduler.config_for(trial))

    def on_end(key: str) -> None:
        run, history = monitor.finish(key)
        if history.outcome == "complete" and history.stride:
            run.params({STRIDE: history.stride})
        scheduler.record_end(key, history)

    # Tokenising needs CPUs, and running trials may hold them all.
    for corner in scheduler.space.corners():
        if tokenisation := override(scheduler.member, corner).tokenisation():
            tokenised(corpus, tokenisation)

    with Monitor() as monitor:
        for trial in scheduler.trials:
            if trial not in scheduler.unfinished:  # MLflow may have missed its end.
                follow(trial)
                on_end(trial.key)
        if scheduler.has_work():
            coordinator = monitor.coordinator
            from codeprint.execution.tuner import run_trials

            for trial in scheduler.trials:  # New trials are pruned against these too.
                coordinator.publish(trial.key, trial.history)
            for note in scheduler.member.notes(corpus.labels):
                log.warning("%s: %s", name, note)
            log.info("Searching for %s (%s)", name, layout)
            retries = recipe.resources.retries
            run_trials(scheduler.member, next_job, on_end, layout, coordinator, retries)
    scheduler.clean_up()


def _record_result(name: str, scheduler: Scheduler, run: Run) -> None:
    trials = scheduler.trials
    if not ranked(trials):
        raise RunError(f"Every trial of {name} failed. The first: {trials[0].history.reason}")
    run.metrics(gain(trials, scheduler.member))
    run.tags(best_trial=ranked(trials)[0].name)
    for file in write_summary(scheduler.folder, scheduler.space, trials):
        run.artifact(file)
    for trial in trials:
        if is_model(trial.folder):
            with Run("trial", trial.name, trial.key, run) as trial_run:
                trial_run.model(open_model(trial.folder))
