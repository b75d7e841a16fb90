"""Output folders. Each records the identity of its run: all that decides the run's results.

A command with the same identity resumes in the folder, and any other is refused.
"""

import json
import uuid
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from typing import Any

from codeprint.config import Data, default_of, flatten
from codeprint.corpus.readers.folders import would_be_read
from codeprint.corpus.sources import Corpus
from codeprint.errors import DamagedFile, UserError
from codeprint.execution import runtime
from codeprint.storage import Address, Location, digest, is_scratch, runs_root
from codeprint.storage.lock import locked

CLAIM = "run.json"
IDENTITY = "facts"  # Its key in that file.
CHANGES_SHOWN = 4
NOT_SET = "not set"


def identity_on(corpus: Corpus, settings: Mapping[str, Any]) -> dict[str, Any]:
    """The identity of a run with these settings on this corpus."""
    return {"data": corpus.identity, **settings}


def output_folder(
    out: Address | None, stage: str, corpus: Corpus, identity: Mapping[str, Any]
) -> Location:
    """`out`, or else a folder that is named after the run, so that the same command finds it."""
    if out is None:
        return runs_root() / f"{stage}-{corpus.name}-{digest(identity)}"
    folder = Location.of(out)
    if folder.exists() and not folder.is_folder():
        raise UserError(f"{folder} is a file, and --out must be a folder.")
    check_apart_from_corpus(folder, corpus)
    return folder


def check_apart_from_corpus(folder: Location, corpus: Corpus) -> None:
    """Refuse an output folder that would be read as a split of the corpus, or as a part of one."""
    home, data = corpus.train.folder, Data(code_column=corpus.train.code_column)
    if home and would_be_read(folder, home, data):
        raise UserError(f"{folder} would lie among the data in {home}. Choose another --out.")


def is_claimed(folder: Location) -> bool:
    """Whether codeprint has marked the folder as its own."""
    return _read_claim(folder) is not None


def check_claim(folder: Location, identity: Mapping[str, Any], *, shared: bool = False) -> None:
    """Refuse a folder that another run has claimed or, unless `shared`, that holds anything."""
    if claimed := _read_claim(folder):
        _refuse_changes(folder, claimed[IDENTITY], identity)
        return
    if folder.exists() and not folder.is_folder():
        raise UserError(f"{folder} already holds something else. Choose another --out.")
    refuse_to_replace(folder, [CLAIM])
    if not shared and not all(is_scratch(one.name) for one in folder.children()):
        raise UserError(f"{folder} already holds something else. Choose another --out.")


def refuse_to_replace(folder: Location, names: Iterable[str]) -> None:
    """For a folder in which files with these names can't be ours."""
    for name in names:
        if (folder / name).exists():
            raise UserError(
                f"{folder} already holds something else, and its {name} would be replaced. "
                "Choose another --out."
            )


@contextmanager
def claim(folder: Location, identity: Mapping[str, Any], *, shared: bool = False) -> Iterator[str]:
    """Hold `folder` for a run. Gives the run's key, which a resume gets again."""
    check_claim(folder, identity, shared=shared)
    runtime.require_shared(folder, "Set --out to")
    with locked(folder):
        if not (folder / CLAIM).exists():
            (folder / CLAIM).write_json({"key": uuid.uuid4().hex, IDENTITY: flatten(identity)})
        yield (folder / CLAIM).read_json()["key"]


def _read_claim(folder: Location) -> dict[str, Any] | None:
    """None unless the folder has a claim. Other tools write files of the same name."""
    if not (folder.is_folder() and (folder / CLAIM).is_file()):
        return None
    try:
        claimed = (folder / CLAIM).read_json()
    except DamagedFile:
        return None
    is_ours = isinstance(claimed, dict) and set(claimed) == {"key", IDENTITY}
    return claimed if is_ours and isinstance(claimed[IDENTITY], dict) else None


def _refuse_changes(folder: Location, old: dict[str, Any], identity: Mapping[str, Any]) -> None:
    new = flatten(identity)
    changes = []
    for key in old | new:
        # A run from before a setting existed had that setting's default.
        default = NOT_SET if "space." in key else default_of(key, NOT_SET)
        was, now = (json.loads(json.dumps(one.get(key, default))) for one in (old, new))
        if was != now:
            changes.append(
                "the data has changed" if key == "data" else f"{key} was {was}, now {now}"
            )
    if len(changes) > CHANGES_SHOWN:
        changes[CHANGES_SHOWN:] = [f"and {len(changes) - CHANGES_SHOWN} more"]
    if changes:
        raise UserError(
            f"{folder} holds a different run: {'; '.join(changes)}. "
            "Choose another --out, or delete that folder."
        )
