"""Reads a recipe, applies `key=value` overrides and validates the result."""

import re
from collections.abc import Iterable, Mapping
from dataclasses import asdict, fields, is_dataclass
from operator import attrgetter
from pathlib import Path
from typing import Any, cast

import yaml
from pydantic import TypeAdapter, ValidationError

from codeprint.config import LIGHT, Data, Member, Recipe, flatten
from codeprint.errors import UserError, unknown
from codeprint.storage import Location

SHIPPED = Path(__file__).with_name("recipes")
MEMBER_NAME = re.compile(r"[A-Za-z0-9][\w-]*")


def _keys(config: type) -> list[str]:
    sections = [section for section in fields(config) if is_dataclass(section.type)]
    return [f"{s.name}.{setting.name}" for s in sections for setting in fields(cast(type, s.type))]


MEMBER_KEYS, RECIPE_KEYS = _keys(Member), ["name", "light", *_keys(Recipe)]
ADAPTERS: dict[type, TypeAdapter[Any]] = {
    kind: TypeAdapter(kind) for kind in (Data, Member, Recipe)
}


def find_yaml(kind: str, name: str, shipped: Path) -> Location:
    """The shipped file called `name`, or else the user's own."""
    known = {file.stem: file for file in shipped.glob("*.yaml")}
    file = Location.of(known.get(name, name))
    if not file.exists() or file.is_folder():
        raise unknown(f"{kind} or file", name, known)
    return file


def read_yaml(file: Location) -> dict[str, Any]:
    try:
        tree = yaml.safe_load(file.read_text())
    except (yaml.YAMLError, UnicodeError) as error:
        raise UserError(f"{file} is not valid YAML: {error}") from error
    if not isinstance(tree, dict):
        raise UserError(f"{file} must hold a mapping of settings.")
    return tree


def parse_overrides(arguments: Iterable[str]) -> dict[str, Any]:
    overrides = {}
    for argument in arguments:
        key, equals, text = argument.partition("=")
        if not equals:
            raise UserError(f"Unexpected argument {argument!r}. An override is written key=value.")
        try:
            overrides[key] = yaml.safe_load(text)
        except yaml.YAMLError as error:
            raise UserError(f"Can't read the value in {argument!r}.") from error
    return overrides


def load_recipe(source: str = "small", overrides: Mapping[str, Any] | None = None) -> Recipe:
    """A shipped recipe or a YAML file, with overrides by dotted path."""
    file = find_yaml("recipe", source, SHIPPED)
    tree = read_yaml(file)
    only_light = tree.get("light") and "encoder" not in tree
    members = tree.pop("members", None) or ({} if only_light else {"encoder": {}})
    if not isinstance(members, dict):
        raise UserError(f"In {file}, `members` must map each member's name to its settings.")
    own = {str(name): settings or {} for name, settings in members.items()}
    for name in own:
        if not MEMBER_NAME.fullmatch(name):
            raise UserError(f"The member name {name!r} may hold only letters, digits, - and _.")
    settings = {"name": Path(file.name).stem} | flatten(tree)
    recipe = _resolve(list(own), [settings, flatten({"members": own})], overrides or {})
    for name in recipe.light:
        if name not in LIGHT:
            raise unknown("light member", name, LIGHT)
    return recipe


def override(recipe: Recipe, overrides: Mapping[str, Any]) -> Recipe:
    return _resolve(list(recipe.members), [flatten(asdict(recipe))], overrides)


def override_member(member: Member, overrides: Mapping[str, Any]) -> Member:
    return _validate(Member, flatten(asdict(member)) | dict(overrides))


def data_settings(overrides: Mapping[str, Any]) -> Data:
    known = [key for key in RECIPE_KEYS if key.startswith("data.")]
    for key in overrides:
        if key not in known:
            raise unknown("setting for this command", key, known)
    return _validate(Data, {key.removeprefix("data."): value for key, value in overrides.items()})


def setting_of(member: Member, key: str) -> Any:
    return attrgetter(key)(member)


def dump_recipe(recipe: Recipe) -> str:
    return yaml.safe_dump(ADAPTERS[Recipe].dump_python(recipe, mode="json"), sort_keys=False)


def _resolve(
    names: list[str], layers: list[dict[str, Any]], overrides: Mapping[str, Any]
) -> Recipe:
    """Later layers win. A member's setting without `members.NAME.` before it goes to them all."""
    overrides = flatten(overrides)
    chosen = _as_list(overrides.pop("members")) if "members" in overrides else None
    own_keys = [f"members.{name}.{key}" for name in names for key in MEMBER_KEYS]
    flat: dict[str, Any] = {}
    for layer in [*layers, overrides]:
        for key in sorted(layer, key=own_keys.__contains__):
            if key in MEMBER_KEYS:
                flat |= {f"members.{name}.{key}": layer[key] for name in names}
            elif key in RECIPE_KEYS or key in own_keys:
                flat[key] = layer[key]
            else:
                near = own_keys if key.startswith("members.") else MEMBER_KEYS + RECIPE_KEYS
                raise unknown("setting", key, near)
    for key in ("search.members", "report.slices", "data.held_out", "light"):
        flat[key] = _as_list(flat.get(key))
    everyone = names + flat["light"]
    if twice := [name for name in everyone if everyone.count(name) > 1]:
        raise UserError(f"Two members are named {twice[0]!r}.")
    kept = everyone if chosen is None else chosen
    for wanted, known in ((kept, everyone), (flat["search.members"], names)):
        for name in wanted:
            if name not in known:
                raise unknown("member", name, known)
    if not kept:
        raise UserError("A recipe needs at least one member.")
    if flat.get("ensemble.false_accusations") and flat.get("ensemble.vote", "learned") != "learned":
        raise UserError("ensemble.false_accusations needs ensemble.vote=learned.")
    if not set(names) & set(kept):
        flat["search.space"] = None  # Only encoders are searched.
    flat["light"] = [name for name in flat["light"] if name in kept]
    flat["search.members"] = [name for name in flat["search.members"] if name in kept]
    for name in names:
        if name not in kept:
            flat = {k: v for k, v in flat.items() if not k.startswith(f"members.{name}.")}
        elif f"members.{name}.encoder.backbone" not in flat:
            raise UserError(f"The member {name!r} has no encoder.backbone.")
    return _validate(Recipe, flat)


def _as_list(value: Any) -> list[str]:
    """`[a, b]` and `a,b` mean the same, since some shells expand brackets."""
    items = value if isinstance(value, list | tuple) else str(value or "").split(",")
    return [str(item).strip() for item in items if item != ""]


def _validate(kind: type, flat: Mapping[str, Any]) -> Any:
    tree: dict[str, Any] = {}
    for key, value in flat.items():
        *path, leaf = key.split(".")
        branch = tree
        for name in path:
            branch = branch.setdefault(name, {})
        branch[leaf] = value
    try:
        return ADAPTERS[kind].validate_python(tree)
    except ValidationError as error:
        first = error.errors()[0]
        key = ".".join(map(str, first["loc"]))
        raise UserError(f"{key}={first['input']!r}: {first['msg']}.") from error
