"""Hugging Face's encoder layers, split into the part before attention and the part after it.

Each part treats every token alike. So it can be compiled once for all layers and lengths, and the
last layer can finish only the tokens that are pooled. The weights stay in Hugging Face's modules.
"""

from typing import Any

import torch
from torch import Tensor, nn

# Rotary position embedding: cosines and signed sines, each [tokens, 1, dim].
Rotation = tuple[Tensor, Tensor]


class BertLayer(nn.Module):
    """A layer of BERT or RoBERTa."""

    radius = None
    rotary_kind = None

    def __init__(self, original: Any) -> None:
        super().__init__()
        self.attention = original.attention
        self.up = original.intermediate
        self.down = original.output

    def project(
        self,
        hidden: Tensor,
        rotation: Rotation | None,
        query_tokens: Tensor | None,
        dtype: torch.dtype,
    ) -> tuple[Tensor, ...]:
        """The queries of `query_tokens`, or of all tokens, and every token's keys and values."""
        attention = self.attention.self
        hidden = hidden.to(dtype)
        q = attention.query(hidden if query_tokens is None else hidden[query_tokens])
        k = attention.key(hidden)
        v = attention.value(hidden)
        return tuple(part.unflatten(1, (attention.num_attention_heads, -1)) for part in (q, k, v))

    def finish(self, hidden: Tensor, attended: Tensor) -> Tensor:
        """The layer's output, from its input and the result of attention."""
        hidden = self.attention.output(attended.flatten(1), hidden)
        return self.down(self.up(hidden), hidden)


class ModernBertLayer(nn.Module):
    """A layer of ModernBERT, with the same methods as `BertLayer`."""

    def __init__(self, original: Any) -> None:
        super().__init__()
        self.attention_norm = original.attn_norm
        self.attention = original.attn
        self.mlp_norm = original.mlp_norm
        self.mlp = original.mlp
        window = original.attn.sliding_window  # It counts the token itself.
        self.radius = window - 1 if window else None
        self.rotary_kind = original.attention_type

    def project(
        self, hidden: Tensor, rotation: Rotation, query_tokens: Tensor | None, dtype: torch.dtype
    ) -> tuple[Tensor, ...]:
        cos, sin = rotation
        qkv = self.attention.Wqkv(self.attention_norm(hidden))
        q, k, v = qkv.unflatten(1, (3, -1, self.attention.head_dim)).unbind(1)
        if query_tokens is None:
            q = _rotated(q, cos, sin)
        else:
            q = _rotated(q[query_tokens], cos[query_tokens], sin[query_tokens])
        return q, _rotated(k, cos, sin), v

    def finish(self, hidden: Tensor, attended: Tensor) -> Tensor:
        hidden = hidden + self.attention.out_drop(self.attention.Wo(attended.flatten(1)))
        return hidden + self.mlp(self.mlp_norm(hidden))


def rotation_of(encoder: Any, positions: Tensor, kind: str, dtype: torch.dtype) -> Rotation:
    example = positions.new_empty(0, dtype=dtype)  # It gives the result its device and type.
    cos, sin = encoder.rotary_emb(example, positions[None], kind)
    first, second = sin[0, :, None].chunk(2, -1)
    return cos[0, :, None], torch.cat([-first, second], -1)


def _rotated(x: Tensor, cos: Tensor, sin: Tensor) -> Tensor:
    first, second = x.chunk(2, -1)
    return torch.cat([second, first], -1).mul_(sin).addcmul_(x, cos)
