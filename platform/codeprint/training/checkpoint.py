"""One file holds all that a resume needs, the best epoch's weights included.

The file is replaced whole, so its step number always belongs to its weights, even after a kill.
"""

import uuid
from dataclasses import asdict
from typing import Any
from zipfile import BadZipFile, ZipFile

import torch
from torch import Tensor

from codeprint.errors import DamagedFile, RunError
from codeprint.formats import too_new
from codeprint.nn.backbone_files import load_torch_file
from codeprint.storage import UNFINISHED, Location
from codeprint.training.history import History
from codeprint.training.learner import Learner

FILE = "checkpoint.pt"
FORMAT = 1
Weights = dict[str, Tensor]


def save(folder: Location, learner: Learner, history: History, best: Weights) -> None:
    state = {"learner": learner.state_dict(), "history": asdict(history), "best": best}
    try:
        with (folder / FILE).create() as stream:
            torch.save({"format": FORMAT, **state}, stream)
    except (OSError, RuntimeError) as error:
        # torch hides the OSError of a failed write behind an error about a position in the file.
        cause = error.__context__ if isinstance(error.__context__, OSError) else error
        raise RunError(
            f"Can't write {folder / FILE}: {str(cause).rstrip('.')}. Any earlier checkpoint is "
            "whole, and the same command goes on from it."
        ) from error


def exists(folder: Location) -> bool:
    return (folder / FILE).exists()


def restore(folder: Location, learner: Learner) -> tuple[History, Weights]:
    """Load the checkpoint into `learner`. Without one, the run is at its start."""
    if not exists(folder):
        return History(), {}
    state = _read(folder / FILE)
    learner.load_state_dict(state["learner"])
    return History.from_saved(state["history"]), state["best"]


def _read(file: Location) -> dict[str, Any]:
    try:
        with file.reading(), file.on_disk() as path:
            state = load_torch_file(path, "cpu")
            with ZipFile(path) as archive:
                if damaged := archive.testzip():  # torch writes checksums, but doesn't check them.
                    raise BadZipFile(f"{damaged} has the wrong checksum")
            is_newer = state["format"] > FORMAT
    except DamagedFile as error:
        raise DamagedFile(f"{error} If you delete it, training starts afresh.") from error
    if is_newer:
        raise too_new(file)
    return state


def share(folder: Location, learner: Learner, history: History, best: Weights) -> None:
    """Leave a checkpoint in `folder` for other runs to start from, unless one is already there.

    Two runs can get here together, and S3 can't refuse the second. So each writes under a name of
    its own, and no file is ever replaced while another run reads it.
    """
    if find_shared(folder) is None:
        save(folder / uuid.uuid4().hex, learner, history, best)


def find_shared(folder: Location) -> Location | None:
    """The folder of a checkpoint that `share` left, or that version 0.1.0 left in `folder`."""
    return next((one for one in (folder, *folder.children()) if exists(one)), None)


def discard(folder: Location) -> None:
    (folder / FILE).remove()
    remove_drafts(folder)


def remove_drafts(folder: Location) -> None:
    """Remove the files that a kill left half written."""
    for file in folder.children():
        if file.name.endswith(UNFINISHED):
            file.remove()
