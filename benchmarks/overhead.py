"""What the platform costs beside plain scripts: a training run, --help, and 10 predictions."""

import argparse
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from pyarrow import parquet

from codeprint.environment import environment
from workloads import corpus_folder

BARE_LOOP = """
import sys
from types import SimpleNamespace
from codeprint.corpus.sources import open_corpus
from codeprint.execution.jobs import create_job
from codeprint.recipes.overrides import parse_overrides
from codeprint.recipes.recipe import load_recipe
from codeprint.storage import Location

data, out, *overrides = sys.argv[1:]
recipe = load_recipe("small", parse_overrides(overrides))
member = recipe.members["encoder"]
corpus = open_corpus(data, recipe.data)
job = create_job("bare", "", Location.of(out), member, corpus, recipe.resources)
member.fit([job], SimpleNamespace(steps=lambda plan, first: plan.steps(first)), gpu=True)
"""
PLAIN_SCRIPT = """
import sys, torch, transformers
from pyarrow import parquet

model, file = sys.argv[1:]
tokenizer = transformers.PreTrainedTokenizerFast(tokenizer_file=f"{model}/tokenizer.json")
tokenizer.pad_token = "[PAD]"
code = parquet.read_table(file)["code"].to_pylist()
batch = tokenizer(code, padding=True, truncation=True, max_length=512, return_tensors="pt")
with torch.no_grad():
    transformers.AutoModel.from_pretrained(model)(batch.input_ids, batch.attention_mask)
"""
MALLOC = {"MALLOC_MMAP_THRESHOLD_": str(32 << 20), "MALLOC_TRIM_THRESHOLD_": str(1 << 30)}


def seconds(*arguments: object) -> float:
    began = time.perf_counter()
    subprocess.run([sys.executable, *map(str, arguments)], check=True, capture_output=True)
    return time.perf_counter() - began


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", type=Path, required=True)
    parser.add_argument("--epochs", type=int, default=4, help="enough for about 5 minutes")
    options = parser.parse_args()
    data, ours = corpus_folder(options.data), ["-m", "codeprint"]
    settings = [f"train.epochs={options.epochs}", "members=encoder", "light=[]"]

    with tempfile.TemporaryDirectory() as folder, environment({"CODEPRINT_RUNS": folder}):
        scratch = Path(folder)
        seconds(*ours, "prepare", "--data", data, *settings)
        with environment(MALLOC):
            bare = seconds("-c", BARE_LOOP, data, scratch / "bare", *settings)
        on_ray = seconds(*ours, "train", "--data", data, "--out", scratch / "out", *settings)
        print(f"train    {on_ray:.0f} s, the bare loop {bare:.0f} s: {on_ray / bare - 1:+.0%}")

        print(f"--help   {statistics.median(seconds(*ours, '--help') for _ in range(5)):.2f} s")
        model, ten, pairs = scratch / "out/members/encoder", scratch / "ten.parquet", []
        for start in range(0, 30, 10):
            parquet.write_table(parquet.read_table(data / "train.parquet").slice(start, 10), ten)
            predict = seconds(*ours, "predict", model, ten, "--out", scratch / f"{start}.csv")
            pairs.append((predict, seconds("-c", PLAIN_SCRIPT, model, ten)))
        predict, plain = map(statistics.median, zip(*pairs, strict=True))
        print(f"predict  {predict:.1f} s, a plain script {plain:.1f} s: {predict / plain:.2f}×")


if __name__ == "__main__":
    main()
