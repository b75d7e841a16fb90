"""Attention within each sequence of a packed batch, on tensors of [tokens, heads, dim].

`radius` is how many tokens a sliding-window layer sees on each side. In a global layer it is None.
"""

import math
from collections.abc import Iterator
from itertools import groupby
from typing import Any

import torch
from torch import Tensor
from torch.nn.attention.varlen import varlen_attn
from torch.nn.functional import pad, scaled_dot_product_attention

from codeprint.nn.packing import PackedBatch

# On a CPU in bf16, eager attention is faster than SDPA, both forward and backward. Longer sequences
# still go to SDPA, because it never holds their whole matrix of scores.
EAGER_MAX_LENGTH = 1024
SCORES_AT_ONCE = 256**2  # For each head. More would spill from the CPU's cache.
SAFE_RANGE = 2.0**100  # Sums of exponentials within this factor of 1 lose no precision.


def flash(q: Tensor, k: Tensor, v: Tensor, batch: PackedBatch, radius: int | None) -> Tensor:
    """Global or sliding-window attention on a GPU."""
    longest = max(batch.lengths)
    window = (-1, -1) if radius is None else (radius, radius)
    attended: Any = varlen_attn(
        q, k, v, batch.cu_seqlens, batch.cu_seqlens, longest, longest, window_size=window
    )
    return attended


def by_sequence(q: Tensor, k: Tensor, v: Tensor, batch: PackedBatch, dropout: float) -> Tensor:
    """Global attention on a CPU, for one sequence or a few equally long ones at a time."""
    shapes = list(_equal_length_groups(batch.lengths))
    sizes = [count * length for count, length in shapes]
    outputs = []
    for shape, *qkv in zip(shapes, q.split(sizes), k.split(sizes), v.split(sizes), strict=True):
        # Each is [sequences, heads, length, dim].
        queries, keys, values = [part.unflatten(0, shape).transpose(1, 2) for part in qkv]
        if q.dtype == torch.bfloat16 and shape[1] <= EAGER_MAX_LENGTH:
            attended = _eager(queries, keys, values, None, dropout)
        else:
            attended = scaled_dot_product_attention(queries, keys, values, None, dropout)
        outputs.append(attended.transpose(1, 2).flatten(0, 1))
    return torch.cat(outputs)


def _equal_length_groups(lengths: tuple[int, ...]) -> Iterator[tuple[int, int]]:
    """The (count, length) of each group of adjacent, equally long sequences that fits the cache."""
    for length, equals in groupby(lengths):
        count = len(list(equals))
        group_size = max(1, SCORES_AT_ONCE // length**2)
        for done in range(0, count, group_size):
            yield min(group_size, count - done), length


def banded(q: Tensor, k: Tensor, v: Tensor, mask: Tensor, dropout: float) -> Tensor:
    """Sliding-window attention on a CPU, in linear time. `mask` comes from `band_mask`.

    Each block of `radius` queries attends to its own block of keys and to the block on each side.
    """
    blocks, radius, _ = mask.shape
    tokens = len(q)
    padding = blocks * radius - tokens

    def in_blocks(part: Tensor, margin: int) -> Tensor:  # [heads, blocks, radius, dim]
        padded = pad(part.transpose(0, 1), (0, 0, margin, margin + padding))
        return padded.unflatten(1, (-1, radius))

    def with_neighbours(part: Tensor) -> Tensor:  # [heads, blocks, 3 × radius, dim]
        blocked = in_blocks(part, margin=radius)
        return torch.cat([blocked[:, :-2], blocked[:, 1:-1], blocked[:, 2:]], 2)

    attended = _eager(in_blocks(q, margin=0), with_neighbours(k), with_neighbours(v), mask, dropout)
    return attended.flatten(1, 2)[:, :tokens].transpose(0, 1)


def band_mask(batch: PackedBatch, radius: int, dtype: torch.dtype) -> Tensor:
    """[blocks, radius, 3 × radius]: 0 where a query may see a key, and -inf elsewhere."""
    padding = -len(batch.ids) % radius
    sequence_ids = pad(batch.sequence_ids, (radius, radius + padding), value=-1)
    query_sequence = sequence_ids[radius:-radius].view(-1, radius, 1)
    key_sequence = sequence_ids.unfold(0, 3 * radius, radius)[:, None]
    offsets = torch.arange(3 * radius, device=sequence_ids.device)
    in_window = (offsets[radius:-radius, None] - offsets).abs() <= radius
    return torch.where((query_sequence == key_sequence) & in_window, 0, -torch.inf).to(dtype)


def from_one_token(
    q: Tensor,
    k: Tensor,
    v: Tensor,
    batch: PackedBatch,
    query_tokens: Tensor,
    radius: int | None,
    dropout: float,
) -> Tensor:
    """Attention for one token of each sequence, whose index is in `query_tokens`.

    `q` and the result are [sequences, heads, dim].
    """
    sequence_ids = batch.sequence_ids
    scores = (q.index_select(0, sequence_ids) * k).sum(-1).float() * q.shape[-1] ** -0.5
    if radius is not None:
        distances = (batch.positions - batch.positions[query_tokens][sequence_ids]).abs()
        scores = scores.masked_fill(distances[:, None] > radius, -torch.inf)

    # A softmax over the tokens of each sequence.
    zeros = q.new_zeros(q.shape[:2], dtype=torch.float32)
    index = sequence_ids[:, None].expand_as(scores)
    maxima = zeros.scatter_reduce(0, index, scores.detach(), "amax", include_self=False)
    exponentials = (scores - maxima[sequence_ids]).exp()
    sums = zeros.index_add(0, sequence_ids, exponentials)
    probabilities = exponentials / sums.index_select(0, sequence_ids)

    weighted = torch.dropout(probabilities, dropout, train=True)[..., None] * v
    return weighted.new_zeros(q.shape).index_add(0, sequence_ids, weighted).to(q.dtype)


def _eager(q: Tensor, k: Tensor, v: Tensor, mask: Tensor | None, dropout: float) -> Tensor:
    """softmax(q kᵀ / √dim + mask) v, as plain matrix products."""

    def scores(base: float) -> Tensor:
        products = (q * (q.shape[-1] ** -0.5 / math.log(base))) @ k.mT
        return products if mask is None else products.add_(mask)

    if not torch.is_grad_enabled() and not dropout:
        # Softmax spends most of its time finding each row's maximum, which only prevents overflow.
        # So try without it, and keep the result if nothing came near to overflowing.
        exponentials = scores(2).exp2_()
        sums = exponentials.sum(-1, keepdim=True)
        smallest, largest = sums.aminmax()
        if smallest.item() > 1 / SAFE_RANGE and largest.item() < SAFE_RANGE:
            return (exponentials @ v).div_(sums)
    return torch.dropout(scores(math.e).softmax(-1), dropout, train=True) @ v
