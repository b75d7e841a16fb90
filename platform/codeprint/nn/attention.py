"""Attention within each sequence of a packed row, on tensors of [tokens, heads, dim].

`reach` is how many tokens a local layer sees on each side, and None in a global layer.
"""

import math
from collections.abc import Iterator
from itertools import groupby
from typing import Any

import torch
from torch import Tensor
from torch.nn.attention.varlen import varlen_attn
from torch.nn.functional import pad, scaled_dot_product_attention

from codeprint.nn.packing import Packed

# On a CPU in bf16, plain products beat SDPA, forward and backward. Longer sequences go to SDPA all
# the same, since it never holds their scores.
PLAIN_MAX_LENGTH = 1024
SCORES_AT_ONCE = 256**2  # For each head. More would spill from the cache.
SAFE_RANGE = 2.0**100


def flash(q: Tensor, k: Tensor, v: Tensor, batch: Packed, reach: int | None) -> Tensor:
    bounds, longest, side = batch.bounds, max(batch.lengths), -1 if reach is None else reach
    out: Any = varlen_attn(q, k, v, bounds, bounds, longest, longest, window_size=(side, side))
    return out


def by_sequence(q: Tensor, k: Tensor, v: Tensor, batch: Packed, dropout: float) -> Tensor:
    runs, outputs = list(_equal_runs(batch.lengths)), []
    pieces = (part.split([count * length for count, length in runs]) for part in (q, k, v))
    for run, *parts in zip(runs, *pieces, strict=True):
        qs, ks, vs = (part.unflatten(0, run).transpose(1, 2) for part in parts)
        if q.dtype == torch.bfloat16 and run[1] <= PLAIN_MAX_LENGTH:
            out = _plain(qs, ks, vs, None, dropout)
        else:
            out = scaled_dot_product_attention(qs, ks, vs, None, dropout)
        outputs.append(out.transpose(1, 2).flatten(0, 1))
    return torch.cat(outputs)


def _equal_runs(lengths: tuple[int, ...]) -> Iterator[tuple[int, int]]:
    """(count, length) of neighbours that are short and equally long, and so can go together."""
    for length, run in groupby(lengths):
        count, most = len(list(run)), max(1, SCORES_AT_ONCE // length**2)
        yield from ((min(most, count - done), length) for done in range(0, count, most))


def banded(q: Tensor, k: Tensor, v: Tensor, mask: Tensor, dropout: float) -> Tensor:
    """Local attention in linear time. Each block of `reach` queries meets three blocks of keys."""
    (blocks, reach, _), tokens = mask.shape, len(q)
    spare = blocks * reach - tokens

    def cut(part: Tensor, margin: int) -> Tensor:  # [heads, blocks, reach, dim]
        return pad(part.transpose(0, 1), (0, 0, margin, margin + spare)).unflatten(1, (-1, reach))

    def neighbours(part: Tensor) -> Tensor:
        each = cut(part, reach)
        return torch.cat([each[:, :-2], each[:, 1:-1], each[:, 2:]], 2)

    out = _plain(cut(q, 0), neighbours(k), neighbours(v), mask, dropout)
    return out.flatten(1, 2)[:, :tokens].transpose(0, 1)


def band_mask(batch: Packed, reach: int, dtype: torch.dtype) -> Tensor:
    """[blocks, reach, 3 × reach], to add to the scores."""
    owners = pad(batch.owners, (reach, reach + -len(batch.owners) % reach), value=-1)
    same = owners[reach:-reach].view(-1, reach, 1) == owners.unfold(0, 3 * reach, reach)[:, None]
    places = torch.arange(3 * reach, device=owners.device)
    near = (places[reach:-reach, None] - places).abs() <= reach
    return torch.where(same & near, 0, -torch.inf).to(dtype)


def from_one_token(
    q: Tensor, k: Tensor, v: Tensor, batch: Packed, at: Tensor, reach: int | None, dropout: float
) -> Tensor:
    """`q` is [sequences, heads, dim]: the query of the token `at` of each sequence."""
    owners, totals = batch.owners, q.new_zeros(q.shape[:2], dtype=torch.float32)
    scores = (q.index_select(0, owners) * k).sum(-1).float() * q.shape[-1] ** -0.5
    if reach is not None:
        far = (batch.positions - batch.positions[at][owners]).abs() > reach
        scores = scores.masked_fill(far[:, None], -torch.inf)
    cells = owners[:, None].expand_as(scores)
    top = totals.scatter_reduce(0, cells, scores.detach(), "amax", include_self=False)
    odds = (scores - top[owners]).exp()
    shares = odds / totals.index_add(0, owners, odds).index_select(0, owners)
    weighted = torch.dropout(shares, dropout, train=True)[..., None] * v
    return weighted.new_zeros(q.shape).index_add(0, owners, weighted).to(q.dtype)


def _plain(q: Tensor, k: Tensor, v: Tensor, mask: Tensor | None, dropout: float) -> Tensor:
    def scores(base: float) -> Tensor:
        products = (q * (q.shape[-1] ** -0.5 / math.log(base))) @ k.mT
        return products if mask is None else products.add_(mask)

    if not (torch.is_grad_enabled() or dropout):
        # Softmax spends most of its time on each row's maximum, which only guards the range.
        odds = scores(2).exp2_()
        totals = odds.sum(-1, keepdim=True)
        least, most = totals.aminmax()
        if least.item() > 1 / SAFE_RANGE and most.item() < SAFE_RANGE:
            return (odds @ v).div_(totals)
    return torch.dropout(scores(math.e).softmax(-1), dropout, train=True) @ v
