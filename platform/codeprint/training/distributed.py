"""The data-parallel workers of one run. Each function also works with one worker and no group."""

from collections.abc import Callable
from typing import Any, TypeVar

from torch import distributed

T = TypeVar("T")


def world_size() -> int:
    return distributed.get_world_size() if distributed.is_initialized() else 1


def rank() -> int:
    return distributed.get_rank() if distributed.is_initialized() else 0


def gather(value: T) -> list[T]:
    """Every worker's value, on every worker."""
    values: list[Any] = [value] * world_size()
    if world_size() > 1:
        distributed.all_gather_object(values, value)
    return values


def on_main_worker(work: Callable[[], T]) -> T:
    """Run `work` on rank 0 alone. All the workers wait for it, and all get its result."""
    result: list[Any] = [work() if rank() == 0 else None]
    if world_size() > 1:
        distributed.broadcast_object_list(result)
    return result[0]
