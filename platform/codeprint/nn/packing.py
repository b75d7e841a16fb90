"""A micro-batch is one row of tokens with sequence boundaries, cut by a token budget."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from codeprint.corpus.tokens.tokenizer import SpecialTokens
from codeprint.corpus.tokens.windows import Tokens


@dataclass(frozen=True)
class Packed:
    ids: Tensor  # [tokens]
    positions: Tensor  # [tokens], from 0 in each sequence
    owners: Tensor  # [tokens], the sequence that each token is in
    bounds: Tensor  # [sequences + 1], int32
    lengths: tuple[int, ...]


def pack(windows: Sequence[Tokens], special_tokens: SpecialTokens, device: torch.device) -> Packed:
    prefix, suffix = (
        np.array(special_tokens.prefix, np.int32),
        np.array(special_tokens.suffix, np.int32),
    )
    lengths = [len(prefix) + len(window) + len(suffix) for window in windows]
    bounds = np.cumsum([0, *lengths], dtype=np.int32)
    ids = np.concatenate([part for window in windows for part in (prefix, window, suffix)])
    owners = np.repeat(np.arange(len(windows)), lengths)
    columns = to_device(np.stack([ids, np.arange(len(ids)) - bounds[owners], owners]), device)
    return Packed(columns[0], columns[1], columns[2], to_device(bounds, device), tuple(lengths))


def to_device(array: np.ndarray, device: torch.device) -> Tensor:
    """Copy without making the host wait for the GPU."""
    tensor = torch.from_numpy(array)
    return tensor.pin_memory().to(device, non_blocking=True) if device.type == "cuda" else tensor


def micro_batches(lengths: Sequence[int], budget: int, *, padded: bool) -> Iterator[list[int]]:
    """Indices, longest first, in groups of at most `budget` tokens (or one longer sequence).

    In a padded group every sequence costs as much as the first.
    """
    group: list[int] = []
    used = 0
    for index in sorted(range(len(lengths)), key=lengths.__getitem__, reverse=True):
        cost = lengths[group[0] if padded and group else index]
        if group and used + cost > budget:
            yield group
            group, used, cost = [], 0, lengths[index]
        group.append(index)
        used += cost
    if group:
        yield group


def worker_share(lengths: Sequence[int], rank: int, workers: int) -> list[int]:
    """This worker's rows of a step. The longest row left goes to the lightest load."""
    loads, mine = [0] * workers, []
    for index in sorted(range(len(lengths)), key=lengths.__getitem__, reverse=True):
        lightest = loads.index(min(loads))
        loads[lightest] += lengths[index] + 1
        if lightest == rank:
            mine.append(index)
    return mine
