"""What the races to a score share: an 88%-human corpus, a small pretrained model, and its peer."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pyarrow as pa
import torch
import transformers

from codeprint.arrays import as_rows
from codeprint.config import Encoder, Loss, Sampling, Train, Windows
from codeprint.corpus.sampling import stratified
from codeprint.corpus.tokens.windows import Tokens, window_at
from codeprint.members.transformer import Transformer
from codeprint.nn.backbones import load_encoder
from codeprint.nn.hardware import Hardware
from codeprint.training.loss import class_weights
from peer import Peer, Setup, best_attention

HUMAN_SHARE = 0.88
THEIRS = Transformer(
    Encoder("ibm-granite/granite-embedding-small-english-r2", 1, "mean", 0, 0),
    Windows(size=64, stride=64, limit=4),
    train=Train(batch=32, epochs=3, lr=1e-3, warmup=0.1),
)
# A thinned epoch has a quarter of the rows, so both take about as many steps.
OURS = replace(THEIRS, sampling=Sampling(thin_to=0.5), train=replace(THEIRS.train, epochs=12))


def mostly_human(table: pa.Table) -> pa.Table:
    """All the human rows, and the same share of each other class, so that those make 12%."""
    labels = table["label"].to_numpy()
    humans, others = np.flatnonzero(labels == 0), np.flatnonzero(labels != 0)
    share = len(humans) * (1 / HUMAN_SHARE - 1) / len(others)
    kept = others[stratified(labels[others], 0, lambda size: max(1, round(size * share)))]
    return table.take(np.random.default_rng(0).permutation(np.concatenate([humans, kept])))


@dataclass(frozen=True)
class Tokenised:
    rows: list[Tokens]
    classes: np.ndarray

    @classmethod
    def of(cls, table: pa.Table) -> "Tokenised":
        tokens = THEIRS.tokenisation().tokenizer(table["code"].to_pylist())
        return cls(as_rows(tokens), table["label"].to_numpy())


class RandomWindows(torch.utils.data.Dataset):
    def __init__(self, data: Tokenised, peer: Peer, seed: int) -> None:
        self.data, self.peer, self.rng = data, peer, np.random.default_rng(seed)

    def __len__(self) -> int:
        return len(self.data.rows)

    def __getitem__(self, row: int) -> dict[str, Any]:
        body = THEIRS.windows.size - self.peer.special_tokens.size
        window = window_at(self.data.rows[row], body, self.rng.random())
        return {"input_ids": self.peer.framed(window), "labels": int(self.data.classes[row])}


def train_peer(
    data: Tokenised, loss: Loss, seed: int, after_step: Callable[[Peer, int, int], None]
) -> None:
    """`after_step` gets the peer, the steps done and all the steps. These runs are too short for
    compiling to help."""
    torch.manual_seed(seed)
    train, counts, hardware = THEIRS.train, np.bincount(data.classes), Hardware.detect("mixed")
    encoder = load_encoder(THEIRS.encoder)
    encoder.config.num_labels = len(counts)
    model = transformers.AutoModelForSequenceClassification.from_config(encoder.config)
    model.base_model.load_state_dict(encoder.state_dict())
    setup = Setup(True, best_attention(hardware))
    peer = Peer(model, THEIRS.tokenisation().special_tokens, hardware, setup)
    weights = torch.from_numpy(class_weights(counts, loss.weight_exponent)).to(hardware.device)

    def weighted(outputs: Any, labels: torch.Tensor, num_items_in_batch: int) -> torch.Tensor:
        rows = torch.nn.functional.cross_entropy(
            outputs.logits.float(), labels, reduction="none", label_smoothing=loss.smoothing
        )
        return (rows * weights[labels]).sum() / num_items_in_batch

    class Watcher(transformers.TrainerCallback):
        def on_step_begin(self, _: Any, state: Any, *__: Any, **___: Any) -> None:
            if state.global_step == 0:
                after_step(peer, 0, state.max_steps)

        def on_step_end(self, _: Any, state: Any, *__: Any, **___: Any) -> None:
            after_step(peer, state.global_step, state.max_steps)

    peer.train(
        RandomWindows(data, peer, seed),
        train.batch,
        Watcher(),
        weighted,
        num_train_epochs=train.epochs,
        learning_rate=train.lr,
        weight_decay=train.weight_decay,
        warmup_steps=train.warmup,
        seed=seed,
    )


def ratio_of_times(
    key: str, theirs: list[tuple[float, float]], ours: list[tuple[float, float]]
) -> dict[str, float]:
    """Each side is (seconds, score) pairs in time order. The ratio is 0 if we never get there."""
    for name, points in (("tuned", theirs), ("codeprint", ours)):
        print(f"  {name:<10}", ", ".join(f"{score:.3f} at {when:.0f} s" for when, score in points))
    their_time, target = max(theirs, key=lambda point: point[1])
    our_time = next((when for when, score in ours if score >= target), np.inf)
    print(f"  {target:.3f} took the peer {their_time:.1f} s, and us {our_time:.1f} s", flush=True)
    return {key: their_time / our_time}
