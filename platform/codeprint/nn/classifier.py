"""An encoder, a pooling rule and a linear head."""

from collections.abc import Callable, Iterator, Sequence
from typing import TypeVar

import torch
from torch import Tensor, nn
from torch.nn.attention import SDPBackend, sdpa_kernel
from transformers import PreTrainedModel

from codeprint.corpus.tokens.tokenizer import SpecialTokens
from codeprint.corpus.tokens.windows import Tokens
from codeprint.nn.backbones import PACKABLE
from codeprint.nn.hardware import Hardware
from codeprint.nn.packed_encoder import PackedEncoder
from codeprint.nn.packing import PackedBatch, micro_batches, pack
from codeprint.nn.token_budget import TokenBudget

T = TypeVar("T")
# cuDNN's attention is left out. It builds a plan for each new shape, and padded batches seldom
# have the same shape twice.
PADDED_ATTENTION = [SDPBackend.FLASH_ATTENTION, SDPBackend.EFFICIENT_ATTENTION, SDPBackend.MATH]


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
        self.encoder = encoder
        self.special_tokens = special_tokens
        self.pooling = pooling
        self.hardware = hardware
        if pooling != "builtin" and getattr(encoder, "pooler", None) is not None:
            encoder.pooler = None  # type: ignore[assignment]
        self.head = nn.Linear(encoder.config.hidden_size, classes)
        nn.init.normal_(self.head.weight, std=0.02)
        nn.init.zeros_(self.head.bias)
        self.packed: PackedEncoder | None = None
        if encoder.config.model_type in PACKABLE:
            packed = PackedEncoder(encoder, hardware)
            self.register_load_state_dict_post_hook(lambda *_: packed.invalidate_prepacked())
            self.packed = packed
        self.training_budget = TokenBudget(encoder, hardware, training=True)
        self.scoring_budget = TokenBudget(encoder, hardware, training=False)
        self.to(hardware.device)
        self.train()

    def train(self, mode: bool = True) -> "Classifier":
        if self.packed:
            self.packed.invalidate_prepacked()
        return super().train(mode)

    @property
    def packs(self) -> bool:
        """Whether the encoder now runs on packed batches, and not on padded ones.

        On a GPU, packing pays only with flash attention, which has no dropout. So a model may train
        on padded batches and still score on packed ones.
        """
        if self.packed is None:
            return False
        if not self.hardware.is_gpu:
            return True
        return self.hardware.has_flash_attention and not self.packed.attention_dropout

    @property
    def code_path(self) -> str:
        """How the model last ran, such as "packed bfloat16 on cpu, compiled"."""
        parts = [f"{'packed' if self.packs else 'padded'} {self.hardware}"]
        if self.packed and self.packs and self.packed.ran_compiled:
            parts.append("compiled")
        if self.budget.was_halved:
            parts.append(f"micro-batches halved to {self.budget.tokens:,} tokens")
        return ", ".join(parts)

    @property
    def budget(self) -> TokenBudget:
        return self.training_budget if self.training else self.scoring_budget

    def with_fallbacks(self, work: Callable[[], T], windows: Sequence[Tokens]) -> T:
        """Call `work`, which runs the `batches` of `windows` and must be safe to start over.

        It starts over with a smaller budget if memory runs out, and uncompiled if compiling fails.
        """

        def within_memory() -> T:
            return self.budget.run(work, self.sequence_lengths(windows), padded=not self.packs)

        if self.packed and self.packs:
            return self.packed.with_compile_fallback(within_memory)
        return within_memory()

    def expect_tokens(self, tokens: int) -> None:
        """Announce forward passes over this many more tokens, which may make compiling pay."""
        if self.packed and self.packs:
            self.packed.expect_tokens(tokens)

    def sequence_lengths(self, windows: Sequence[Tokens]) -> list[int]:
        """The windows' lengths once they have their special tokens."""
        return [len(window) + self.special_tokens.size for window in windows]

    def batches(self, windows: Sequence[Tokens]) -> Iterator[tuple[list[int], PackedBatch]]:
        """Micro-batches of `windows`, each with the indices of the windows in it."""
        lengths = self.sequence_lengths(windows)
        for group in micro_batches(lengths, self.budget.tokens, padded=not self.packs):
            grouped = [windows[i] for i in group]
            yield group, pack(grouped, self.special_tokens, self.hardware.device)

    def forward(self, batch: PackedBatch) -> Tensor:
        """Logits, [sequences, classes], in float32."""
        features = self.features(batch)
        with torch.autocast(self.hardware.device.type, enabled=False):
            return self.head(features)

    def features(self, batch: PackedBatch) -> Tensor:
        """The pooled hidden state, [sequences, width], in float32."""
        with self.hardware.autocast():
            if self.packs:
                return self._packed_features(batch).float()
            return self._padded_features(batch).float()

    def _packed_features(self, batch: PackedBatch) -> Tensor:
        assert self.packed is not None
        pooled_tokens = self._pooled_tokens(batch)
        hidden = self.packed(batch, pooled_tokens)
        if pooled_tokens is None:
            return self._pool(hidden, batch)
        if self.pooling == "builtin":
            return self.encoder.get_submodule("pooler")(hidden[:, None])
        return hidden

    def _padded_features(self, batch: PackedBatch) -> Tensor:
        shape = (len(batch.lengths), max(batch.lengths))
        real_tokens = (batch.sequence_ids, batch.positions)  # Their indices among the padding.
        pad_id = getattr(self.encoder.config, "pad_token_id", 0) or 0
        ids = batch.ids.new_full(shape, pad_id).index_put(real_tokens, batch.ids)
        mask = batch.ids.new_zeros(shape).index_put(real_tokens, torch.ones_like(batch.ids))
        with sdpa_kernel(PADDED_ATTENTION):
            output = self.encoder(input_ids=ids, attention_mask=mask)
        if self.pooling == "builtin":
            return output.pooler_output
        return self._pool(output.last_hidden_state[real_tokens], batch)

    def _pool(self, hidden: Tensor, batch: PackedBatch) -> Tensor:
        """Reduce [tokens, width] to [sequences, width]."""
        pooled_tokens = self._pooled_tokens(batch)
        if pooled_tokens is not None:
            return hidden[pooled_tokens]
        sums = hidden.new_zeros(len(batch.lengths), hidden.shape[1], dtype=torch.float32)
        sums = sums.index_add(0, batch.sequence_ids, hidden.float())
        return sums / batch.cu_seqlens.diff()[:, None]

    def _pooled_tokens(self, batch: PackedBatch) -> Tensor | None:
        """The index of the token that stands for each sequence, or None if all are averaged."""
        if self.pooling == "mean":
            return None
        return batch.cu_seqlens[1:] - 1 if self.pooling == "last" else batch.cu_seqlens[:-1]
