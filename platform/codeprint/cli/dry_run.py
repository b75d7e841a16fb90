"""What `--dry-run` prints: the settings as YAML, with the resources in comments."""

from collections.abc import Mapping
from typing import TYPE_CHECKING

from codeprint.config import Data
from codeprint.corpus.raw import locate, open_raw
from codeprint.corpus.readers import hub
from codeprint.execution.placement import place_members, place_trials
from codeprint.recipes.recipe import Recipe

if TYPE_CHECKING:
    from codeprint.search.space import Space


def check_corpus(source: str, data: Data) -> None:
    """Refuse files that the real run could not read. Nothing is downloaded or written."""
    if _is_at_hand(source):
        open_raw(source, data)


def check_exists(*sources: str) -> None:
    for source in filter(_is_at_hand, sources):
        locate(source)


def _is_at_hand(source: str) -> bool:
    return source != "demo" and hub.name_of(source) is None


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
