"""Hugging Face's encoder layers, cut at attention into halves that treat every token alike.

A half can then be compiled once for all layers and lengths, and the last layer's second half can
run on the pooled tokens alone. The weights stay in the stock modules.
"""

from typing import Any

import torch
from torch import Tensor, nn

# Rotary position embedding: cosines and signed sines, each [tokens, 1, dim].
Rotation = tuple[Tensor, Tensor]


class BertLayer(nn.Module):
    """RoBERTa's too."""

    reach = None
    rotary_kind = None

    def __init__(self, stock: Any) -> None:
        super().__init__()
        self.attention, self.up, self.down = stock.attention, stock.intermediate, stock.output

    def project(
        self, hidden: Tensor, rotation: Rotation | None, at: Tensor | None, dtype: torch.dtype
    ) -> tuple[Tensor, ...]:
        """Queries, of the tokens `at` if given, and every token's keys and values."""
        own, hidden = self.attention.self, hidden.to(dtype)
        parts = own.query(hidden if at is None else hidden[at]), own.key(hidden), own.value(hidden)
        return tuple(part.unflatten(1, (own.num_attention_heads, -1)) for part in parts)

    def finish(self, hidden: Tensor, attended: Tensor) -> Tensor:
        hidden = self.attention.output(attended.flatten(1), hidden)
        return self.down(self.up(hidden), hidden)


class ModernBertLayer(nn.Module):
    def __init__(self, stock: Any) -> None:
        super().__init__()
        self.attention_norm, self.attention = stock.attn_norm, stock.attn
        self.mlp_norm, self.mlp = stock.mlp_norm, stock.mlp
        window = stock.attn.sliding_window  # It counts the token itself.
        self.reach, self.rotary_kind = window and window - 1, stock.attention_type

    def project(
        self, hidden: Tensor, rotation: Rotation, at: Tensor | None, dtype: torch.dtype
    ) -> tuple[Tensor, ...]:
        own, (cos, sin) = self.attention, rotation
        together = own.Wqkv(self.attention_norm(hidden))
        q, k, v = together.unflatten(1, (3, -1, own.head_dim)).unbind(1)
        q = _rotated(q, cos, sin) if at is None else _rotated(q[at], cos[at], sin[at])
        return q, _rotated(k, cos, sin), v

    def finish(self, hidden: Tensor, attended: Tensor) -> Tensor:
        hidden = hidden + self.attention.out_drop(self.attention.Wo(attended.flatten(1)))
        return hidden + self.mlp(self.mlp_norm(hidden))


def rotation_of(encoder: Any, positions: Tensor, kind: str, dtype: torch.dtype) -> Rotation:
    like = positions.new_empty(0, dtype=dtype)
    cos, sin = (part[0, :, None] for part in encoder.rotary_emb(like, positions[None], kind))
    first, second = sin.chunk(2, -1)
    return cos, torch.cat([-first, second], -1)


def _rotated(x: Tensor, cos: Tensor, sin: Tensor) -> Tensor:
    first, second = x.chunk(2, -1)
    return torch.cat([second, first], -1).mul_(sin).addcmul_(x, cos)
