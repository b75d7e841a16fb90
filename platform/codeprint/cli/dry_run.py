"""What `--dry-run` prints: the settings as YAML, with the resources in comments."""

from collections.abc import Mapping
from typing import TYPE_CHECKING

from codeprint.config import Data
from codeprint.corpus.audit.contradictions import check_labels
from codeprint.corpus.raw import locate, open_raw
from codeprint.corpus.readers import hub
from codeprint.corpus.readers.tables import find_column
from codeprint.corpus.splits import no_column
from codeprint.errors import UserError
from codeprint.execution.placement import place_members, place_trials
from codeprint.recipes.recipe import Recipe

if TYPE_CHECKING:
    from codeprint.search.space import Space


def check_corpus(source: str, data: Data) -> None:
    """Refuse local files that the real run would. Of a bucket, only ask whether the data exists."""
    if _is_at_hand(source) and locate(source).is_local:
        raw = open_raw(source, data)
        errors, _ = check_labels(raw)
        if errors:
            raise UserError(" ".join(errors))
        first = raw.first_split
        if data.group_column and not find_column(first.schema, data.group_column):
            raise no_column(first.rows, first.schema, "group")


def check_exists(*sources: str) -> None:
    for source in filter(_is_at_hand, sources):
        locate(source)


def _is_at_hand(source: str) -> bool:
    """Whether it is there without being made or downloaded first."""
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
