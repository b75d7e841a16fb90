"""Small corpora and checkpoints for the tests, and a way to train without Ray."""

import csv
import json
import random
import resource
import socket
import subprocess
import sys
import time
import urllib.request
from contextlib import contextmanager, suppress
from types import SimpleNamespace

import psutil
import pyarrow as pa
import torch
import transformers
from hypothesis import strategies as st
from pyarrow import parquet
from tokenizers import Tokenizer, models, pre_tokenizers, processors, trainers

from codeprint import tracking
from codeprint.config import Encoder, Resources, Train, Windows
from codeprint.corpus.labels import Labels
from codeprint.corpus.row_hashes import hash_rows, write_row_hashes
from codeprint.corpus.sampling import SHARD_ROWS
from codeprint.corpus.tokens.cache import TokenCache
from codeprint.members.transformer import Transformer
from codeprint.recipes.overrides import override
from codeprint.storage import Location
from codeprint.training.job import Job, TokenisedCorpus
from codeprint.training.plan import Plan

FILLER = ["x", "y", "total", "return", "if", "for", "in", "range", "=", "+", "(", ")"]
MARKS = ["alpha", "beta", "gamma"]
SIZES = {"hidden_size": 32, "intermediate_size": 64, "num_attention_heads": 2}
SIZES |= {"num_hidden_layers": 2, "vocab_size": 320, "pad_token_id": 1}
SIZES |= {"bos_token_id": 0, "eos_token_id": 2, "initializer_range": 0.1}
ARCHITECTURES = {
    "roberta": lambda: transformers.RobertaConfig(**SIZES, max_position_embeddings=130),
    "bert": lambda: transformers.BertConfig(**SIZES, max_position_embeddings=128),
    "modernbert": lambda: transformers.ModernBertConfig(
        **SIZES, local_attention=8, cls_token_id=0, sep_token_id=2
    ),
    "t5": lambda: transformers.T5Config(
        vocab_size=320, d_model=32, d_kv=16, d_ff=64, num_layers=2, num_heads=2, pad_token_id=1
    ),
}

PIECES = [*"\n\n\t #;{}:\"'\\x1é", "//", "/*", "*/", '"""', "# Add it", "\x01", "\r", "\ud83d"]
ODD_CODE = st.lists(st.sampled_from(PIECES), max_size=40).map("".join)


def byte_tokenizer(specials=("<s>", "<pad>", "</s>", "<unk>", "<mask>")):
    tokenizer = Tokenizer(models.BPE())
    tokenizer.pre_tokenizer = pre_tokenizers.ByteLevel(add_prefix_space=False)
    trainer = trainers.BpeTrainer(
        vocab_size=310,
        special_tokens=list(specials),
        initial_alphabet=pre_tokenizers.ByteLevel.alphabet(),
        show_progress=False,
    )
    tokenizer.train_from_iterator([" " + " ".join(FILLER + MARKS)] * 10, trainer)
    return tokenizer


def save_weights(folder, architecture, **changes):
    torch.manual_seed(0)
    config = ARCHITECTURES[architecture]()
    config.update(changes)
    transformers.AutoModel.from_config(config).save_pretrained(folder)
    return str(folder)


def save_backbone(folder, architecture):
    save_weights(folder, architecture)
    tokenizer = byte_tokenizer()
    tokenizer.post_processor = processors.RobertaProcessing(("</s>", 2), ("<s>", 0))
    tokenizer.save(str(folder / "tokenizer.json"))
    settings = {"tokenizer_class": "RobertaTokenizer", "model_max_length": 128}
    (folder / "tokenizer_config.json").write_text(json.dumps(settings))
    return str(folder)


def snippet(rng, label, words=None, strength=0.3):
    """Filler, among which some words mark the class."""
    count = words or rng.randint(6, 60)
    return "".join(
        " " + (MARKS[label] if rng.random() < strength else rng.choice(FILLER))
        for _ in range(count)
    )


def rows(count, seed=0, shares=(6, 3, 1), **shape):
    rng = random.Random(seed)
    labels = rng.choices(range(len(shares)), shares, k=count)
    return [
        {"id": 1000 + i, "code": snippet(rng, label, **shape), "label": label}
        for i, label in enumerate(labels)
    ]


def write(file, records):
    file.parent.mkdir(parents=True, exist_ok=True)
    if file.suffix == ".parquet":
        parquet.write_table(pa.Table.from_pylist(records), file)
    elif file.suffix == ".jsonl":
        file.write_text("".join(json.dumps(record) + "\n" for record in records))
    else:
        with file.open("w", newline="", encoding="utf-8") as stream:
            dialect = "excel-tab" if file.suffix == ".tsv" else "excel"
            writer = csv.DictWriter(stream, list(records[0]), dialect=dialect)
            writer.writeheader()
            writer.writerows(records)
    return str(file)


