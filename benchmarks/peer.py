"""The peer: a stock Hugging Face classifier under the Trainer, and in padded batches."""

import copy
import tempfile
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
import transformers
from torch.nn.utils.rnn import pad_sequence
from transformers.modeling_layers import GradientCheckpointingLayer

from codeprint.config import Windows
from codeprint.corpus.tokens.tokenizer import SpecialTokens
from codeprint.corpus.tokens.windows import Tokens, sliding_starts
from codeprint.nn.hardware import Hardware


@dataclass(frozen=True)
class Setup:
    """The defaults are the stock peer."""

    grouped: bool = False  # By length. It also scores with 16-bit weights.
    attention: str = "sdpa"
    compiled: bool = False
    at_once: int | None = None  # Rows in a forward pass, if not the whole batch.

    def __str__(self) -> str:
        parts = [
            self.attention,
            self.compiled and "compiled",
            self.at_once and f"by {self.at_once}",
        ]
        return f"tuned ({', '.join(filter(None, parts))})" if self.grouped else "stock"


def best_attention(hardware: Hardware) -> str:
    """On a CPU, SDPA is slow in bf16."""
    return "eager" if hardware.dtype == torch.bfloat16 and not hardware.is_gpu else "sdpa"


class Peer:
    def __init__(
        self, model: Any, special_tokens: SpecialTokens, hardware: Hardware, setup: Setup
    ) -> None:
        self.model, self.special_tokens = model.to(hardware.device), special_tokens
        self.hardware, self.setup = hardware, setup
        model.set_attn_implementation(setup.attention)
        self.scorer = copy.deepcopy(model).to(hardware.dtype) if setup.grouped else model
        for one in {self.model, self.scorer}:
            one.classifier.register_forward_hook(self._check_precision)
        if setup.compiled:
            # On a CPU, the pattern matcher would turn eager attention back into the slower SDPA.
            options = {"pattern_matcher": setup.attention == "sdpa"}
            for module in model.modules():
                if isinstance(module, GradientCheckpointingLayer):
                    module.compile(dynamic=True, options=options)
            self.scorer.base_model.compile(dynamic=True, options=options)

    def train(
        self,
        rows: Any,
        batch: int,
        callback: transformers.TrainerCallback,
        loss: Callable[..., torch.Tensor] | None = None,
        **arguments: Any,
    ) -> None:
        """`rows` gives {"input_ids": a framed window, "labels": its class}."""
        at_once = min(self.setup.at_once or batch, batch)
        order = "group_by_length" if self.setup.grouped else "random"
        with tempfile.TemporaryDirectory() as scratch:
            settings = transformers.TrainingArguments(
                scratch,
                per_device_train_batch_size=at_once,
                gradient_accumulation_steps=batch // at_once,
                optim="adamw_torch_fused",
                bf16=self.hardware.dtype == torch.bfloat16,
                fp16=self.hardware.dtype == torch.float16,
                use_cpu=not self.hardware.is_gpu,
                save_strategy="no",
                disable_tqdm=True,
                report_to="none",
                **{"train_sampling_strategy": order} | arguments,
            )
            trainer = transformers.Trainer(
                self.model,
                settings,
                self.collate,
                rows,
                callbacks=[callback],
                compute_loss_func=loss,
            )
            trainer.remove_callback(transformers.PrinterCallback)
            trainer.train()
        self.model = trainer.accelerator.unwrap_model(self.model, keep_fp32_wrapper=False)
        del self.model._is_accelerate_prepared  # Or the next Trainer would leave it in fp32.

    def updated(self) -> "Peer":
        """Give the scoring copy the weights that training has reached."""
        self.scorer.load_state_dict(self.model.state_dict())
        return self

    def framed(self, window: Tokens | list[int]) -> list[int]:
        return [
            *self.special_tokens.prefix,
            *np.asarray(window).tolist(),
            *self.special_tokens.suffix,
        ]

    @torch.no_grad()
    def score(self, rows: Sequence[Any], windows: Windows) -> np.ndarray:
        """The mean logits of each row's sliding windows."""
        body, at_once = windows.size - self.special_tokens.size, self.setup.at_once or 64
        cut = [
            (number, self.framed(row[start : start + body]))
            for number, row in enumerate(rows)
            for start in sliding_starts(len(row), body, windows.stride, windows.limit)
        ]
        if self.setup.grouped:
            cut.sort(key=lambda pair: len(pair[1]))
        model, logits = self.scorer.eval(), []
        with (
            torch.autocast(self.hardware.device.type, self.hardware.dtype, self._casts()),
            torch._inductor.config.patch(freezing=True),  # Compiling may lay the weights out anew.
        ):
            for start in range(0, len(cut), at_once):
                batch = self.collate(
                    [{"input_ids": ids} for _, ids in cut[start : start + at_once]]
                )
                logits.append(model(**{k: v.to(model.device) for k, v in batch.items()}).logits)
        owners, sums = [number for number, _ in cut], np.zeros((len(rows), logits[0].shape[1]))
        np.add.at(sums, owners, torch.cat(logits).float().cpu().numpy())
        return sums / np.bincount(owners)[:, None]

    def collate(self, rows: list[dict[str, Any]]) -> dict[str, torch.Tensor]:
        ids = [torch.tensor(row["input_ids"]) for row in rows]
        batch = {
            "input_ids": pad_sequence(ids, True, self.model.config.pad_token_id),
            "attention_mask": pad_sequence([torch.ones_like(row) for row in ids], True),
        }
        if "labels" in rows[0]:
            batch["labels"] = torch.tensor([row["labels"] for row in rows])
        return batch

    def _check_precision(self, _: Any, __: Any, logits: torch.Tensor) -> None:
        if logits.dtype != self.hardware.dtype:
            raise RuntimeError(f"The peer ran in {logits.dtype}, not in {self.hardware.dtype}.")

    def _casts(self) -> bool:
        return self.scorer.dtype != self.hardware.dtype
