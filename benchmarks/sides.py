"""The benchmark's workload and its sides. `train` and `infer` each return real tokens/s."""

import tempfile
import time
from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
import transformers
from torch.nn.utils.rnn import pad_sequence

from codeprint.config import Encoder, Member, Train, Windows
from codeprint.corpus.plan import Step
from codeprint.corpus.tokens import Frame
from codeprint.corpus.windows import Tokens, sliding_starts, window_at
from codeprint.inference.scoring import score
from codeprint.model.classifier import Classifier
from codeprint.model.hardware import Hardware
from codeprint.training.learner import Learner

CLASSES, FRAME = 11, Frame((0,), (2,))
ARCHITECTURES: dict[str, dict[str, Any]] = {
    "roberta": {  # CodeBERT's sizes
        "vocab_size": 50_265,
        "max_position_embeddings": 514,
        "hidden_dropout_prob": 0.0,
        "attention_probs_dropout_prob": 0.0,
    },
    "modernbert": {},  # The defaults are ModernBERT-base.
}


class Workload:
    """Row lengths are log-normal, with subtask B's median (361) and 90th percentile (1,400)."""

    def __init__(self, architecture: str, layers: int | None, steps: int, batch: int, window: int):
        self.architecture, self.layers, self.batch = architecture, layers, batch
        self.windows, body = Windows(window, window // 2), window - FRAME.size
        rng = np.random.default_rng(0)
        lengths = rng.lognormal(np.log(361), 1.06, steps * batch).astype(int) + 1
        rows = [rng.integers(5, 50_000, length, dtype=np.int32) for length in lengths]
        self.classes = rng.integers(0, CLASSES, len(rows))
        self.training = [window_at(row, body, rng.random()) for row in rows]
        self.rows = rows[: max(len(rows) // 2, 1)]
        self.sliding = [
            row[start : start + body]
            for row in self.rows
            for start in sliding_starts(len(row), body, self.windows.stride, self.windows.limit)
        ]

    def config(self) -> Any:
        depth = {"num_hidden_layers": self.layers} if self.layers else {}
        sizes = ARCHITECTURES[self.architecture] | depth
        return transformers.AutoConfig.for_model(self.architecture, num_labels=CLASSES, **sizes)


def now() -> float:
    if torch.cuda.is_available():
        torch.cuda.synchronize()
    return time.perf_counter()


def speed(windows: Sequence[Tokens], since: float) -> float:
    return sum(len(window) + FRAME.size for window in windows) / (now() - since)


class Ours:
    def __init__(self, work: Workload, hardware: Hardware) -> None:
        encoder = transformers.AutoModel.from_config(work.config())
        self.work, self.model = work, Classifier(encoder, FRAME, "first", CLASSES, hardware)
        settings = Member(Encoder(work.architecture), train=Train(batch=work.batch))
        self.learner = Learner(self.model, settings, np.ones(CLASSES, np.int64), 10_000)

    def train(self) -> float:
        work, since = self.work, now()
        for start in range(0, len(work.training), work.batch):
            rows = slice(start, start + work.batch)
            self.learner.step(Step(work.training[rows], work.classes[rows]))
        return speed(work.training, since)

    def infer(self) -> float:
        since = now()
        score(self.model, self.work.rows, self.work.windows)
        return speed(self.work.sliding, since)


class Peer(transformers.TrainerCallback):
    """The Trainer with SDPA, fused AdamW, dynamic padding and tokens made beforehand.

    `grouped` also groups rows by length and, on a CPU, accumulates batches that fit its caches.
    """

    def __init__(self, work: Workload, hardware: Hardware, *, grouped: bool) -> None:
        self.work, self.hardware, self.grouped = work, hardware, grouped
        self.model = transformers.AutoModelForSequenceClassification.from_config(work.config())
        self.model.to(hardware.device)
        self.at_once = min(4, work.batch) if grouped and hardware.device.type == "cpu" else None

    def train(self) -> float:
        work, hardware, at_once = self.work, self.hardware, self.at_once or self.work.batch
        rows = [
            {"input_ids": [0, *window.tolist(), 2], "labels": int(label)}
            for window, label in zip(work.training, work.classes, strict=True)
        ]
        with tempfile.TemporaryDirectory() as scratch:
            arguments = transformers.TrainingArguments(
                scratch,
                per_device_train_batch_size=at_once,
                gradient_accumulation_steps=work.batch // at_once,
                num_train_epochs=1,
                train_sampling_strategy="group_by_length" if self.grouped else "random",
                optim="adamw_torch_fused",
                bf16=hardware.dtype == torch.bfloat16,
                fp16=hardware.dtype == torch.float16,
                use_cpu=hardware.device.type == "cpu",
                save_strategy="no",
                disable_tqdm=True,
                report_to="none",
            )
            trainer = transformers.Trainer(
                self.model, arguments, self.collate, rows, callbacks=[self]
            )
            trainer.remove_callback(transformers.PrinterCallback)
            trainer.train()
        self.model = trainer.accelerator.unwrap_model(self.model, keep_fp32_wrapper=False)
        return self.speed

    def on_epoch_begin(self, *_: Any, **__: Any) -> None:
        self.since = now()  # The Trainer's set-up is not timed.

    def on_epoch_end(self, *_: Any, **__: Any) -> None:
        self.speed = speed(self.work.training, self.since)

    @torch.no_grad()
    def infer(self) -> float:
        since, at_once = now(), self.at_once or 64
        windows = sorted(self.work.sliding, key=len) if self.grouped else self.work.sliding
        self.model.eval()
        with self.hardware.autocast():
            logits = []
            for start in range(0, len(windows), at_once):
                rows = [
                    {"input_ids": [0, *w.tolist(), 2]} for w in windows[start : start + at_once]
                ]
                batch = {k: v.to(self.hardware.device) for k, v in self.collate(rows).items()}
                logits.append(self.model(**batch).logits)
        torch.cat(logits).cpu()
        return speed(windows, since)

    def collate(self, rows: list[dict[str, Any]]) -> dict[str, torch.Tensor]:
        ids = [torch.tensor(row["input_ids"]) for row in rows]
        batch = {
            "input_ids": pad_sequence(ids, True, self.model.config.pad_token_id),
            "attention_mask": pad_sequence([torch.ones_like(row) for row in ids], True),
        }
        if "labels" in rows[0]:
            batch["labels"] = torch.tensor([row["labels"] for row in rows])
        return batch
