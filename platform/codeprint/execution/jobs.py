"""Makes the job that trains a member, and runs several such jobs side by side."""

import logging
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any

from codeprint.config import Resources
from codeprint.corpus.row_hashes import row_hashes_file
from codeprint.corpus.sources import Corpus
from codeprint.execution import runtime, workers
from codeprint.execution.coordinator import Coordinator
from codeprint.execution.failures import cause_of
from codeprint.execution.monitor import Monitor
from codeprint.execution.placement import place_members
from codeprint.execution.tokenising import tokenised
from codeprint.execution.workers import MemberJob
from codeprint.members.interface import Member
from codeprint.storage import Location
from codeprint.training.job import Job

log = logging.getLogger(__name__)


def create_job(
    name: str, key: str, folder: Location, member: Member, corpus: Corpus, resources: Resources
) -> MemberJob:
    """This tokenises the corpus, if the member reads tokens that are not yet in the cache."""
    tokenisation = member.tokenisation()
    data = tokenised(corpus, tokenisation) if tokenisation else corpus
    return Job(name, key, folder, member, data, row_hashes_file(corpus.train), resources)


def run_jobs(jobs: Sequence[MemberJob], monitor: Monitor, on_end: Callable[[str], None]) -> None:
    """`on_end` gets the key of each job as it ends, however it does."""
    light: dict[object, list[MemberJob]] = {}
    for job in jobs:
        if not job.member.uses_gpu:
            light.setdefault(job.member.fit, []).append(job)
    for together in light.values():
        _run_on_driver(together)
        for job in together:
            on_end(job.key)
    if on_workers := [job for job in jobs if job.member.uses_gpu]:
        _run_on_workers(on_workers, monitor.coordinator, on_end)


def _run_on_driver(jobs: Sequence[MemberJob]) -> None:
    runtime.start()
    from codeprint.execution.streams import RayStreams

    log.info("Training %s", ", ".join(job.name for job in jobs))
    jobs[0].member.fit(jobs, RayStreams(), gpu=False)


def _run_on_workers(
    jobs: Sequence[MemberJob], coordinator: Coordinator, on_end: Callable[[str], None]
) -> None:
    import ray

    layout = place_members([job.member for job in jobs], jobs[0].resources)
    log.info("Training %s (%s)", ", ".join(job.name for job in jobs), layout)
    # Ray Train blocks its caller, so each run is driven by a task beside this process.
    drive = ray.remote(num_cpus=0, max_retries=0, label_selector=runtime.this_node())(workers.drive)
    waiting = list(jobs)
    running: dict[Any, MemberJob] = {}
    try:
        while waiting or running:
            while waiting and len(running) < layout.parallel:
                job = waiting.pop(0)
                own_layout = (
                    layout if job.member.data_parallel_batch else replace(layout, workers=1)
                )
                running[drive.remote(job, own_layout, coordinator)] = job
            ended, _ = ray.wait(list(running), timeout=1)
            runtime.require_alive()
            if not ended:
                continue
            [done] = ended
            job = running.pop(done)
            try:
                failure = ray.get(done)
            except ray.exceptions.RayError as error:
                failure = cause_of(error)
            workers.clean_up(job, coordinator, failure)
            on_end(job.key)
    finally:
        if not runtime.dead_daemon():
            for unfinished, job in running.items():
                ray.cancel(unfinished, force=True)
                workers.clean_up(job, coordinator, "")
