"""Runs a BERT, RoBERTa or ModernBERT encoder on one packed row."""

import os
import shutil
from collections.abc import Callable
from functools import cache
from typing import Any

import torch
from torch import Tensor

from codeprint.nn import attention
from codeprint.nn.backbones import PACKABLE, first_position
from codeprint.nn.hardware import Hardware
from codeprint.nn.layers import BertLayer, ModernBertLayer, rotation_of
from codeprint.nn.packing import Packed
from codeprint.nn.prepacked import can_prepack, prepack

# Floating-point operations: enough work for compiling to save more time than it takes.
WORTH_COMPILING = {"cpu": 5e14, "cuda": 3e16}


class PackedEncoder:
    def __init__(self, encoder: Any, hardware: Hardware) -> None:
        self.encoder, self.hardware = encoder, hardware
        self.modern = encoder.config.model_type == "modernbert"
        stock = encoder.layers if self.modern else encoder.encoder.layer
        self.layers: list[Any] = [(ModernBertLayer if self.modern else BertLayer)(s) for s in stock]
        self.prepacked_layers: list[Any] = []
        self.compiled, self.work = hardware.compile is True, 0
        self.size = sum(weight.numel() for layer in self.layers for weight in layer.parameters())

    @property
    def attention_dropout(self) -> float:
        config = self.encoder.config
        return getattr(config, PACKABLE[config.model_type]) if self.encoder.training else 0.0

    def expect_tokens(self, tokens: int) -> None:
        """Count forward passes over `tokens` more, and compile once they add up to enough."""
        self.work += 2 * self.size * tokens
        if self.hardware.compile is None and not self.compiled:
            worth = self.work >= WORTH_COMPILING[self.hardware.device.type]
            self.compiled = worth and shutil.which(os.environ.get("CXX", "g++")) is not None

    def invalidate_prepacked(self) -> None:
        """Call this when the weights may have changed."""
        self.prepacked_layers = []

    def __call__(self, batch: Packed, pooled: Tensor | None) -> Tensor:
        """The last hidden state, [tokens, width], of every token or only of the `pooled` ones."""
        encoder, dtype, dropout = self.encoder, self.hardware.dtype, self.attention_dropout
        layers = self._layers()
        inputs = {"input_ids": batch.ids[None]}
        if not self.modern:
            inputs["position_ids"] = batch.positions[None] + first_position(encoder.config)
        hidden = encoder.embeddings(**inputs).squeeze(0)
        kinds, reaches = ({getattr(x, key) for x in layers} for key in ("rotary_kind", "reach"))
        rotations = {k: rotation_of(encoder, batch.positions, k, dtype) for k in kinds if k}
        flash = self.hardware.has_flash_attention
        masks = {r: attention.band_mask(batch, r, dtype) for r in reaches if r and not flash}

        for layer in layers:
            at = pooled if layer is layers[-1] else None
            # The pooled tokens are too few to repay a graph of their own.
            run = _compiled if self.compiled and layers is self.layers and at is None else _as_is
            rotation = rotations.get(layer.rotary_kind)
            q, k, v = run(type(layer).project)(layer, hidden, rotation, at, dtype)
            if at is not None:
                attended = attention.from_one_token(q, k, v, batch, at, layer.reach, dropout)
                hidden = hidden[at]
            elif flash:
                attended = attention.flash(q, k, v, batch, layer.reach)
            elif layer.reach:
                attended = attention.banded(q, k, v, masks[layer.reach], dropout)
            else:
                attended = attention.by_sequence(q, k, v, batch, dropout)
            hidden = run(type(layer).finish)(layer, hidden, attended.contiguous())
        return encoder.final_norm(hidden) if self.modern else hidden

    def _layers(self) -> list[Any]:
        device, dtype = self.hardware.device, self.hardware.dtype
        if self.encoder.training or torch.is_grad_enabled() or not can_prepack(device, dtype):
            return self.layers
        if not self.prepacked_layers:
            self.prepacked_layers = [
                prepack(one, self.encoder.config, dtype) for one in self.layers
            ]
        return self.prepacked_layers


def _as_is(function: Callable[..., Any]) -> Callable[..., Any]:
    return function


@cache
def _compiled(function: Callable[..., Any]) -> Callable[..., Any]:
    torch._dynamo.config.suppress_errors = True  # If compiling fails, it warns and runs as it is.
    return torch.compile(function, dynamic=True)
