"""A search space: a YAML file that gives a range or choices for any settings of a member."""

from dataclasses import dataclass
from itertools import product
from pathlib import Path
from typing import Any

from optuna.distributions import (
    BaseDistribution,
    CategoricalDistribution,
    FloatDistribution,
    IntDistribution,
)

from codeprint.errors import UserError, unknown
from codeprint.members.interface import Member
from codeprint.recipes.overrides import keys_of, member_keys, override, setting_of
from codeprint.recipes.yaml_files import find_yaml, read_yaml
from codeprint.search.trials import STRIDE

RANGES = ("uniform", "log", "integer", "choice")
# Inside the package once it is installed, and at the top of a checkout.
_PLACES = [Path(__file__).parents[up] / "search_spaces" for up in (1, 3)]
SHIPPED = _PLACES[0] if _PLACES[0].exists() else _PLACES[1]


@dataclass(frozen=True)
class Space:
    """`drawn` is what Optuna draws for each trial. Every trial scores all of `strides`."""

    drawn: dict[str, BaseDistribution]
    strides: tuple[int, ...]

    def describe(self) -> dict[str, str]:
        """Each setting's range, in words that don't depend on Optuna's version."""
        described = {STRIDE: str(list(self.strides))} if self.strides else {}
        for key, distribution in self.drawn.items():
            if isinstance(distribution, CategoricalDistribution):
                described[key] = str(_extremes(distribution))
            else:
                scale = "log " if getattr(distribution, "log", False) else ""
                described[key] = f"{scale}between {_extremes(distribution)}"
        return described

    def corners(self) -> list[dict[str, Any]]:
        """Overrides to check: none, and each mix of the extremes that a backbone might refuse."""
        keys = [key for key in self.drawn if key.startswith(("encoder.", "windows.size"))]
        values = product(*(_extremes(self.drawn[key]) for key in keys)) if keys else ()
        return [{}, *(dict(zip(keys, corner, strict=True)) for corner in values)]


def contains(distribution: BaseDistribution, value: Any) -> bool:
    if isinstance(distribution, CategoricalDistribution):
        return value in distribution.choices
    low, high = _extremes(distribution)
    return value is not None and low <= value <= high


def settings_in_space(source: str) -> set[str]:
    """The settings that a space names, leaving out any that no kind of member has."""
    return set(read_yaml(find_yaml("search space", source, SHIPPED))) & set(member_keys())


def load_space(source: str, member: Member) -> Space:
    """Every bound and choice is validated as a setting of `member`."""
    file = find_yaml("search space", source, SHIPPED)
    drawn: dict[str, BaseDistribution] = {}
    try:
        for key, entry in read_yaml(file).items():
            drawn[key] = _distribution(str(key), entry, member)
    except UserError as error:
        raise UserError(f"In {file}: {error}") from error
    if not drawn:
        raise UserError(f"{file} names no setting to search.")
    if STRIDE not in drawn:
        return Space(drawn, ())
    strides = drawn.pop(STRIDE)
    if not isinstance(strides, CategoricalDistribution):
        raise UserError(f"In {file}: {STRIDE} takes a choice, because each trial scores them all.")
    return Space(drawn, tuple(sorted({setting_of(member, STRIDE), *_extremes(strides)})))


def _distribution(key: str, entry: Any, member: Member) -> BaseDistribution:
    if key not in member_keys():
        raise unknown("setting of a member", key, member_keys())
    if key not in keys_of(member):
        raise UserError(f"A member of the kind {member.kind} has no setting {key}.")
    if not (isinstance(entry, dict) and len(entry) == 1):
        raise UserError(f"{key} must be like {{uniform: [low, high]}} or {{choice: [a, b]}}.")
    [(kind, given)] = entry.items()
    if kind not in RANGES:
        raise unknown("kind of range", str(kind), RANGES)
    if not (isinstance(given, list) and given):
        raise UserError(f"{key}: {kind} takes a list.")
    values = [setting_of(override(member, {key: value}), key) for value in given]
    if kind == "choice":
        return CategoricalDistribution(list(dict.fromkeys(values)))
    types = {type(value) for value in values}
    if len(values) != 2 or types not in ({int}, {float}) or values[0] >= values[1]:
        raise UserError(f"{key}: {kind} takes two numbers, the lower first.")
    if kind == "log" and values[0] <= 0:
        raise UserError(f"{key}: a log range must start above 0.")
    if kind == "integer" and types == {float}:
        raise UserError(f"{key} is not a whole number. Use uniform or log.")
    numbers: Any = IntDistribution if types == {int} else FloatDistribution
    return numbers(*values, log=kind == "log")


def _extremes(distribution: Any) -> list[Any]:
    if isinstance(distribution, CategoricalDistribution):
        return list(distribution.choices)
    return [distribution.low, distribution.high]
