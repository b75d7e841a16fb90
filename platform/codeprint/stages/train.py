"""Trains each member of a recipe."""

import logging
from contextlib import ExitStack
from dataclasses import asdict

from codeprint import tracking
from codeprint.corpus.sources import Corpus
from codeprint.ensembles.leakage import without_inherited_rows
from codeprint.ensembles.model import open_model
from codeprint.errors import RunError
from codeprint.execution.claims import check_claim, claim, identity_on, output_folder
from codeprint.execution.jobs import create_job, run_jobs
from codeprint.execution.monitor import Monitor
from codeprint.execution.placement import place_members
from codeprint.members.interface import SavedMember
from codeprint.members.kinds import open_member, read_history
from codeprint.recipes.recipe import Recipe
from codeprint.storage import Address, Location
from codeprint.tracking import Run

log = logging.getLogger(__name__)


def train(
    recipe: Recipe, corpus: Corpus, out: Address | None = None, parent: Run | None = None
) -> list[SavedMember]:
    """Writes `out`/members/NAME. A finished member is kept, and an unfinished one goes on."""
    corpus = without_inherited_rows(corpus, recipe.members.values())
    root = output_folder(out, "train", corpus, identity_on(corpus, recipe.members_identity()))
    folders = {name: root / "members" / name for name in recipe.members}
    identities = {name: identity_on(corpus, one.identity()) for name, one in recipe.members.items()}
    for name, folder in folders.items():
        check_claim(folder, identities[name])
    check_training(recipe)

    with ExitStack() as stack:
        keys = {
            name: stack.enter_context(claim(folders[name], identities[name])) for name in folders
        }
        if parent is None:
            stack.callback(tracking.flush)
        _train_claimed(recipe, corpus, folders, keys, parent)

    for name, folder in folders.items():
        history = read_history(folder)
        if history.outcome != "complete":
            raise RunError(f"Training {name} failed: {history.reason}")
    return [open_member(folder) for folder in folders.values()]


def check_training(recipe: Recipe) -> None:
    """Refuse settings that a backbone or the hardware can't honour."""
    recipe.tokenisations()
    place_members(recipe.members.values(), recipe.resources)


def _train_claimed(
    recipe: Recipe,
    corpus: Corpus,
    folders: dict[str, Location],
    keys: dict[str, str],
    parent: Run | None,
) -> None:
    folder_of = {keys[name]: folder for name, folder in folders.items()}

    def publish(key: str) -> None:
        run, history = monitor.finish(key)
        if history.outcome == "complete":
            run.model(open_model(folder_of[key]))

    with Monitor() as monitor:
        jobs = []
        for name, member in recipe.members.items():
            key, folder = keys[name], folders[name]
            run = Run("train", name, key, parent)
            run.params({"kind": member.kind, **asdict(member), "data": corpus.describe()})
            monitor.follow(name, folder, run)
            if read_history(folder).outcome == "complete":
                publish(key)
            else:
                for note in member.notes(corpus.labels):
                    log.warning("%s: %s", name, note)
                jobs.append(create_job(name, key, folder, member, corpus, recipe.resources))
        run_jobs(jobs, monitor, publish)
