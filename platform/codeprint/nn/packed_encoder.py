"""Runs a BERT, RoBERTa or ModernBERT encoder on a packed batch."""

import logging
import os
import shutil
from collections.abc import Callable
from functools import cache, partial
from types import FunctionType
from typing import Any, TypeVar

import torch
from torch import Tensor

from codeprint.errors import RunError
from codeprint.nn import attention
from codeprint.nn.backbones import PACKABLE, first_position
from codeprint.nn.hardware import Hardware
from codeprint.nn.layers import BertLayer, ModernBertLayer, rotation_of
from codeprint.nn.packing import PackedBatch
from codeprint.nn.prepacked import can_prepack, prepack

T = TypeVar("T")
log = logging.getLogger(__name__)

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
        self.should_compile = hardware.compile is True
        self.variant = f"{hardware} {encoder.config.to_json_string()}"
        self.ran_compiled = False  # In the latest forward pass.
        # Training and scoring need different graphs, so one can fail without the other.
        self.failed_to_compile: set[str] = set()
        self.expected_flops = 0
        self.flops_per_token = 2 * sum(
            weight.numel() for layer in self.layers for weight in layer.parameters()
        )

    @property
    def attention_dropout(self) -> float:
        config = self.encoder.config
        return getattr(config, PACKABLE[config.model_type]) if self.encoder.training else 0.0

    @property
    def mode(self) -> str:
        return "training" if self.encoder.training else "scoring"

    def with_compile_fallback(self, work: Callable[[], T]) -> T:
        """Call `work`, and call it again with uncompiled layers if it fails with compiled ones.

        torch's own fallback is a setting of one thread, doesn't tell whether it was used, and
        doesn't cover the backward pass.
        """
        try:
            return work()
        except Exception as error:  # The exceptions of torch's compiler are private.
            if isinstance(error, RunError) or not self.ran_compiled:
                raise
            reason = str(error).strip().partition("\n")[0]
        self.failed_to_compile.add(self.mode)
        result = work()  # If this fails too, the compiler was not to blame.
        log.warning("Compiling failed, so %s goes on without it: %s", self.mode, reason)
        return result

    def expect_tokens(self, tokens: int) -> None:
        """Add `tokens` to the expected work, and compile once there is enough of it."""
        self.expected_flops += self.flops_per_token * tokens
        if self.hardware.compile is None and not self.should_compile:
            is_worth_it = self.expected_flops >= WORTH_COMPILING[self.hardware.device.type]
            if is_worth_it and shutil.which(os.environ.get("CXX", "g++")):
                self.should_compile = True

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
        self.ran_compiled = isinstance(layers[0], CompiledLayer)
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
        if not self.should_compile or self.mode in self.failed_to_compile:
            return self.layers
        compiled = [CompiledLayer(layer, self.variant) for layer in self.layers]
        if last_is_pooled:  # The pooled tokens are too few to repay a graph of their own.
            return [*compiled[:-1], self.layers[-1]]
        return compiled


class CompiledLayer:
    """Stands in for a layer. The layers of all models of one `variant` share their graphs."""

    def __init__(self, layer: Any, variant: str) -> None:
        self.radius = layer.radius
        self.rotary_kind = layer.rotary_kind
        self.project = partial(_compiled(type(layer).project, variant), layer)
        self.finish = partial(_compiled(type(layer).finish, variant), layer)


@cache
def _compiled(function: FunctionType, variant: str) -> Callable[..., Any]:
    # torch keeps only 8 graphs for each code object, and a process may run many different trials.
    # So each variant gets its own copy of the code.
    copy = FunctionType(function.__code__.replace(), function.__globals__)
    # With `fullgraph`, torch raises where it would otherwise give up in silence.
    return torch.compile(copy, dynamic=True, fullgraph=True)
