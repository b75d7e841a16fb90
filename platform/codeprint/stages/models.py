"""Finds the model, or the members, that a command's argument names."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

from codeprint import tracking
from codeprint.config import Recipe
from codeprint.errors import UserError
from codeprint.model.store import SavedMember, SavedModel, copy_model, is_model, open_model
from codeprint.recipe import override
from codeprint.search.trials import champions, read_trials
from codeprint.stages.folders import digest
from codeprint.storage import Location, runs_root

FREE_AFTER_TRAINING = ("windows.stride", "windows.limit", "train.precision", "ensemble.vote")
IN_MLFLOW = ("runs:/", "models:/")


def find_model(address: str | Location) -> SavedModel:
    if not str(address).startswith(IN_MLFLOW):
        folder = Location.of(address)
        in_pipeline = folder.is_folder() and not is_model(folder) and is_model(folder / "model")
        return open_model(folder / "model" if in_pipeline else folder)
    with tracking.downloaded(str(address)) as download:
        model = open_model(download)
        cached = runs_root() / "cache" / f"model-{digest(model.identity())}"  # Workers see this.
        if not is_model(cached):
            copy_model(model, cached)
    return open_model(cached)


def find_members(address: str | Location) -> list[SavedMember]:
    """Of a model, all. Of `train`'s folder, each. Of a search, the best on each backbone."""
    if not str(address).startswith(IN_MLFLOW):
        folder = Location.of(address)
        if folder.is_folder() and not is_model(folder):
            if (folder / "members").is_folder():
                return [m for one in (folder / "members").children() for m in find_members(one)]
            folders = [f for f in (folder / "search").children() or [folder] if f.is_folder()]
            if searches := [trials for one in folders if (trials := read_trials(one))]:
                if not all(map(champions, searches)):
                    raise UserError(f"The search in {folder} has no complete trial yet.")
                return [member for trials in searches for member in champions(trials)]
    return list(find_model(address).members.values())


def adjusted(model: SavedModel, overrides: Mapping[str, Any]) -> tuple[SavedModel, Recipe]:
    """`model` with the overrides that make sense after training, and its recipe."""
    own = Recipe(model.folder.name, {name: m.settings for name, m in model.members.items()})
    recipe = override(own, {"ensemble.vote": model.vote, **overrides})
    for key in overrides:
        if not key.endswith(FREE_AFTER_TRAINING) and not (
            key == "members" or key.startswith(("data.", "resources."))
        ):
            raise UserError(
                f"{key} can't change after training. These can: members, "
                f"{', '.join(FREE_AFTER_TRAINING)}, data.* and resources.*."
            )
    members = {name: replace(model.members[name], settings=s) for name, s in recipe.members.items()}
    return SavedModel(model.folder, members, recipe.ensemble.vote), recipe
