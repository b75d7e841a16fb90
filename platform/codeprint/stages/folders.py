"""Output folders. Each records what it was made from, so that the same command resumes it and
another is refused."""

import hashlib
import json
import uuid
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import asdict
from typing import Any

from codeprint import runtime
from codeprint.config import Recipe, flatten
from codeprint.corpus.sources import Corpus
from codeprint.errors import UserError
from codeprint.lock import LOCK, locked
from codeprint.storage import UNFINISHED, Location, runs_root

CLAIM = "run.json"
BUDGETS = ("trials", "minutes")


def digest(facts: Mapping[str, Any], length: int = 8) -> str:
    return hashlib.sha256(json.dumps(facts, sort_keys=True).encode()).hexdigest()[:length]


def facts_of(recipe: Recipe, corpus: Corpus) -> dict[str, Any]:
    """What decides the members' results. Budgets and resources don't."""
    members = {name: asdict(member) for name, member in recipe.members.items()}
    return {"data": corpus.fingerprint, "members": members}


def output_folder(
    out: str | Location | None, stage: str, corpus: Corpus, facts: Mapping[str, Any]
) -> Location:
    if out is None:
        return runs_root() / f"{stage}-{corpus.name}-{digest(facts)}"
    folder = Location.of(out)
    if folder.exists() and not folder.is_folder():
        raise UserError(f"{folder} is a file, and --out must be a folder.")
    return folder


def check_claim(folder: Location, facts: Mapping[str, Any], *, shared: bool = False) -> None:
    """Refuse a folder that was made from other facts or, unless `shared`, by something else."""
    if not (folder.is_folder() and (folder / CLAIM).exists()):
        is_file = folder.exists() and not folder.is_folder()
        others = [] if is_file or shared else folder.children()
        if is_file or any(not other.name.endswith((UNFINISHED, LOCK)) for other in others):
            raise UserError(f"{folder} already holds something else. Choose another --out.")
        return
    old, new = (folder / CLAIM).read_json()["facts"], json.loads(json.dumps(flatten(facts)))
    changes = [
        "the data has changed" if key == "data" else f"{key} was {old.get(key)}, now {new.get(key)}"
        for key in old | new
        if old.get(key) != new.get(key)
    ]
    if changes:
        more = f"; and {len(changes) - 4} more" if len(changes) > 4 else ""
        raise UserError(
            f"{folder} holds a different run: {'; '.join(changes[:4])}{more}. "
            "Choose another --out, or delete that folder."
        )


@contextmanager
def claim(folder: Location, facts: Mapping[str, Any], *, shared: bool = False) -> Iterator[str]:
    """Hold `folder` for a run with these facts. Gives its key, which a resume gets again."""
    check_claim(folder, facts, shared=shared)
    runtime.require_shared(folder, "Set --out to")
    with locked(folder):
        if not (folder / CLAIM).exists():
            (folder / CLAIM).write_json({"key": uuid.uuid4().hex, "facts": flatten(facts)})
        yield (folder / CLAIM).read_json()["key"]
