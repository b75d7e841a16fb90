"""Finds the model, or the members, that a command's argument names."""

from codeprint.ensembles.model import SavedModel, open_model
from codeprint.errors import UserError
from codeprint.formats import is_model
from codeprint.members.interface import SavedMember
from codeprint.search.trials import best_per_backbone, read_trials
from codeprint.storage import Address, Location, cache_root, digest
from codeprint.tracking.packaging import downloaded

IN_MLFLOW = ("runs:/", "models:/")


def find_model(address: Address) -> SavedModel:
    """The model in a folder, in a pipeline's folder, or in MLflow."""
    if str(address).startswith(IN_MLFLOW):
        return _from_mlflow(str(address))
    folder = Location.of(address)
    in_pipeline = folder.is_folder() and not is_model(folder) and is_model(folder / "model")
    return open_model(folder / "model" if in_pipeline else folder)


def find_members(address: Address) -> list[SavedMember]:
    """All the members of a model or of `train`'s folder, or a search's best on each backbone."""
    if not str(address).startswith(IN_MLFLOW):
        folder = Location.of(address)
        if folder.is_folder() and not is_model(folder):
            if (folder / "members").is_folder():
                trained = (folder / "members").children()
                return [member for one in trained for member in find_members(one)]
            if searched := _best_of_searches(folder):
                return searched
    return list(find_model(address).members.values())


def _best_of_searches(folder: Location) -> list[SavedMember]:
    """`folder` is that of `tune`, or of one member's search."""
    members = []
    for search in (folder / "search").children() or [folder]:
        trials = read_trials(search) if search.is_folder() else []
        best = best_per_backbone(trials)
        if trials and not best:
            raise UserError(f"The search in {folder} has no complete trial yet.")
        members += best
    return members


def _from_mlflow(address: str) -> SavedModel:
    """The model is copied into the cache, where workers can read it too."""
    with downloaded(address) as download:
        model = open_model(download)
        cached = cache_root() / f"model-{digest(model.identity())}"
        if not is_model(cached):
            model.copy_to(cached)
    return open_model(cached)
