"""What `--dry-run` prints: the settings as YAML, with the resources in comments."""

from collections.abc import Mapping
from typing import TYPE_CHECKING

from codeprint.execution.placement import place_members, place_trials
from codeprint.recipes.recipe import Recipe

if TYPE_CHECKING:
    from codeprint.search.space import Space


def print_plan(settings: str, *notes: str) -> None:
    print(settings + "".join(f"# {note}\n" for note in notes), end="")


def search_notes(recipe: Recipe, spaces: Mapping[str, "Space"]) -> list[str]:
    notes = []
    for name, space in spaces.items():
        notes += [f"search {name}: {key} {text}" for key, text in space.describe().items()]
        layout = place_trials(recipe.members[name], recipe.resources, recipe.search.trials)
        notes.append(f"trials: {layout}")
    return notes


def training_note(recipe: Recipe) -> str:
    return f"members: {place_members(recipe.members.values(), recipe.resources)}"
