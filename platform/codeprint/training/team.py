"""The data-parallel workers of one run, through torch.distributed. One worker is a team too."""

from collections.abc import Callable
from typing import Any, TypeVar

from torch import distributed

T = TypeVar("T")


def size() -> int:
    return distributed.get_world_size() if distributed.is_initialized() else 1


def rank() -> int:
    return distributed.get_rank() if distributed.is_initialized() else 0


def gather(value: T) -> list[T]:
    """Every worker's value, on every worker."""
    values: list[Any] = [value] * size()
    if size() > 1:
        distributed.all_gather_object(values, value)
    return values


def from_leader(work: Callable[[], T]) -> T:
    """Run `work` on the first worker alone. All wait for it, and all get its result."""
    box: list[Any] = [work() if rank() == 0 else None]
    if size() > 1:
        distributed.broadcast_object_list(box)
    return box[0]
