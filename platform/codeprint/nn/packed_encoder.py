"""Runs a BERT, RoBERTa or ModernBERT encoder on a packed batch."""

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
from codeprint.nn.packing import PackedBatch
from codeprint.nn.prepacked import can_prepack, prepack

# From this many floating-point operations on, compiling saves more time than it takes.
WORTH_COMPILING = {"cpu": 5e14, "cuda": 3e16}


class PackedEncoder:
    def __init__(self, encoder: Any, hardware: Hardware) -> None:
        self.encoder = encoder
        self.hardware = hardware
        self.is_modernbert = encoder.config.model_type == "modernbert"
        self.layers: list[Any]
        if self.is_modernbert:
            self.layers = [ModernBertLayer(layer) for layer in encoder.layers]
        else:
            self.layers = [BertLayer(layer) for layer in encoder.encoder.layer]
        self.prepacked_layers: list[Any] = []
        self.compiled_layers: list[CompiledLayer] = []
        self.compiled = hardware.compile is True
        self.expected_flops = 0
        self.flops_per_token = 2 * sum(
            weight.numel() for layer in self.layers for weight in layer.parameters()
        )

    @property
    def attention_dropout(self) -> float:
        config = self.encoder.config
        return getattr(config, PACKABLE[config.model_type]) if self.encoder.training else 0.0

    def expect_tokens(self, tokens: int) -> None:
        """Add `tokens` to the expected work, and compile once there is enough of it."""
        self.expected_flops += self.flops_per_token * tokens
        if self.hardware.compile is None and not self.compiled:
            is_worth_it = self.expected_flops >= WORTH_COMPILING[self.hardware.device.type]
            self.compiled = is_worth_it and shutil.which(os.environ.get("CXX", "g++")) is not None

    def invalidate_prepacked(self) -> None:
        """Call this when the weights may have changed."""
        self.prepacked_layers = []

    def __call__(self, batch: PackedBatch, pooled_tokens: Tensor | None) -> Tensor:
        """The last hidden state, [tokens, width], of `pooled_tokens` or else of every token."""
        dtype = self.hardware.dtype
        dropout = self.attention_dropout
        use_flash = self.hardware.has_flash_attention
        hidden = self._embed(batch)
        kinds = {layer.rotary_kind for layer in self.layers if layer.rotary_kind}
        rotations = {
            kind: rotation_of(self.encoder, batch.positions, kind, dtype) for kind in kinds
        }
        radii = {layer.radius for layer in self.layers if layer.radius and not use_flash}
        masks = {radius: attention.band_mask(batch, radius, dtype) for radius in radii}

        layers = self._layers_to_run(last_is_pooled=pooled_tokens is not None)
        for layer in layers:
            query_tokens = pooled_tokens if layer is layers[-1] else None
            q, k, v = layer.project(hidden, rotations.get(layer.rotary_kind), query_tokens, dtype)
            if query_tokens is not None:
                attended = attention.from_one_token(
                    q, k, v, batch, query_tokens, layer.radius, dropout
                )
                hidden = hidden[query_tokens]
            elif use_flash:
                attended = attention.flash(q, k, v, batch, layer.radius)
            elif layer.radius:
                attended = attention.banded(q, k, v, masks[layer.radius], dropout)
            else:
                attended = attention.by_sequence(q, k, v, batch, dropout)
            hidden = layer.finish(hidden, attended.contiguous())
        return self.encoder.final_norm(hidden) if self.is_modernbert else hidden

    def _embed(self, batch: PackedBatch) -> Tensor:
        inputs = {"input_ids": batch.ids[None]}
        if not self.is_modernbert:
            inputs["position_ids"] = batch.positions[None] + first_position(self.encoder.config)
        return self.encoder.embeddings(**inputs).squeeze(0)

    def _layers_to_run(self, *, last_is_pooled: bool) -> list[Any]:
        """The fastest form of the layers for this pass: prepacked, compiled, or as they are."""
        dtype = self.hardware.dtype
        is_scoring = not self.encoder.training and not torch.is_grad_enabled()
        if is_scoring and can_prepack(self.hardware.device, dtype):
            if not self.prepacked_layers:
                config = self.encoder.config
                self.prepacked_layers = [prepack(layer, config, dtype) for layer in self.layers]
            return self.prepacked_layers
        if not self.compiled:
            return self.layers
        if not self.compiled_layers:
            self.compiled_layers = [CompiledLayer(layer) for layer in self.layers]
        if last_is_pooled:  # The pooled tokens are too few to repay a graph of their own.
            return [*self.compiled_layers[:-1], self.layers[-1]]
        return self.compiled_layers


class CompiledLayer:
    """Stands in for a layer. All layers of one class share their compiled graphs."""

    def __init__(self, layer: Any) -> None:
        self.layer = layer
        self.radius = layer.radius
        self.rotary_kind = layer.rotary_kind

    def project(self, *inputs: Any) -> tuple[Tensor, ...]:
        return _compiled(type(self.layer).project)(self.layer, *inputs)

    def finish(self, *inputs: Any) -> Tensor:
        return _compiled(type(self.layer).finish)(self.layer, *inputs)


@cache
def _compiled(function: Callable[..., Any]) -> Callable[..., Any]:
    torch._dynamo.config.suppress_errors = True  # If compiling fails, it warns and runs as it is.
    return torch.compile(function, dynamic=True)
