"""Saves what a user of a release would have on disk: `python save_fixtures.py ARCHIVE.tar.xz`.

Run it with that release on PYTHONPATH. It uses only the command line, and relative paths, so that
the folder can move. An archive is never made again: a new format gets a new archive.
"""

import json
import os
import random
import shutil
import subprocess
import sys
import tarfile
import tempfile
import time
from pathlib import Path

import psutil
import torch
import transformers
from tokenizers import Tokenizer, models, pre_tokenizers, processors, trainers

NAMES = ["total", "count", "item_list", "rowIndex", "MAX_SIZE", "x", "y2", "cache", "node", "é"]
NOTES = ["Add the next value", "fixme later", "Example usage.", "old(x);", "Copyright 2019"]
PYTHON = [
    "{a} = {b} // {n}",
    "{a}={b}+{n}",
    '{a} = {{\n\t"{b}": {{\n\t\t"#": {n},\n\t}},\n}}',
    'def {a}({b}, {c}):\n\t"""{note}"""\n\treturn {b} * {c}',
    "for ({a}, {b}) in {c}:\n\tprint('{note}', {a})",
    "if {a} > {n}:\n\t{b} = ({c})\nelse:\n\tassert {b}",
    "import {a}",
]
BRACES = [
    "int {a} = {b} / {n};",
    "{a}={b}+{n} ;",
    "/* {note} */\nvoid {a}(int {b},int {c}) {{\n\treturn {b};\n}}",
    'for(int {a} = 0; {a} < {n}; {a}++){{\n\tputs("http://{b}");\n}}',
    "if ({a})\n{{\n\n\t{b}  = '{n}';\n\n}}",
    "#include <{a}>",
]
# Each class's chances of a comment, of a blank line, and of tabs.
HABITS = {"human": (0.1, 0.1, 0.7), "chatty": (0.6, 0.5, 0.1), "terse": (0.1, 0.7, 0.1)}
RECIPE = {
    "encoder": {"backbone": "backbone", "dropout": 0, "attention_dropout": 0},
    "windows": {"size": 34, "stride": 16, "limit": 8},
    "train": {"batch": 4, "epochs": 3, "lr": 0.003, "precision": "fp32"},
    "members": {"plain": {}, "stripped": {"encoder": {"strip_comments": True, "pooling": "first"}}},
    "light": ["ngrams", "style", "habits"],
    "search": {"space": "default", "trials": 2, "warm_share": 0.3, "grace_steps": 10},
    "resources": {"gpus": 0, "parallel": 1, "checkpoint_minutes": 0},
}
INPUTS = ["--recipe", "recipe.yaml", "--data", "corpus"]


def snippet(rng, label, statements):
    comment, blank, tabs = HABITS[label]
    templates, mark = rng.choice([(PYTHON, "#"), (BRACES, "//")])
    lines = []
    for _ in range(statements):
        a, b, c = rng.sample(NAMES, 3)
        line = rng.choice(templates).format(a=a, b=b, c=c, n=rng.randrange(99), note=NOTES[0])
        if rng.random() < comment:
            note = f"{mark} {rng.choice(NOTES)}"
            line = rng.choice([f"{note}\n{line}", f"{line}  {note}"])
        lines.append(line + "\n" * (rng.random() < blank))
    text = "\n".join(lines)
    return text if rng.random() < tabs else text.replace("\t", "    ")


def write_corpus():
    rng = random.Random(0)
    Path("corpus").mkdir()
    for split, count in (("train", 160), ("validation", 60), ("test", 60)):
        labels = rng.choices(list(HABITS), (2, 1, 1), k=count)
        texts = [snippet(rng, label, rng.randint(5, 12)) for label in labels]
        if split == "test":
            texts[0] = snippet(rng, labels[0], 900)  # Over 20,000 characters.
            texts[1] = "\ufeff\r\n" + texts[1].replace("\n", "\r\n") + "\r\n"
            texts[2:5] = ["", "Quux.frobnicate(zebra)", "a = {\n1: {\n}}\nb = a // 2\n"]
        rows = [
            {"id": number, "code": text, "label": label}
            for number, (text, label) in enumerate(zip(texts, labels, strict=True))
        ]
        Path(f"corpus/{split}.jsonl").write_text("".join(json.dumps(row) + "\n" for row in rows))


def write_backbone():
    torch.manual_seed(0)
    sizes = {"hidden_size": 16, "intermediate_size": 16, "num_attention_heads": 2}
    config = transformers.RobertaConfig(
        vocab_size=300, num_hidden_layers=1, max_position_embeddings=40, **sizes
    )
    transformers.AutoModel.from_config(config).save_pretrained("backbone")
    tokenizer = Tokenizer(models.BPE())
    tokenizer.pre_tokenizer = pre_tokenizers.ByteLevel(add_prefix_space=False)
    trainer = trainers.BpeTrainer(
        vocab_size=300,
        special_tokens=["<s>", "<pad>", "</s>", "<unk>", "<mask>"],
        initial_alphabet=pre_tokenizers.ByteLevel.alphabet(),
    )
    tokenizer.train_from_iterator(PYTHON + BRACES + NOTES, trainer)
    tokenizer.post_processor = processors.RobertaProcessing(("</s>", 2), ("<s>", 0))
    tokenizer.save("backbone/tokenizer.json")
    Path("backbone/tokenizer_config.json").write_text('{"tokenizer_class": "RobertaTokenizer"}')


def command(*arguments):
    return [sys.executable, "-m", "codeprint", *arguments]


def interrupt(arguments, pattern, step):
    """Kill a command once the run whose history matches `pattern` has passed `step`."""
    with subprocess.Popen(command(*arguments)) as process:
        while not any(json.loads(f.read_text())["step"] >= step for f in Path().glob(pattern)):
            assert process.poll() is None
            time.sleep(0.01)
        for child in psutil.Process(process.pid).children(recursive=True):
            child.kill()
        process.kill()
    time.sleep(2)


def save(archive):
    write_corpus()
    write_backbone()
    Path("recipe.yaml").write_text(json.dumps(RECIPE, indent=1))
    subprocess.run(command("pipeline", *INPUTS, "--out", "finished"), check=True)

    train = ["train", *INPUTS, "members=plain,habits"]
    tune = ["tune", *INPUTS, "search.trials=4", "search.reduction=1"]
    interrupt(train, "runs/train-*/members/plain/history.json", 50)
    interrupt(tune, "runs/tune-*/search/plain/002/history.json", 60)

    # What the release itself makes of those two runs.
    shutil.copytree("runs", "resumed", ignore=shutil.ignore_patterns("mlflow*", "logs"))
    for arguments in (train, tune):
        env = os.environ | {"CODEPRINT_RUNS": "resumed"}
        subprocess.run(command(*arguments), env=env, check=True)

    def portable(entry):
        left_out = {"cache", "logs", "ray", "mlflow.db", "mlflow-artifacts", ".mlflow.lock"}
        if left_out & set(Path(entry.name).parts) or entry.name.endswith((".png", ".html")):
            return None
        return entry.replace(uname="", gname="", uid=0, gid=0, mtime=0, deep=False)

    with tarfile.open(archive, "w:xz") as tar:
        for path in sorted(Path().iterdir()):
            tar.add(path, filter=portable)


if __name__ == "__main__":
    target = Path(sys.argv[1]).resolve()
    with tempfile.TemporaryDirectory() as scratch:
        os.chdir(scratch)
        save(target)
