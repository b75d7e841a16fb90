"""Attention over one packed row, registered with transformers so that its modules stay stock."""

from functools import lru_cache
from typing import Any

import torch
from torch import Tensor
from torch.nn.attention.varlen import varlen_attn
from torch.nn.functional import scaled_dot_product_attention
from transformers import AttentionInterface

from codeprint.model.packing import Packed

NAME = "codeprint_packed"
# On a CPU, SDPA's bf16 backward pass is slower than plain products, while their scores are small.
PLAIN_MAX_LENGTH = 512


def packed_attention(
    module: torch.nn.Module,
    query: Tensor,
    key: Tensor,
    value: Tensor,
    attention_mask: None,
    *,
    packed: Packed,
    scaling: float,
    dropout: float = 0.0,
    sliding_window: int | None = None,
    **_: Any,
) -> tuple[Tensor, None]:
    """[1, heads, tokens, dim] in, [1, tokens, heads, dim] out. No token sees another sequence."""
    reach = None if sliding_window is None else sliding_window - 1  # It counts the token itself.
    device = query.device.type
    dtype = torch.get_autocast_dtype(device) if torch.is_autocast_enabled(device) else query.dtype
    q, k, v = (part.squeeze(0).transpose(0, 1).to(dtype) for part in (query, key, value))
    if q.is_cuda and dtype != torch.float32 and not dropout:
        bounds, longest, side = packed.bounds, max(packed.lengths), -1 if reach is None else reach
        out: Any = varlen_attn(
            q, k, v, bounds, bounds, longest, longest, scale=scaling, window_size=(side, side)
        )
        return out.unsqueeze(0), None

    outputs = []
    for qs, ks, vs in zip(*(part.split(packed.lengths) for part in (q, k, v)), strict=True):
        length, mask = len(qs), None
        if reach is not None and length > reach + 1:
            mask = _band(1 << (length - 1).bit_length(), reach, dtype, q.device)[:length, :length]
        heads = (part.transpose(0, 1) for part in (qs, ks, vs))
        outputs.append(_attend(*heads, mask=mask, dropout=dropout, scale=scaling).transpose(0, 1))
    return torch.cat(outputs).unsqueeze(0), None


def _attend(
    q: Tensor, k: Tensor, v: Tensor, *, mask: Tensor | None, dropout: float, scale: float
) -> Tensor:
    """One sequence: [heads, length, dim]."""
    if q.requires_grad and q.dtype == torch.bfloat16 and q.shape[1] <= PLAIN_MAX_LENGTH:
        scores = (q * scale) @ k.transpose(1, 2)
        shares = (scores if mask is None else scores.add_(mask)).softmax(-1)
        return torch.dropout(shares, dropout, train=True) @ v
    return scaled_dot_product_attention(q[None], k[None], v[None], mask, dropout, scale=scale)[0]


@lru_cache(maxsize=32)
def _band(size: int, reach: int, dtype: torch.dtype, device: torch.device) -> Tensor:
    places = torch.arange(size, device=device)
    far = (places[:, None] - places).abs() > reach
    return torch.zeros(size, size, dtype=dtype, device=device).masked_fill(far, -torch.inf)


def register() -> None:
    AttentionInterface.register(NAME, packed_attention)