def member(backbone, **overrides):
    """`loss__smoothing=0` sets loss.smoothing."""
    base = Transformer(
        Encoder(backbone, dropout=0, attention_dropout=0),
        Windows(size=34, stride=16),
        train=Train(batch=16, epochs=2, lr=3e-3, precision="fp32"),
    )
    return override(base, {k.replace("__", "."): v for k, v in overrides.items()})


def bare_job(folder, settings, train, validation, **resources):
    tokenisation, root, caches = settings.tokenisation(), Location.of(folder), []
    for name, records in (("train", train), ("validation", validation)):
        cache = TokenCache(root / name)
        tokens = tokenisation.tokenizer([record["code"] for record in records])
        for start in range(0, len(records), SHARD_ROWS):
            cache.write_shard(start // SHARD_ROWS, tokens[start : start + SHARD_ROWS])
        cache.complete([record["label"] for record in records])
        caches.append(cache)
    values = tuple(sorted({str(record["label"]) for record in train}))
    labels = Labels(values, values)
    data = TokenisedCorpus(tokenisation, labels, *caches, "fingerprint")
    write_row_hashes(root / "rows", hash_rows(record["code"] for record in train))
    return Job("tiny", "key", root / "out", settings, data, root / "rows", Resources(**resources))


def plan_of(job):
    return Plan(job.data.train, job.member, job.data.tokenisation.tokens_in_window)


bare_feed = Plan.steps


def fit(job, feed=bare_feed):
    job.member.fit([job], SimpleNamespace(steps=feed), gpu=True)


def plant(root, files):
    for path, content in files.items():
        (root / path).parent.mkdir(parents=True, exist_ok=True)
        (root / path).write_bytes(content if isinstance(content, bytes) else content.encode())
    return root


def command(*arguments):
    return [sys.executable, "-m", "codeprint", *map(str, arguments)]


def run_command(*arguments, **options):
    return subprocess.run(
        command(*arguments), capture_output=True, text=True, timeout=300, check=False, **options
    )


def memory_cap(gibibytes):
    """Options for a subprocess that fails, and spares the machine, if its heap outgrows this."""
    limit = int(gibibytes * 2**30)
    return {"preexec_fn": lambda: resource.setrlimit(resource.RLIMIT_DATA, (limit, limit))}


def wait_for(condition, seconds=180):
    deadline = time.monotonic() + seconds
    while not (result := condition()):
        assert time.monotonic() < deadline, "timed out"
        time.sleep(0.1)
    return result


def recipe_file(folder, members, **sections):
    """A quick recipe. `members` maps each name to its backbone."""
    tree = {
        "encoder": {"dropout": 0, "attention_dropout": 0},
        "windows": {"size": 34, "stride": 16},
        "train": {"batch": 16, "epochs": 3, "lr": 0.003, "precision": "fp32"},
        "members": {name: {"encoder": {"backbone": path}} for name, path in members.items()},
    }
    folder.mkdir(parents=True, exist_ok=True)
    (folder / "tiny.yaml").write_text(json.dumps(tree | sections))
    return str(folder / "tiny.yaml")


def mlflow_runs(**tags):
    """The runs with these tags, oldest first."""
    store = tracking.store()
    query = " and ".join(f"tags.`{key}` = '{value}'" for key, value in tags.items())
    return store.client.search_runs([store.experiment], query, order_by=["start_time"])


def children_of(run, stage):
    return mlflow_runs(**{"mlflow.parentRunId": run.info.run_id, "stage": stage})


def run_of(folder):
    return mlflow_runs(**{"codeprint.key": json.loads((folder / "run.json").read_text())["key"]})


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as server:
        return server.getsockname()[1]


@contextmanager
def started(arguments, **options):
    """A process that, with all its children, is gone after the block."""
    process = psutil.Popen(arguments, **options)
    try:
        yield process
    finally:
        kill_tree(process)


def kill_tree(process):
    with suppress(psutil.NoSuchProcess):
        for one in [process, *process.children(recursive=True)]:
            with suppress(psutil.NoSuchProcess):
                one.kill()
    process.wait()


def children_titled(title):
    children = psutil.Process().children(recursive=True)
    found = []
    for child in children:
        with suppress(psutil.Error):
            found += [child] if title in " ".join(child.cmdline()) else []
    return found


def answers(port, path):
    try:
        with urllib.request.urlopen(f"http://127.0.0.1:{port}{path}", timeout=5):
            return True
    except OSError:
        return False
