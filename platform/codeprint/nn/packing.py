"""Cuts windows into micro-batches by a token budget, and packs each without padding."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from codeprint.corpus.tokens.tokenizer import SpecialTokens
from codeprint.corpus.tokens.windows import Tokens


@dataclass(frozen=True)
class PackedBatch:
    """Sequences laid end to end. A sequence is a window with its special tokens."""

    ids: Tensor  # [tokens]
    positions: Tensor  # [tokens], from 0 in each sequence
    sequence_ids: Tensor  # [tokens], the sequence that each token is in
    cu_seqlens: Tensor  # [sequences + 1], int32: where each sequence starts, and the last ends
    lengths: tuple[int, ...]


def pack(
    windows: Sequence[Tokens], special_tokens: SpecialTokens, device: torch.device
) -> PackedBatch:
    prefix = np.array(special_tokens.prefix, np.int32)
    suffix = np.array(special_tokens.suffix, np.int32)
    lengths = [len(prefix) + len(window) + len(suffix) for window in windows]
    cu_seqlens = np.cumsum([0, *lengths], dtype=np.int32)
    ids = np.concatenate([part for window in windows for part in (prefix, window, suffix)])
    sequence_ids = np.repeat(np.arange(len(windows)), lengths)
    positions = np.arange(len(ids)) - cu_seqlens[sequence_ids]
    stacked = to_device(np.stack([ids, positions, sequence_ids]), device)  # One copy for all three.
    return PackedBatch(
        ids=stacked[0],
        positions=stacked[1],
        sequence_ids=stacked[2],
        cu_seqlens=to_device(cu_seqlens, device),
        lengths=tuple(lengths),
    )


def to_device(array: np.ndarray, device: torch.device) -> Tensor:
    """Copy without making the host wait for the GPU."""
    tensor = torch.from_numpy(array)
    return tensor.pin_memory().to(device, non_blocking=True) if device.type == "cuda" else tensor


def micro_batches(lengths: Sequence[int], budget: int, *, padded: bool) -> Iterator[list[int]]:
    """The sequences' indices, longest first, in groups of at most `budget` tokens.

    A sequence that is longer than the budget goes alone. In a padded group, every sequence costs as
    much as the first.
    """
    group: list[int] = []
    used = 0
    for index in sorted(range(len(lengths)), key=lengths.__getitem__, reverse=True):
        cost = lengths[group[0]] if padded and group else lengths[index]
        if group and used + cost > budget:
            yield group
            group = []
            used = 0
            cost = lengths[index]
        group.append(index)
        used += cost
    if group:
        yield group


def tokens_in(lengths: Sequence[int], *, padded: bool) -> int:
    """The tokens of one micro-batch of these sequences, padding included."""
    return max(lengths) * len(lengths) if padded else sum(lengths)


def worker_share(lengths: Sequence[int], rank: int, workers: int) -> list[int]:
    """This worker's rows of a step. Rows go, longest first, to whoever has the fewest tokens."""
    loads = [0] * workers
    own_rows = []
    for index in sorted(range(len(lengths)), key=lengths.__getitem__, reverse=True):
        lightest = loads.index(min(loads))
        loads[lightest] += lengths[index] + 1
        if lightest == rank:
            own_rows.append(index)
    return own_rows
