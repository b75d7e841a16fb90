"""Which members of a recipe are searched, and the recipe that their best trials make."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

from codeprint.config import Search, identity_of
from codeprint.members.interface import Member
from codeprint.recipes.overrides import keys_of, override, setting_of
from codeprint.recipes.recipe import Recipe
from codeprint.search.space import Space, load_space, settings_in_space
from codeprint.search.trials import Trial, ranked

# These may change when a search is resumed. The space counts by its content, not by its name.
NOT_IN_IDENTITY = ("trials", "minutes", "space", "members")


def spaces_for(recipe: Recipe) -> dict[str, Space]:
    """The checked space of each member to search. It is empty if there is nothing to search.

    Unless the recipe names the members, it is the first that has every setting in the space.
    """
    source = recipe.search.space
    if source is None:
        return {}
    wanted = settings_in_space(source)
    able = [name for name, member in recipe.members.items() if wanted <= set(keys_of(member))]
    names = recipe.search.members or able[:1]
    return {name: load_space(source, recipe.members[name]) for name in names}


def search_identity(search: Search, space: Space) -> dict[str, Any]:
    """Beside the member and the data, all that decides what a search's trials find."""
    rules = {key: value for key, value in identity_of(search).items() if key not in NOT_IN_IDENTITY}
    return {"search": rules, "space": space.describe()}


def check_search(recipe: Recipe, spaces: Mapping[str, Space]) -> None:
    """Refuse now any result that some member would refuse after the search."""
    unchanged: dict[str, dict[str, Any]] = {name: {} for name in spaces}
    for name, space in spaces.items():
        for corner in space.corners():
            for member in _tuned_members(recipe, unchanged | {name: corner}).values():
                member.tokenisation()


def best_recipe(recipe: Recipe, trials: Mapping[str, list[Trial]]) -> Recipe:
    found = {name: ranked(own)[0].settings for name, own in trials.items()}
    search = replace(recipe.search, space=None)
    return replace(recipe, members=_tuned_members(recipe, found), search=search)


def _tuned_members(recipe: Recipe, found: Mapping[str, dict[str, Any]]) -> dict[str, Member]:
    """The members, with the settings that were `found` for those that were searched.

    Any other member follows the first searched one if it is of the same kind, in each setting in
    which the two agreed.
    """
    first = next(iter(found))
    leader = recipe.members[first]

    def following(member: Member) -> dict[str, Any]:
        if member.kind != leader.kind:
            return {}
        agreed = [key for key in found[first] if setting_of(member, key) == setting_of(leader, key)]
        return {key: found[first][key] for key in agreed}

    return {
        name: override(member, found[name] if name in found else following(member))
        for name, member in recipe.members.items()
    }
