"""Settings by dotted path, such as `train.lr`: reading, sorting and validating them."""

import re
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import asdict, fields, is_dataclass
from functools import cache
from operator import attrgetter
from typing import Any, TypeVar

import yaml
from pydantic import TypeAdapter, ValidationError

from codeprint.config import Data, Ensemble, flatten
from codeprint.errors import UserError, unknown
from codeprint.members.interface import Member
from codeprint.members.kinds import KINDS
from codeprint.recipes.yaml_files import parse_yaml

T = TypeVar("T")
Flat = dict[str, Any]  # Values by dotted path.
LIST_SETTINGS = ("search.members", "report.slices", "data.held_out")


def is_override(argument: str) -> bool:
    return bool(re.match(r"[\w.-]+=", argument))


def parse_overrides(arguments: Iterable[str]) -> Flat:
    overrides = {}
    for argument in arguments:
        key, equals, text = argument.partition("=")
        if not equals:
            raise UserError(f"Unexpected argument {argument!r}. An override is written key=value.")
        try:
            overrides[key] = parse_yaml(text)
        except yaml.YAMLError as error:
            raise UserError(f"Can't read the value in {argument!r}.") from error
    return overrides


def keys_of(settings_type: Any, prefix: str = "") -> list[str]:
    """The dotted path of every setting in a dataclass."""
    keys = []
    for setting in fields(settings_type):
        if is_dataclass(setting.type):
            keys += keys_of(setting.type, f"{prefix}{setting.name}.")
        else:
            keys.append(prefix + setting.name)
    return keys


def member_keys() -> list[str]:
    """The settings that any kind of member has."""
    return list(dict.fromkeys(key for kind in KINDS.values() for key in keys_of(kind)))


def setting_of(settings: object, key: str) -> Any:
    return attrgetter(key)(settings)


def build(settings_type: type[T], values: Mapping[str, Any], prefix: str = "") -> T:
    """A validated dataclass. An error names the setting with `prefix` before it."""
    tree: dict[str, Any] = {}
    for key, value in values.items():
        *sections, name = key.split(".")
        branch = tree
        for section in sections:
            branch = branch.setdefault(section, {})
        branch[name] = as_list(value) if prefix + key in LIST_SETTINGS else _as_scalar(value)
    try:
        return _adapter(settings_type).validate_python(tree)  # type: ignore[arg-type]
    except ValidationError as error:
        first = error.errors()[0]
        key = prefix + ".".join(map(str, first["loc"]))
        raise UserError(f"{key}={first['input']}: {first['msg']}.") from error


def override(settings: T, overrides: Mapping[str, Any], prefix: str = "") -> T:
    values = flatten(asdict(settings))  # type: ignore[call-overload]
    return build(type(settings), values | dict(overrides), prefix)


def override_section(settings: T, name: str, overrides: Mapping[str, Any]) -> T:
    """Apply those of `overrides` that lie in the section `name`, and ignore the rest."""
    prefix = f"{name}."
    own = {k.removeprefix(prefix): v for k, v in overrides.items() if k.startswith(prefix)}
    return override(settings, own, prefix)


def sort_settings(
    layers: Iterable[Mapping[str, Any]], kinds: Mapping[str, type[Member]], others: Collection[str]
) -> tuple[dict[str, Flat], Flat]:
    """Each member's settings, and those among `others`, which belong to no member.

    Later layers win. Within a layer, `members.NAME.KEY` wins over a bare `KEY`, which goes to every
    member that has it.
    """
    shared = member_keys()
    owners = {
        f"members.{name}.{key}": (name, key)
        for name, kind in kinds.items()
        for key in keys_of(kind)
    }
    by_member: dict[str, Flat] = {name: {} for name in kinds}
    rest: Flat = {}
    for layer in layers:
        for path in sorted(layer, key=lambda path: path in owners):
            if path in owners:
                name, key = owners[path]
                by_member[name][key] = layer[path]
            elif path in shared:
                for name in kinds:
                    if f"members.{name}.{path}" in owners:
                        by_member[name][path] = layer[path]
            elif path in others:
                rest[path] = layer[path]
            else:
                candidates = owners if path.startswith("members.") else [*shared, *others]
                raise unknown("setting", path, candidates)
    return by_member, rest


def choose_members(names: Sequence[str], chosen: Any) -> list[str]:
    """Those of `names` that the override `members=` keeps, in their own order."""
    wanted = as_list(chosen)
    for name in wanted:
        if name not in names:
            raise unknown("member", name, names)
    if not wanted:
        raise UserError("A recipe needs at least one member.")
    return [name for name in names if name in wanted]


def as_list(value: Any) -> list[str]:
    """`[a, b]` and `a,b` mean the same, since some shells expand brackets."""
    if value is None:
        return []
    items = value if isinstance(value, list | tuple) else str(value).split(",")
    return ["null" if item is None else str(item).strip() for item in items if item != ""]


def check_ensemble_settings(settings: Ensemble) -> None:
    if settings.false_accusations and settings.vote != "learned":
        raise UserError("ensemble.false_accusations needs ensemble.vote=learned.")


def data_settings(overrides: Mapping[str, Any]) -> Data:
    """For a command that takes no other settings."""
    known = keys_of(Data, "data.")
    for key in overrides:
        if key not in known:
            raise unknown("setting for this command", key, known)
    return override_section(Data(), "data", overrides)


def _as_scalar(value: Any) -> Any:
    """A value in the form that pydantic reads rightly."""
    if isinstance(value, bool):
        return str(value).lower()  # It would take True for the number 1.
    return "inf" if value == ".inf" else value


@cache
def _adapter(settings_type: type) -> TypeAdapter[Any]:
    return TypeAdapter(settings_type)
