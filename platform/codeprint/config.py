"""The sections of a recipe, as frozen dataclasses. `docs/recipes.md` explains them.

A field's metadata holds its bounds, which pydantic checks in `overrides.py`.
"""

from collections.abc import Mapping
from dataclasses import dataclass, field, fields, is_dataclass
from typing import Any, Literal, TypeVar

T = TypeVar("T")


def within(default: Any, **bounds: float) -> Any:
    return field(default=default, metadata=bounds)


def added_setting(default: Any, **bounds: float) -> Any:
    """A setting that format 1 lacked. Its default must give the behaviour from before it."""
    return field(default=default, metadata={"added": True, **bounds})


@dataclass(frozen=True)
class Encoder:
    backbone: str
    layers: int | None = within(None, ge=1)
    pooling: Literal["first", "mean", "last", "builtin"] = "mean"
    dropout: float | None = within(None, ge=0, lt=1)
    attention_dropout: float | None = within(None, ge=0, lt=1)
    strip_comments: bool = False


@dataclass(frozen=True)
class Windows:
    size: int = within(512, ge=8)
    stride: int = within(256, ge=1)
    limit: int = within(32, ge=1)
    train: Literal["random", "first"] = "random"
    validation: Literal["sliding", "first"] = "sliding"


@dataclass(frozen=True)
class Loss:
    smoothing: float = within(0.05, ge=0, lt=1)
    weight_exponent: float = within(0.5, ge=0, le=4)
    formula: Literal["row", "torch"] = "row"
    focal: float = within(0.0, ge=0)
    contrastive: float = within(0.0, ge=0)


@dataclass(frozen=True)
class Sampling:
    share: float = within(1.0, gt=0, le=1)
    majority_share: float | None = within(None, gt=0, lt=1)
    redraw: bool = True
    thin_to: float | None = within(None, gt=0, lt=1)


@dataclass(frozen=True)
class Train:
    batch: int = within(32, ge=1)
    epochs: int = within(3, ge=1)
    patience: int | None = within(None, ge=1)
    lr: float = within(2e-5, gt=0)
    weight_decay: float = within(0.01, ge=0)
    schedule: Literal["linear", "cosine"] = "linear"
    warmup: float = within(0.05, ge=0, le=1)
    clip: float = within(1.0, gt=0)
    precision: Literal["mixed", "fp32"] = "mixed"
    seed: int = within(0, ge=0)


@dataclass(frozen=True)
class TransformerSettings:
    """All that decides what a transformer learns and how it scores."""

    encoder: Encoder
    windows: Windows = Windows()
    loss: Loss = Loss()
    sampling: Sampling = Sampling()
    train: Train = Train()


@dataclass(frozen=True)
class Data:
    code_column: str = "code"
    label_column: str = "label"
    id_column: str = "id"
    validation_share: float = within(0.1, gt=0, lt=0.5)
    test_share: float = within(0.1, ge=0, lt=0.5)
    group_column: str | None = None
    held_out: tuple[str, ...] = ()
    seed: int = within(0, ge=0)


@dataclass(frozen=True)
class Search:
    space: str | None = None
    members: tuple[str, ...] = ()
    trials: int = within(12, ge=1)
    minutes: float | None = within(None, gt=0)
    share: float = within(1.0, gt=0, le=1)
    epochs: int | None = within(None, ge=1)
    warm_share: float = within(0.0, ge=0, lt=1)
    reduction: int = within(3, ge=1)
    grace_steps: int = within(100, ge=1)
    check_rows: int = within(4000, ge=1)
    stride_tolerance: float = within(0.002, ge=0)
    seed: int = within(0, ge=0)


@dataclass(frozen=True)
class Ensemble:
    vote: Literal["learned", "majority", "soft"] = "learned"
    human: str | None = field(default=None, metadata={"coerce_numbers_to_str": True})
    false_accusations: float | None = within(None, gt=0, lt=1)


@dataclass(frozen=True)
class Report:
    slices: tuple[str, ...] = ()


@dataclass(frozen=True)
class Resources:
    gpus: int | None = within(None, ge=0)
    workers: int | None = within(None, ge=1)
    parallel: int | None = within(None, ge=1)
    micro_batch_tokens: int | None = within(None, ge=1)
    compile: bool | None = None
    checkpoint_minutes: float = within(10.0, ge=0)
    retries: int = within(2, ge=0)


def identity_of(settings: Any) -> dict[str, Any]:
    """Like `asdict`, but without added settings that are at their default.

    Folders are named and resumed by this, so a new setting doesn't orphan the runs from before it.
    """
    identity = {}
    for setting in fields(settings):
        value = getattr(settings, setting.name)
        if is_dataclass(value):
            identity[setting.name] = identity_of(value)
        elif not (setting.metadata.get("added") and value == setting.default):
            identity[setting.name] = value
    return identity


def default_of(path: str, otherwise: Any) -> Any:
    """The default of the setting that `path` ends in, such as `train.lr`, or else `otherwise`."""
    section, name = f"..{path}".split(".")[-2:]
    for section_type in (Encoder, Windows, Loss, Sampling, Train, Search, Ensemble):
        if section == section_type.__name__.lower():
            return getattr(section_type, name, otherwise)
    return otherwise


def from_dict(dataclass_type: type[T], saved: Mapping[str, Any]) -> T:
    """The inverse of `asdict` after a trip through JSON. It validates nothing."""
    types = {one.name: one.type for one in fields(dataclass_type)}  # type: ignore[arg-type]
    values: dict[str, Any] = {}
    for name, value in saved.items():
        if isinstance(section := types[name], type) and is_dataclass(section):
            values[name] = from_dict(section, value)
        else:
            values[name] = tuple(value) if isinstance(value, list) else value
    return dataclass_type(**values)


def flatten(tree: Mapping[Any, Any], prefix: str = "") -> dict[str, Any]:
    """{"a": {"b": 1}} becomes {"a.b": 1}."""
    flat: dict[str, Any] = {}
    for key, value in tree.items():
        if isinstance(value, Mapping):
            flat |= flatten(value, f"{prefix}{key}.")
        else:
            flat[f"{prefix}{key}"] = value
    return flat
