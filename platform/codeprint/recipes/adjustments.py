"""The overrides that make sense for a model that is already trained."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any

from codeprint.config import Data, Ensemble, Resources
from codeprint.ensembles.model import SavedModel
from codeprint.errors import UserError
from codeprint.members.interface import SavedMember
from codeprint.members.kinds import KINDS
from codeprint.recipes.overrides import (
    check_ensemble_settings,
    choose_members,
    keys_of,
    override,
    override_section,
    sort_settings,
)
from codeprint.recipes.recipe import dump_settings

SECTIONS = {"ensemble.": Ensemble, "data.": Data, "resources.": Resources}


@dataclass(frozen=True)
class Adjusted:
    """A model with its overrides applied, and the other settings of the command."""

    model: SavedModel
    data: Data
    resources: Resources

    def dump(self) -> str:
        members = {name: member.settings for name, member in self.model.members.items()}
        return dump_settings(
            members=members, data=self.data, ensemble=self.model.ensemble, resources=self.resources
        )


def adjust(model: SavedModel, overrides: Mapping[str, Any]) -> Adjusted:
    _refuse_fixed_settings(overrides)
    kinds = {name: type(member.settings) for name, member in model.members.items()}
    others = [key for prefix, section in SECTIONS.items() for key in keys_of(section, prefix)]
    by_member, rest = sort_settings([overrides], kinds, ["members", *others])

    members = {}
    for name in choose_members(list(kinds), rest.get("members", list(kinds))):
        member = model.members[name]
        settings = override(member.settings, by_member[name], f"members.{name}.")
        members[name] = replace(member, settings=settings)
    ensemble = override_section(model.ensemble, "ensemble", rest)
    check_ensemble_settings(ensemble)
    changed = replace(model, members=members, ensemble=ensemble)
    if ensemble.vote == "learned" and not model.awaits_fitting:
        _check_learned_vote(model, changed)

    data = override_section(Data(), "data", rest)
    return Adjusted(changed, data, override_section(Resources(), "resources", rest))


def _refuse_fixed_settings(overrides: Mapping[str, Any]) -> None:
    adjustable = tuple(dict.fromkeys(key for kind in KINDS.values() for key in kind.adjustable))
    for key in overrides:
        if not (key == "members" or key.endswith(adjustable) or key.startswith(tuple(SECTIONS))):
            raise UserError(
                f"{key} can't change after training. These can: members, "
                f"{', '.join(adjustable)}, ensemble.*, data.* and resources.*."
            )


def _check_learned_vote(saved: SavedModel, changed: SavedModel) -> None:
    """Refuse changes under which the vote that `saved` has learned would not hold."""
    same_members = changed.members.keys() == saved.members.keys()
    same_human = changed.ensemble.human == saved.ensemble.human
    if not (saved.fitted_on and same_members and same_human):
        raise UserError(
            f"{saved.folder} has no learned vote for these members and this ensemble.human. Fit "
            "one with `codeprint ensemble`, or set ensemble.vote=soft."
        )
    rate = changed.ensemble.false_accusations
    if not rate:
        return
    for name, member in changed.members.items():
        if _beyond_rounding(member) != _beyond_rounding(saved.members[name]):
            raise UserError(
                f"ensemble.false_accusations={rate} holds only for the settings that the vote was "
                f"fitted with, and these change the scores of {name}. Fit a new one with "
                f"`codeprint ensemble {saved.folder} --data CORPUS`, and give it the same "
                "overrides and that rate."
            )
    saved.learned_vote().combiner.threshold(rate)  # It refuses a rate that it can't bound.


def _beyond_rounding(member: SavedMember) -> dict[str, Any]:
    """Its scoring settings but for the precision, which also varies with the hardware."""
    return member.settings.scoring_identity() | {"precision": None}
