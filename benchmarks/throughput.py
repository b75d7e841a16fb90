"""Training tokens/s and inference rows/s, with random weights at the real sizes."""

import itertools
import statistics
import time
from argparse import Namespace
from collections.abc import Sequence
from functools import partial
from typing import Any

import numpy as np
import torch
import transformers
from tokenizers import Tokenizer

from codeprint.arrays import as_rows
from codeprint.config import Loss, Resources, Train, Windows
from codeprint.corpus.tokens.tokenizer import CodeTokenizer
from codeprint.corpus.tokens.windows import Tokens, sliding_starts, window_at
from codeprint.nn.classifier import Classifier
from codeprint.nn.hardware import Hardware
from codeprint.nn.scoring import score_texts
from codeprint.training.learner import Learner
from codeprint.training.objective import Objective
from codeprint.training.plan import Step
from peer import Peer, Setup, best_attention
from workloads import CLASSES, SIZES, SPECIAL_TOKENS, Rows, model_config, read_code, train_tokenizer

PROFILES = ("corpus", "long tail")
CPU_COMPILES = {"train": [True], "infer": [False, True]}  # As the winners of --every-peer do.


def now() -> float:
    if torch.cuda.is_available():
        torch.cuda.synchronize()
    return time.perf_counter()


class Ours:
    """`train` and `infer` return seconds, here and in `Theirs`."""

    def __init__(self, config: Any, hardware: Hardware, batch: int) -> None:
        pooling = getattr(config, "classifier_pooling", "first")
        encoder = transformers.AutoModel.from_config(config)
        self.model, self.batch = (
            Classifier(encoder, SPECIAL_TOKENS, pooling, CLASSES, hardware),
            batch,
        )
        counts = np.ones(CLASSES, np.int64)
        self.learner = Learner(Objective(self.model, Loss(), counts, counts), Train(), 10_000)

    def train(self, windows: list[Tokens], classes: np.ndarray) -> float:
        since = now()
        for start in range(0, len(windows), self.batch):
            rows = slice(start, start + self.batch)
            self.learner.step(Step(windows[rows], classes[rows]))
        return now() - since

    def infer(self, texts: list[str], tokenizer: CodeTokenizer, windows: Windows) -> float:
        since = now()
        score_texts(self.model, tokenizer, texts, windows).argmax(-1)
        return now() - since


class Theirs(transformers.TrainerCallback):
    def __init__(self, config: Any, hardware: Hardware, batch: int, setup: Setup) -> None:
        model = transformers.AutoModelForSequenceClassification.from_config(config)
        self.peer, self.batch = Peer(model, SPECIAL_TOKENS, hardware, setup), batch

    def train(self, windows: list[Tokens], classes: np.ndarray) -> float:
        rows = [
            {"input_ids": self.peer.framed(window), "labels": int(label)}
            for window, label in zip(windows, classes, strict=True)
        ]
        if self.peer.setup.grouped:  # Wholly sorted, which is the best that grouping can do.
            rows.sort(key=lambda row: -len(row["input_ids"]))
        self.peer.train(
            rows, self.batch, self, num_train_epochs=1, train_sampling_strategy="sequential"
        )
        return self.seconds

    def on_epoch_begin(self, *_: Any, optimizer: Any, **__: Any) -> None:
        # Neither the Trainer's set-up nor the allocation of AdamW's state is timed.
        for weight in self.peer.model.parameters():
            weight.grad = torch.zeros_like(weight)
        optimizer.step()
        optimizer.zero_grad()
        self.since = now()

    def on_epoch_end(self, *_: Any, **__: Any) -> None:
        self.seconds = now() - self.since

    def infer(self, texts: list[str], tokenizer: CodeTokenizer, windows: Windows) -> float:
        bare, since = Tokenizer.from_str(tokenizer.definition), now()
        self.peer.score([row.ids for row in bare.encode_batch_fast(texts)], windows).argmax(-1)
        return now() - since


def setups(hardware: Hardware, task: str, options: Namespace) -> list[Setup]:
    """The stock peer and the tuned ones. On a CPU, those that have won, or else every one."""
    if hardware.is_gpu:
        choices = [("sdpa", False, None), ("sdpa", True, None)]
    elif options.every_peer:
        choices = list(itertools.product(("sdpa", "eager"), (False, True), (1, 2, 4, 8)))
    else:
        choices = [(best_attention(hardware), built, 4) for built in CPU_COMPILES[task]]
    tuned = [Setup(True, kind, built and options.compile, rows) for kind, built, rows in choices]
    return [Setup(), *dict.fromkeys(tuned)]


