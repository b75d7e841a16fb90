"""The real commands on generated corpora with subtask B's class shares and token lengths.

The encoder is tiny, because the model is not what is measured.
"""

import argparse
import json
import os
import subprocess
import sys
import tempfile
import time
from contextlib import suppress
from pathlib import Path

import numpy as np
import psutil
import pyarrow as pa
import transformers
from pyarrow import parquet

from codeprint.corpus.sources import open_corpus
from codeprint.execution import runtime
from codeprint.execution.streams import RayStreams
from codeprint.execution.tokenising import tokenised
from codeprint.recipes.recipe import load_recipe
from codeprint.training.plan import Plan
from races import THEIRS
from workloads import LONG_TAIL, read_code

FAMILIES = np.linspace(0.39, 1.93, 10) / 100
SHARES = np.array([1 - FAMILIES.sum(), *FAMILIES])  # 88.4% human
SAMPLE_ROWS = 10_000


def generate(file: Path, rows: int, text: str, characters_a_token: float) -> None:
    """Each row is a random stretch of `text`."""
    rng = np.random.default_rng(rows)
    tokens = rng.lognormal(LONG_TAIL.mean, LONG_TAIL.stdev, rows).clip(1, 15_000)
    sizes = (tokens * characters_a_token).astype(int)
    starts, labels = rng.integers(len(text) - sizes), rng.choice(len(SHARES), rows, p=SHARES)
    schema = pa.schema({"id": pa.int64(), "code": pa.string(), "label": pa.int64()})
    file.parent.mkdir(exist_ok=True)
    with parquet.ParquetWriter(file, schema) as writer:
        for ids in np.array_split(np.arange(rows), -(-rows // 50_000)):
            code = [text[starts[i] : starts[i] + sizes[i]] for i in ids]
            writer.write_table(pa.table([ids, code, labels[ids]], schema))


def timed(title: str, *arguments: object) -> float:
    """Runs a command. Prints its time, and the largest resident memory of any of its processes."""
    began, peak = time.perf_counter(), 0
    command = [sys.executable, "-m", "codeprint", *map(str, arguments)]
    with subprocess.Popen(command, stdout=subprocess.DEVNULL) as process:
        while process.poll() is None:
            with suppress(psutil.Error, subprocess.TimeoutExpired):
                first = psutil.Process(process.pid)
                family = [first, *first.children(recursive=True)]
                peak = max(peak, *(one.memory_info().rss for one in family))
                process.wait(1)
    if process.returncode:
        raise SystemExit(f"{title} failed.")
    seconds = time.perf_counter() - began
    print(f"  {title:<16}{seconds:8.1f} s{peak / 2**30:8.2f} GiB", flush=True)
    return seconds


def feed_speed(recipe_file: Path, corpus: Path) -> float:
    """Tokens a second through one epoch of 512-token windows, with Ray already started."""
    recipe = load_recipe(str(recipe_file))
    [member] = recipe.members.values()
    tokens = tokenised(open_corpus(str(corpus), recipe.data), member.tokenisation())
    plan = Plan(tokens.train, member, 510)
    runtime.start()
    began = time.perf_counter()
    total = sum(sum(map(len, step.windows)) for step in RayStreams().steps(plan, 0))
    seconds = time.perf_counter() - began
    runtime.stop()
    return total / seconds


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", type=Path, help="real code to cut the rows from")
    parser.add_argument("--rows", type=int, nargs="+", default=[50_000, 500_000])
    parser.add_argument("--prepare-only", action="store_true")
    options = parser.parse_args()

    text = "\n".join(read_code(options.data))
    tokenizer = transformers.AutoTokenizer.from_pretrained(THEIRS.encoder.backbone)
    bare = tokenizer.backend_tokenizer
    characters_a_token = len(text[:500_000]) / len(bare.encode(text[:500_000]))
    with tempfile.TemporaryDirectory() as folder:
        scratch = Path(folder)
        os.environ["CODEPRINT_RUNS"] = str(scratch / "runs")
        sizes = {"hidden_size": 16, "intermediate_size": 16, "num_attention_heads": 1}
        config = transformers.ModernBertConfig(num_hidden_layers=1, **sizes)
        transformers.ModernBertModel(config).save_pretrained(scratch / "tiny")
        tokenizer.save_pretrained(scratch / "tiny")
        recipe = scratch / "tiny.yaml"
        settings = {
            "encoder": {"backbone": str(scratch / "tiny"), "pooling": "first"},
            "windows": {"size": 128, "stride": 128, "limit": 2},
            "train": {"batch": 256, "epochs": 1},
            "resources": {"micro_batch_tokens": 16_384},
        }
        recipe.write_text(json.dumps(settings))

        for rows in options.rows:
            print(f"{rows:,} rows", flush=True)
            corpus, out = scratch / f"corpus-{rows}", scratch / f"out-{rows}"
            train, inputs = corpus / "train.parquet", ["--recipe", recipe, "--data", corpus]
            generate(train, rows, text, characters_a_token)
            generate(corpus / "validation.parquet", 1000, text, characters_a_token)
            sample = next(parquet.ParquetFile(train).iter_batches(SAMPLE_ROWS))["code"].to_pylist()
            began = time.perf_counter()
            for start in range(0, len(sample), 1000):
                bare.encode_batch_fast(sample[start : start + 1000])
            bare_seconds = (time.perf_counter() - began) * rows / len(sample)
            share = bare_seconds / timed("prepare", "prepare", *inputs)
            print(f"  That is {share:.0%} of the bare tokenizer's speed.")
            timed("prepare again", "prepare", *inputs)
            print(f"  The feed gives {feed_speed(recipe, corpus):,.0f} tokens/s.", flush=True)
            if options.prepare_only:
                continue
            timed("an epoch", "train", *inputs, "--out", out)
            model, answers = out / "members/encoder", out / "answers.csv"
            budget = "resources.micro_batch_tokens=16384"
            timed("predict", "predict", model, train, "--out", answers, budget)
            timed("evaluate", "evaluate", answers, train)


if __name__ == "__main__":
    main()
