"""Output folders. Each records the identity of its run: all that decides the run's results.

A command with the same identity resumes in the folder, and any other is refused.
"""

import json
import uuid
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import Any

from codeprint.config import flatten
from codeprint.corpus.sources import Corpus
from codeprint.errors import UserError
from codeprint.execution import runtime
from codeprint.storage import UNFINISHED, Address, Location, digest, runs_root
from codeprint.storage.lock import LOCK, locked

CLAIM = "run.json"
IDENTITY = "facts"  # Its key in that file.
CHANGES_SHOWN = 4


def identity_on(corpus: Corpus, settings: Mapping[str, Any]) -> dict[str, Any]:
    """The identity of a run with these settings on this corpus."""
    return {"data": corpus.fingerprint, **settings}


def output_folder(
    out: Address | None, stage: str, corpus: Corpus, identity: Mapping[str, Any]
) -> Location:
    """`out`, or else a folder that is named after the run, so that the same command finds it."""
    if out is None:
        return runs_root() / f"{stage}-{corpus.name}-{digest(identity)}"
    folder = Location.of(out)
    if folder.exists() and not folder.is_folder():
        raise UserError(f"{folder} is a file, and --out must be a folder.")
    return folder


def check_claim(folder: Location, identity: Mapping[str, Any], *, shared: bool = False) -> None:
    """Refuse a folder that another run has claimed or, unless `shared`, that holds anything."""
    if folder.is_folder() and (folder / CLAIM).exists():
        _refuse_changes(folder, identity)
        return
    is_file = folder.exists() and not folder.is_folder()
    contents = [] if is_file or shared else folder.children()
    if is_file or any(not one.name.endswith((UNFINISHED, LOCK)) for one in contents):
        raise UserError(f"{folder} already holds something else. Choose another --out.")


@contextmanager
def claim(folder: Location, identity: Mapping[str, Any], *, shared: bool = False) -> Iterator[str]:
    """Hold `folder` for a run. Gives the run's key, which a resume gets again."""
    check_claim(folder, identity, shared=shared)
    runtime.require_shared(folder, "Set --out to")
    with locked(folder):
        if not (folder / CLAIM).exists():
            (folder / CLAIM).write_json({"key": uuid.uuid4().hex, IDENTITY: flatten(identity)})
        yield (folder / CLAIM).read_json()["key"]


def _refuse_changes(folder: Location, identity: Mapping[str, Any]) -> None:
    old = (folder / CLAIM).read_json()[IDENTITY]
    new = json.loads(json.dumps(flatten(identity)))  # As it would be stored.
    changes = [
        "the data has changed" if key == "data" else f"{key} was {old.get(key)}, now {new.get(key)}"
        for key in old | new
        if old.get(key) != new.get(key)
    ]
    if len(changes) > CHANGES_SHOWN:
        changes[CHANGES_SHOWN:] = [f"and {len(changes) - CHANGES_SHOWN} more"]
    if changes:
        raise UserError(
            f"{folder} holds a different run: {'; '.join(changes)}. "
            "Choose another --out, or delete that folder."
        )