def matmul_peak(hardware: Hardware) -> float:
    """Operations a second: the best of 20 large square products."""
    side = 8192 if hardware.is_gpu else 2048
    square = torch.randn(side, side, device=hardware.device).to(hardware.dtype)
    stamps = [now()]
    for _ in range(20):
        torch.nn.functional.linear(square, square)
        stamps.append(now())
    return 2 * side**3 / np.diff(stamps).min()


def operations(model: Classifier, windows: Sequence[Tokens]) -> float:
    """Of the products in our forward pass. Work that we skip is not counted."""
    lengths = np.array([len(window) + SPECIAL_TOKENS.size for window in windows], np.float64)
    width, layers, total = model.head.in_features, model.packed.layers, 0.0
    for layer in layers:
        if layer is layers[-1] and model.pooling != "mean":
            total += 4 * width**2 * lengths.sum()  # Keys and values alone.
            continue
        weights = sum(weight.numel() for weight in layer.parameters() if weight.ndim > 1)
        seen = np.minimum(lengths, 2 * layer.radius + 1) if layer.radius else lengths
        total += (lengths * (2 * weights + 4 * width * seen)).sum()
    return total


def measure(options: Namespace) -> dict[str, float]:
    """Prints every side's speed. Returns the worst of each ratio, and of our share of the peak."""
    torch._dynamo.config.recompile_limit = 64  # The peers' layers share one function.
    hardware = Hardware.detect("mixed", Resources(compile=options.compile))
    texts = read_code(options.data)
    tokenizer, peak = train_tokenizer(texts), matmul_peak(hardware)
    rows, windows = Rows(texts, tokenizer), Windows(options.window, options.window // 2)
    body, rng = windows.size - SPECIAL_TOKENS.size, np.random.default_rng(0)
    where = (
        torch.cuda.get_device_name() if hardware.is_gpu else f"{torch.get_num_threads()} threads"
    )
    print(f"{hardware} ({where}), with a matrix-multiply peak of {peak / 1e9:,.0f} GFLOPS")
    print("Training tokens/s and inference rows/s: median (lowest to highest), and our ratio to it")

    def one_round(sides: dict[str, Any], task: str, profile: str, count: int) -> dict[str, float]:
        drawn = rows.draw(profile, count)
        tokens = as_rows(tokenizer(drawn))
        if task == "train":
            cut = [window_at(row, body, rng.random()) for row in tokens]
            work, arguments = (
                sum(map(len, cut)) + count * SPECIAL_TOKENS.size,
                (cut, rng.integers(0, CLASSES, count)),
            )
        else:
            starts = [
                sliding_starts(len(row), body, windows.stride, windows.limit) for row in tokens
            ]
            cut = [row[s : s + body] for row, own in zip(tokens, starts, strict=True) for s in own]
            work, arguments = count, (drawn, tokenizer, windows)
        speeds = {name: work / getattr(side, task)(*arguments) for name, side in sides.items()}
        done = operations(sides["codeprint"].model, cut) * (3 if task == "train" else 1)
        return speeds | {"peak": done / work * speeds["codeprint"] / peak}

    worst: dict[str, float] = {}
    for architecture in options.architectures or SIZES[options.size]:
        config = partial(model_config, options.size, architecture, options.layers)
        for task in options.tasks:
            sides: dict[str, Any] = {"codeprint": Ours(config(), hardware, options.batch)}
            for setup in setups(hardware, task, options):
                sides[str(setup)] = Theirs(config(), hardware, options.batch, setup)
            # On a CPU the stock peer is slow, and has nothing to warm up.
            warming = {k: side for k, side in sides.items() if hardware.is_gpu or k != "stock"}
            count = options.steps * options.batch
            one_round(warming, task, PROFILES[-1], count)
            for profile in PROFILES:
                rounds = [one_round(sides, task, profile, count) for _ in range(options.repeats)]
                for key, value in report(f"{architecture}, {profile}", task, rounds).items():
                    worst[key] = min(worst.get(key, value), value)
    return worst


def report(title: str, task: str, rounds: list[dict[str, float]]) -> dict[str, float]:
    share = statistics.median(one.pop("peak") for one in rounds)
    found = {f"{task}_share_of_peak": share}
    print(f"{task}: {title}. We reach {share:.0%} of the peak.")
    for name in rounds[0]:
        speeds = [one[name] for one in rounds]
        ratio = statistics.median(one["codeprint"] / one[name] for one in rounds)
        low, median, high = (f"{s:,.1f}" for s in np.quantile(speeds, [0, 0.5, 1]))
        print(f"  {name:<32}{median:>12} {f'({low} to {high})':<28}{ratio:.2f}×", flush=True)
        if name != "codeprint":
            key = f"{task}_vs_{name.partition(' ')[0]}"
            found[key] = min(found.get(key, ratio), ratio)
    return found
