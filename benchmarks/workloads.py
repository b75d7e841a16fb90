"""What every side is given: the models' sizes, and rows of code with two profiles of length."""

from collections.abc import Sequence
from pathlib import Path
from statistics import NormalDist
from typing import Any

import numpy as np
import pyarrow as pa
import transformers
from pyarrow import parquet
from tokenizers import ByteLevelBPETokenizer

from codeprint.corpus.readers.demo import demo_rows
from codeprint.corpus.tokens.tokenizer import CodeTokenizer, SpecialTokens

CLASSES, SPECIAL_TOKENS, PAD = 11, SpecialTokens((0,), (2,)), 1
ROBERTA = {"vocab_size": 50_265, "max_position_embeddings": 514}
ROBERTA |= {"hidden_dropout_prob": 0.0, "attention_probs_dropout_prob": 0.0}
MODERNBERT = {"classifier_pooling": "mean"}
SIZES: dict[str, dict[str, dict[str, Any]]] = {
    "small": {  # DistilRoBERTa and granite-embedding-small
        "roberta": ROBERTA | {"num_hidden_layers": 6},
        "modernbert": MODERNBERT
        | {"num_hidden_layers": 12, "hidden_size": 384, "intermediate_size": 1536},
    },
    "base": {"roberta": ROBERTA, "modernbert": MODERNBERT},  # CodeBERT and ModernBERT-base
}
# Tokens a row in subtask B's training set are about log-normal: median 361, 90th percentile 1,400.
LONG_TAIL = NormalDist(np.log(361), 1.06)
GROUP = 4


def model_config(size: str, architecture: str, layers: int | None) -> Any:
    sizes = SIZES[size][architecture] | ({"num_hidden_layers": layers} if layers else {})
    return transformers.AutoConfig.for_model(
        architecture, num_labels=CLASSES, pad_token_id=PAD, **sizes
    )


def corpus_folder(data: Path) -> Path:
    """`data`, or the first folder in it that has a train.parquet."""
    for file in sorted(data.rglob("train.parquet"), key=lambda file: (len(file.parts), file)):
        return file.parent
    raise SystemExit(f"{data} has no train.parquet.")


def read_split(data: Path | None, name: str) -> pa.Table:
    """Code and labels, of which 0 is human. Without `data`, they are the demo corpus's."""
    if data is not None:
        file = corpus_folder(data) / f"{name}.parquet"
        return parquet.read_table(file, columns=["code", "label"])
    return pa.Table.from_pylist(
        [
            {"code": row["code"], "label": int(row["label"] != "human")}
            for number, row in enumerate(demo_rows())
            if (number % 4 == 0) == (name == "validation")
        ]
    )


def read_code(data: Path | None) -> list[str]:
    return read_split(data, "train")["code"].to_pylist()


def train_tokenizer(texts: Sequence[str]) -> CodeTokenizer:
    """So that nothing is downloaded. The small vocabulary cuts code about as a general one does."""
    tokenizer = ByteLevelBPETokenizer()
    specials = ["<s>", "<pad>", "</s>"]
    tokenizer.train_from_iterator(texts, 2000, show_progress=False, special_tokens=specials)
    return CodeTokenizer(tokenizer.to_str(), strip_comments=False)


class Rows:
    """Draws a few rows that stand for a large corpus.

    They come from evenly spaced quantiles, in groups of nearly equal length. So a peer that sorts
    them pads as little as it would when sorting thousands.
    """

    def __init__(self, texts: Sequence[str], tokenizer: CodeTokenizer) -> None:
        lengths = tokenizer(texts).value_lengths().to_numpy()
        self.by_length = [texts[i] for i in np.argsort(lengths)]
        self.joined = "\n".join(texts)
        self.characters_a_token = len(self.joined) / lengths.sum()
        self.rng = np.random.default_rng(0)

    def draw(self, profile: str, count: int) -> list[str]:
        groups = -(-count // GROUP)
        shares = (np.arange(groups) + self.rng.uniform(0.4, 0.6)) / groups
        rows = [self._row(profile, share, n) for share in shares for n in range(GROUP)]
        return [rows[i] for i in self.rng.permutation(len(rows))[:count]]

    def _row(self, profile: str, share: float, neighbour: int) -> str:
        if profile == "corpus":
            return self.by_length[int(share * (len(self.by_length) - GROUP)) + neighbour]
        size = int(np.exp(LONG_TAIL.inv_cdf(share)) * self.characters_a_token)
        start = self.rng.integers(max(len(self.joined) - size, 1))
        return self.joined[start : start + size]
