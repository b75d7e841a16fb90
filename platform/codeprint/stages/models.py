"""Finds the model, or the members, that a command's argument names."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

from codeprint import tracking
from codeprint.config import Recipe
from codeprint.errors import UserError
from codeprint.inference.combiner import Combiner
from codeprint.model.store import COMBINER, AnyMember, SavedModel, copy_model, is_model, open_model
from codeprint.recipe import override
from codeprint.search.trials import champions, read_trials
from codeprint.stages.folders import digest
from codeprint.storage import Location, runs_root

FREE_AFTER_TRAINING = ("windows.stride", "windows.limit", "train.precision")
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


def find_members(address: str | Location) -> list[AnyMember]:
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
    for key in overrides:
        if not key.endswith(FREE_AFTER_TRAINING) and not (
            key == "members" or key.startswith(("ensemble.", "data.", "resources."))
        ):
            raise UserError(
                f"{key} can't change after training. These can: members, "
                f"{', '.join(FREE_AFTER_TRAINING)}, ensemble.*, data.* and resources.*."
            )
    encoders = {name: member.settings for name, member in model.encoders.items()}
    light = tuple(name for name in model.members if name not in encoders)
    recipe = override(
        Recipe(model.folder.name, encoders, light, ensemble=model.ensemble), overrides
    )
    kept = {name: one for name, one in model.members.items() if name in recipe.everyone}
    kept |= {name: replace(model.encoders[name], settings=s) for name, s in recipe.members.items()}
    changed = replace(model, members=kept, ensemble=recipe.ensemble)
    if changed.ensemble.vote == "learned" and _is_saved(model):
        _check_combiner(model, changed)
    return changed, recipe


def _is_saved(model: SavedModel) -> bool:
    """Unlike a draft, whose learned vote is still to be fitted."""
    return bool(model.fitted_on) or model.ensemble.vote != "learned"


def _check_combiner(saved: SavedModel, changed: SavedModel) -> None:
    same = (changed.members.keys(), changed.ensemble.human) == (
        saved.members.keys(),
        saved.ensemble.human,
    )
    if not (saved.fitted_on and same):
        raise UserError(
            f"{saved.folder} has no learned vote for these members and this ensemble.human. Fit "
            "one with `codeprint ensemble`, or set ensemble.vote=soft."
        )
    if rate := changed.ensemble.false_accusations:
        Combiner(**(saved.folder / COMBINER).read_json()).threshold(rate)
