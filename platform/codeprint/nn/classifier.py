"""An encoder, a pooling rule and a linear head."""

from collections.abc import Iterator, Sequence

import torch
from torch import Tensor, nn
from transformers import PreTrainedModel

from codeprint.corpus.tokens.tokenizer import SpecialTokens
from codeprint.corpus.tokens.windows import Tokens
from codeprint.nn.backbones import PACKABLE
from codeprint.nn.hardware import Hardware
from codeprint.nn.packed_encoder import PackedEncoder
from codeprint.nn.packing import Packed, micro_batches, pack


class Classifier(nn.Module):
    def __init__(
        self,
        encoder: PreTrainedModel,
        special_tokens: SpecialTokens,
        pooling: str,
        classes: int,
        hardware: Hardware,
    ) -> None:
        super().__init__()
        self.encoder, self.special_tokens, self.pooling, self.hardware = (
            encoder,
            special_tokens,
            pooling,
            hardware,
        )
        if pooling != "builtin" and getattr(encoder, "pooler", None) is not None:
            encoder.pooler = None  # type: ignore[assignment]
        self.head = nn.Linear(encoder.config.hidden_size, classes)
        nn.init.normal_(self.head.weight, std=0.02)
        nn.init.zeros_(self.head.bias)
        self.packed = (
            PackedEncoder(encoder, hardware) if encoder.config.model_type in PACKABLE else None
        )
        if packed := self.packed:
            self.register_load_state_dict_post_hook(lambda *_: packed.invalidate_prepacked())
        self.to(hardware.device)
        self.train()

    def train(self, mode: bool = True) -> "Classifier":
        if self.packed:
            self.packed.invalidate_prepacked()
        return super().train(mode)

    @property
    def packs(self) -> bool:
        """On a GPU, packing pays only with flash attention, which has no dropout. So a model may
        train on padded batches and still score on packed ones."""
        if self.packed is None or not self.hardware.is_gpu:
            return self.packed is not None
        return self.hardware.has_flash_attention and not self.packed.attention_dropout

    @property
    def code_path(self) -> str:
        """Such as "packed bfloat16 on cpu, compiled"."""
        if not (self.packed and self.packs):
            return f"padded {self.hardware}"
        return f"packed {self.hardware}" + (", compiled" if self.packed.compiled else "")

    def expect_tokens(self, tokens: int) -> None:
        """Announce forward passes over this many more tokens, which may make compiling pay."""
        if self.packed and self.packs:
            self.packed.expect_tokens(tokens)

    def batches(self, windows: Sequence[Tokens]) -> Iterator[tuple[list[int], Packed]]:
        """Micro-batches of `windows`, each with the indices of the windows in it."""
        lengths = [len(window) + self.special_tokens.size for window in windows]
        for group in micro_batches(lengths, self.hardware.token_budget, padded=not self.packs):
            yield (
                group,
                pack([windows[i] for i in group], self.special_tokens, self.hardware.device),
            )

    def forward(self, batch: Packed) -> Tensor:
        """Logits, [sequences, classes], in float32."""
        features = self.features(batch)
        with torch.autocast(self.hardware.device.type, enabled=False):
            return self.head(features)

    def features(self, batch: Packed) -> Tensor:
        """[sequences, width], in float32."""
        with self.hardware.autocast():
            return (
                self._packed_features(batch) if self.packs else self._padded_features(batch)
            ).float()

    def _packed_features(self, batch: Packed) -> Tensor:
        assert self.packed is not None
        at = self._pooled_tokens(batch)
        hidden = self.packed(batch, at)
        pooled = self._pool(hidden, batch) if at is None else hidden
        pooler: nn.Module = getattr(self.encoder, "pooler", None)  # type: ignore[assignment]
        return pooler(pooled[:, None]) if self.pooling == "builtin" else pooled

    def _padded_features(self, batch: Packed) -> Tensor:
        shape, cells = (len(batch.lengths), max(batch.lengths)), (batch.owners, batch.positions)
        ids = batch.ids.new_full(shape, getattr(self.encoder.config, "pad_token_id", 0) or 0)
        mask = batch.ids.new_zeros(shape).index_put(cells, torch.ones_like(batch.ids))
        out = self.encoder(input_ids=ids.index_put(cells, batch.ids), attention_mask=mask)
        if self.pooling == "builtin":
            return out.pooler_output
        return self._pool(out.last_hidden_state[cells], batch)

    def _pool(self, hidden: Tensor, batch: Packed) -> Tensor:
        """[tokens, width] to [sequences, width]."""
        if (at := self._pooled_tokens(batch)) is not None:
            return hidden[at]
        sums = hidden.new_zeros(len(batch.lengths), hidden.shape[1], dtype=torch.float32)
        return sums.index_add(0, batch.owners, hidden.float()) / batch.bounds.diff()[:, None]

    def _pooled_tokens(self, batch: Packed) -> Tensor | None:
        if self.pooling == "mean":
            return None
        return batch.bounds[1:] - 1 if self.pooling == "last" else batch.bounds[:-1]
