"""One file holds all that a resume needs, the best epoch's weights included.

The file is replaced whole, so its step number always belongs to its weights, even after a kill.
"""

from dataclasses import asdict

import torch
from torch import Tensor

from codeprint.errors import RunError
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
    with (folder / FILE).on_disk() as file:
        state = torch.load(file, map_location="cpu", weights_only=True)
    learner.load_state_dict(state["learner"])
    return History.from_saved(state["history"]), state["best"]


def discard(folder: Location) -> None:
    (folder / FILE).remove()
    remove_drafts(folder)


def remove_drafts(folder: Location) -> None:
    """Remove the files that a kill left half written."""
    for file in folder.children():
        if file.name.endswith(UNFINISHED):
            file.remove()
