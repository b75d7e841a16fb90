"""The one scoring function: a row's logits are the mean over its sliding windows."""

from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import torch

from codeprint.arrays import Logits, as_rows
from codeprint.config import Windows
from codeprint.corpus.tokens.tokenizer import CodeTokenizer
from codeprint.corpus.tokens.windows import Tokens, sliding_starts
from codeprint.nn.classifier import Classifier

CHUNK_ROWS = 512
WINDOW_LOGITS_AT_ONCE = 1 << 24  # Otherwise memory would grow with rows × windows × classes.


def score_texts(
    model: Classifier, tokenizer: CodeTokenizer, texts: Sequence[str], windows: Windows
) -> Logits:
    """Logits, [rows, classes]. A thread tokenises the next rows while the model runs."""
    chunks = [texts[start : start + CHUNK_ROWS] for start in range(0, len(texts), CHUNK_ROWS)]
    with ThreadPoolExecutor(1) as thread:
        scored = [score(model, as_rows(ids), windows)[0] for ids in thread.map(tokenizer, chunks)]
    return np.concatenate(scored)


def score(
    model: Classifier, rows: Sequence[Tokens], windows: Windows, strides: Sequence[int] = ()
) -> Logits:
    """Logits, [strides, rows, classes], by default for the one stride in `windows`.

    A window that several strides share is encoded once.
    """
    strides = strides or [windows.stride]
    classes = model.head.out_features
    logits = np.empty((len(strides), len(rows), classes), np.float32)
    rows_at_once = max(1, WINDOW_LOGITS_AT_ONCE // (len(strides) * windows.limit * classes))
    for start in range(0, len(rows), rows_at_once):
        chunk = slice(start, start + rows_at_once)
        logits[:, chunk] = _mean_over_windows(model, rows[chunk], windows, strides)
    return logits


def _mean_over_windows(
    model: Classifier, rows: Sequence[Tokens], windows: Windows, strides: Sequence[int]
) -> Logits:
    tokens_in_window = windows.size - model.special_tokens.size
    window_numbers: dict[tuple[int, int], int] = {}  # By row and start.
    used = []  # The numbers of the windows of each row, at each stride.
    counts = []
    for stride in strides:
        for row, tokens in enumerate(rows):
            starts = sliding_starts(len(tokens), tokens_in_window, stride, windows.limit)
            for start in starts:
                used.append(window_numbers.setdefault((row, start), len(window_numbers)))
            counts.append(len(starts))
    distinct = [rows[row][start : start + tokens_in_window] for row, start in window_numbers]
    logits = window_logits(model, distinct)
    sums = np.add.reduceat(logits[used], np.cumsum([0, *counts[:-1]]))
    means = (sums / np.array(counts)[:, None]).astype(np.float32)
    return means.reshape(len(strides), len(rows), -1)


@torch.no_grad()  # Unlike inference mode, this lets autocast keep its cast weights.
def window_logits(model: Classifier, windows: Sequence[Tokens]) -> Logits:
    """Logits, [windows, classes]."""
    if model.training:
        model.eval()
    model.expect_tokens(sum(map(len, windows)))
    return model.with_fallbacks(lambda: _in_micro_batches(model, windows), windows)


def _in_micro_batches(model: Classifier, windows: Sequence[Tokens]) -> Logits:
    order = []
    outputs = []
    with model.hardware.autocast():
        for group, batch in model.batches(windows):
            order += group
            outputs.append(model(batch))
    return torch.cat(outputs).cpu().numpy()[np.argsort(order)]
