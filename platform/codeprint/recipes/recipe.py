"""A recipe: the members to train, and every other setting. It is read from and written as YAML."""

import json
import re
from collections.abc import Mapping
from dataclasses import MISSING, asdict, dataclass, field, fields, is_dataclass, replace
from pathlib import Path
from typing import Any

import yaml

from codeprint.config import Data, Ensemble, Report, Resources, Search, flatten
from codeprint.corpus.tokens.tokenizer import Tokenisation
from codeprint.errors import UserError, unknown
from codeprint.members.interface import Member
from codeprint.members.kinds import DEFAULT_KIND, KINDS
from codeprint.recipes.overrides import (
    Flat,
    as_list,
    build,
    check_ensemble_settings,
    choose_members,
    keys_of,
    sort_settings,
)
from codeprint.recipes.yaml_files import find_yaml, read_yaml
from codeprint.storage import Location

SHIPPED = Path(__file__).parent
MEMBER_NAME = re.compile(r"[A-Za-z0-9][\w-]*")
KIND_KEY = re.compile(r"members\.([^.]+)\.kind")


@dataclass(frozen=True)
class Recipe:
    name: str
    members: dict[str, Member] = field(default_factory=dict)
    data: Data = Data()
    search: Search = Search()
    ensemble: Ensemble = Ensemble()
    report: Report = Report()
    resources: Resources = Resources()

    def members_identity(self) -> dict[str, Any]:
        """All that decides what the members learn from given data.

        Members that `light: [...]` could name stand in that short form, as they did in format 1.
        """
        members = {name: member.identity() for name, member in self.members.items()}
        light = [name for name, identity in members.items() if identity == {"kind": name}]
        others = {name: identity for name, identity in members.items() if name not in light}
        return {"members": others, "light": tuple(light)}

    def tokenisations(self) -> dict[str, Tokenisation]:
        """Of each member that reads tokens. This refuses what a backbone can't honour."""
        found = {name: member.tokenisation() for name, member in self.members.items()}
        return {name: tokenisation for name, tokenisation in found.items() if tokenisation}

    def dump(self) -> str:
        return dump_settings(**{one.name: getattr(self, one.name) for one in fields(self)})


def load_recipe(source: str = "small", overrides: Mapping[str, Any] | None = None) -> Recipe:
    """A shipped recipe or a YAML file, with overrides by dotted path."""
    file = find_yaml("recipe", source, SHIPPED)
    shared = read_yaml(file)
    declared = _declared_members(shared, file)
    shared = {"name": Path(file.name).stem} | shared
    overrides = flatten(overrides or {})

    kinds = {name: settings.pop("kind", DEFAULT_KIND) for name, settings in declared.items()}
    names = _override_kinds(kinds, overrides)
    for name in kinds:
        if not MEMBER_NAME.fullmatch(name):
            raise UserError(f"The member name {name!r} may hold only letters, digits, - and _.")
        if str(kinds[name]) not in KINDS:
            raise unknown("kind of member", str(kinds[name]), KINDS)
    types = {name: KINDS[kind] for name, kind in kinds.items()}

    layers = [flatten(shared), flatten({"members": declared}), overrides]
    by_member, rest = sort_settings(layers, types, keys_of(Recipe))
    kept = choose_members(names, rest.pop("members", names))
    members = {name: _build_member(name, types[name], by_member[name]) for name in kept}
    recipe = build(Recipe, rest)
    check_ensemble_settings(recipe.ensemble)

    for name in recipe.search.members:
        if name not in kinds:
            raise unknown("member", name, kinds)
    searched = tuple(name for name in recipe.search.members if name in kept)
    return replace(recipe, members=members, search=replace(recipe.search, members=searched))


def dump_settings(**sections: Any) -> str:
    """YAML in the form of a recipe."""

    def as_mapping(settings: Any) -> dict[str, Any]:
        kind = {"kind": settings.kind} if isinstance(settings, Member) else {}
        return kind | asdict(settings)

    tree = json.loads(json.dumps(sections, default=as_mapping))  # Tuples become lists.
    return yaml.safe_dump(tree, sort_keys=False)


def _declared_members(tree: dict[str, Any], file: Location) -> dict[str, dict[str, Any]]:
    """Take `members` and `light` out of `tree`. Gives each member's own settings."""
    members, light = tree.pop("members", None), _light_names(tree.pop("light", None))
    if not members:
        members = {} if light and "encoder" not in tree else {"encoder": {}}
    if not (isinstance(members, dict) and all(isinstance(s or {}, dict) for s in members.values())):
        raise UserError(f"In {file}, `members` must map each member's name to its settings.")
    declared = {str(name): dict(settings or {}) for name, settings in members.items()}
    for name in light:
        if name in declared:
            raise UserError(f"Two members are named {name!r}.")
        declared[name] = {"kind": name}
    return declared


def _override_kinds(kinds: dict[str, str], overrides: Flat) -> list[str]:
    """Move `light` and each `members.NAME.kind` from `overrides` into `kinds`.

    Gives the members that are left, since `light` replaces the recipe's light members.
    """
    names = list(kinds)
    if "light" in overrides:
        light = _light_names(overrides.pop("light"))
        for name in light:
            if kinds.setdefault(name, name) != name:
                raise UserError(f"Two members are named {name!r}.")
        names = [name for name in names if kinds[name] not in _light_kinds()] + light
    for key in list(overrides):
        if match := KIND_KEY.fullmatch(key):
            kinds[match[1]] = overrides.pop(key)
            names.append(match[1])
    return list(dict.fromkeys(names))


def _light_kinds() -> list[str]:
    return [name for name, kind in KINDS.items() if not kind.uses_gpu]


def _light_names(value: Any) -> list[str]:
    names = as_list(value)
    for name in names:
        if name not in _light_kinds():
            raise unknown("light member", name, _light_kinds())
        if names.count(name) > 1:
            raise UserError(f"Two members are named {name!r}.")
    return names


def _build_member(name: str, kind: type[Member], values: Flat) -> Member:
    for key in _required_keys(kind):
        if key not in values:
            raise UserError(f"The member {name!r} has no {key}.")
    return build(kind, values, f"members.{name}.")


def _required_keys(settings_type: Any, prefix: str = "") -> list[str]:
    keys = []
    for setting in fields(settings_type):
        if is_dataclass(setting.type):
            keys += _required_keys(setting.type, f"{prefix}{setting.name}.")
        elif setting.default is MISSING:
            keys.append(prefix + setting.name)
    return keys
