"""Trains each member of a recipe, side by side."""

import logging
from contextlib import ExitStack
from dataclasses import asdict

from codeprint import runtime
from codeprint.config import Recipe
from codeprint.corpus.sources import Corpus
from codeprint.errors import RunError
from codeprint.layout import Layout
from codeprint.model.store import SavedMember, open_member, open_model
from codeprint.stages.folders import check_claim, claim, facts_of, output_folder
from codeprint.stages.prepare import check_members, describe, tokenised
from codeprint.stages.watch import Watch
from codeprint.stages.workers import cause_of, release, run_job
from codeprint.storage import Location
from codeprint.tracking import Run, flush
from codeprint.training.job import History, Job

log = logging.getLogger(__name__)


def layout_for(recipe: Recipe, runs: int | None = None) -> Layout:
    batch = min(member.train.batch for member in recipe.members.values())
    return runtime.layout(recipe.resources, runs or len(recipe.members), batch)


def train(
    recipe: Recipe, corpus: Corpus, out: str | Location | None = None, parent: Run | None = None
) -> list[SavedMember]:
    """Writes `out`/members/NAME. A finished member is kept, and an unfinished one goes on."""
    root = output_folder(out, "train", corpus, facts_of(recipe, corpus)) / "members"
    facts = {name: {"data": corpus.fingerprint} | asdict(m) for name, m in recipe.members.items()}
    for name in recipe.members:
        check_claim(root / name, facts[name])
    check_members(recipe.members.values())
    layout_for(recipe)

    with ExitStack() as stack:
        keys = {name: stack.enter_context(claim(root / name, facts[name])) for name in facts}
        if parent is None:
            stack.callback(flush)
        watch, jobs = stack.enter_context(Watch()), []
        for name, member in recipe.members.items():
            run = Run("train", name, keys[name], parent)
            run.params(asdict(member) | describe(corpus))
            watch.follow(root / name, name, run)
            if History.read(root / name).outcome == "complete":
                _publish(watch, root / name)
            else:
                data = tokenised(member, corpus)
                jobs.append(Job(name, keys[name], root / name, member, data, recipe.resources))
        if jobs:
            _run_all(jobs, layout_for(recipe, len(jobs)), watch)
    for name in recipe.members:
        if (history := History.read(root / name)).outcome != "complete":
            raise RunError(f"Training {name} failed: {history.reason}")
    return [open_member(root / name) for name in recipe.members]


def _run_all(jobs: list[Job], layout: Layout, watch: Watch) -> None:
    runtime.start()
    import ray

    log.info("Training %s (%s)", ", ".join(job.name for job in jobs), layout)
    launch, waiting = ray.remote(num_cpus=0, max_retries=0)(run_job), jobs[::-1]
    running: dict[ray.ObjectRef[str], Job] = {}
    try:
        while waiting or running:
            while waiting and len(running) < layout.parallel:
                job = waiting.pop()
                running[launch.remote(job, layout)] = job
            [done], _ = ray.wait(list(running))
            job = running.pop(done)
            try:
                release(job, ray.get(done))
            except ray.exceptions.RayError as error:
                release(job, cause_of(error))
            _publish(watch, job.folder)
    finally:
        for unfinished, job in running.items():
            ray.cancel(unfinished, force=True)
            release(job, "")


def _publish(watch: Watch, folder: Location) -> None:
    run = watch.finish(folder)
    if History.read(folder).outcome == "complete":
        run.model(open_model(folder))
