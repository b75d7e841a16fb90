"""Trains each member of a recipe, side by side."""

import logging
from contextlib import ExitStack
from dataclasses import asdict
from typing import Any

from codeprint import runtime
from codeprint.config import Recipe
from codeprint.corpus.sources import Corpus
from codeprint.errors import RunError
from codeprint.layout import Layout
from codeprint.model.store import AnyMember, SavedLight, is_model, open_model
from codeprint.stages.folders import check_claim, claim, facts_of, output_folder
from codeprint.stages.prepare import check_members, describe, tokenised
from codeprint.stages.watch import Watch
from codeprint.stages.workers import cause_of, launch, release
from codeprint.storage import Location
from codeprint.tracking import Run, flush
from codeprint.training.job import History, Job

log = logging.getLogger(__name__)


def layout_for(recipe: Recipe, runs: int | None = None) -> Layout:
    batch = min((member.train.batch for member in recipe.members.values()), default=0)
    return runtime.layout(recipe.resources, runs or len(recipe.members) or 1, batch)


def recipe_facts(recipe: Recipe, corpus: Corpus) -> dict[str, Any]:
    return facts_of(recipe, corpus) | {"light": recipe.light}


def member_facts(recipe: Recipe, name: str, corpus: Corpus) -> dict[str, Any]:
    """What decides one member's result."""
    own = asdict(recipe.members[name]) if name in recipe.members else {"kind": name}
    return {"data": corpus.fingerprint} | own


def train(
    recipe: Recipe, corpus: Corpus, out: str | Location | None = None, parent: Run | None = None
) -> list[AnyMember]:
    """Writes `out`/members/NAME. A finished member is kept, and an unfinished one goes on."""
    root = output_folder(out, "train", corpus, recipe_facts(recipe, corpus)) / "members"
    facts = {name: member_facts(recipe, name, corpus) for name in recipe.everyone}
    for name in facts:
        check_claim(root / name, facts[name])
    check_members(recipe.members.values())
    layout_for(recipe)

    with ExitStack() as stack:
        keys = {name: stack.enter_context(claim(root / name, facts[name])) for name in facts}
        if parent is None:
            stack.callback(flush)
        _train_light({name: keys[name] for name in recipe.light}, root, corpus, parent)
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
    return [open_model(root / name).members[name] for name in recipe.everyone]


def _train_light(keys: dict[str, str], root: Location, corpus: Corpus, parent: Run | None) -> None:
    with ExitStack() as stack:
        runs = {n: stack.enter_context(Run("train", n, key, parent)) for n, key in keys.items()}
        if unfinished := [name for name in keys if not is_model(root / name)]:
            from codeprint.stages.light import train_light

            made = {n: {"data": corpus.fingerprint, "run": keys[n]} for n in unfinished}
            drafts = [SavedLight(root / n, n, n, corpus.labels, made[n]) for n in unfinished]
            train_light(drafts, corpus)
        for name, run in runs.items():
            model = open_model(root / name)
            score = model.members[name].provenance["macro_f1"]
            log.info("%s: validation macro F1 %.3f", name, score)
            run.params({"kind": name} | describe(corpus))
            run.metrics({"macro_f1": score})
            run.model(model)


def _run_all(jobs: list[Job], layout: Layout, watch: Watch) -> None:
    runtime.start()
    import ray

    log.info("Training %s (%s)", ", ".join(job.name for job in jobs), layout)
    waiting = jobs[::-1]
    running: dict[ray.ObjectRef[str], Job] = {}
    try:
        while waiting or running:
            while waiting and len(running) < layout.parallel:
                job = waiting.pop()
                running[launch(job, layout)] = job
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
