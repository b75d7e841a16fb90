"""The time that `codeprint tune` takes to reach the best score of the Trainer under Ray Tune, with
Optuna and ASHA. Each clock starts before Ray does."""

import json
import os
import subprocess
import sys
import tempfile
import time
from argparse import Namespace
from dataclasses import asdict, replace
from pathlib import Path
from typing import Any

import torch
from pyarrow import parquet

from codeprint.config import Loss
from codeprint.environment import PACKAGE, environment
from codeprint.execution import runtime
from codeprint.metrics import confusion, macro_f1
from peer import Peer
from races import OURS, THEIRS, Tokenised, mostly_human, ratio_of_times, train_peer
from workloads import read_split

TRIALS, STRIDES = 6, [32, 64]
SPACE = {
    "loss.smoothing": {"uniform": [0.0, 0.2]},
    "loss.weight_exponent": {"uniform": [0.0, 1.0]},
    "windows.stride": {"choice": STRIDES},
}


def their_trial(config: dict[str, Any], train: Tokenised, validation: Tokenised) -> None:
    from ray import tune

    torch.set_num_threads(1)
    windows = replace(THEIRS.windows, stride=config["stride"])

    def after_step(peer: Peer, step: int, steps: int) -> None:
        if step and step % (steps // THEIRS.train.epochs) == 0:
            logits = peer.updated().score(validation.rows, windows)
            matrix = confusion(validation.classes, logits.argmax(-1), logits.shape[-1])
            tune.report({"f1": float(macro_f1(matrix))})

    train_peer(train, Loss(config["smoothing"], config["exponent"]), 0, after_step)


def theirs(train: Tokenised, validation: Tokenised, scratch: Path) -> list[tuple[float, float]]:
    began, points = time.time(), []
    runtime.start()  # A plain Ray, but one that contacts no outside address.
    from optuna.samplers import TPESampler
    from ray import tune
    from ray.tune.search.optuna import OptunaSearch

    class Clock(tune.Callback):
        def on_trial_result(self, *_: Any, result: dict[str, Any], **__: Any) -> None:
            points.append((time.time() - began, result["f1"]))

    space = {"smoothing": tune.uniform(0, 0.2), "exponent": tune.uniform(0, 1)}
    usual = {"smoothing": THEIRS.loss.smoothing, "exponent": THEIRS.loss.weight_exponent}
    sampler = TPESampler(n_startup_trials=4, seed=0)
    tune.Tuner(
        tune.with_resources(
            tune.with_parameters(their_trial, train=train, validation=validation),
            {"cpu": 1, "gpu": int(torch.cuda.is_available())},
        ),
        param_space=space | {"stride": tune.choice(STRIDES)},
        tune_config=tune.TuneConfig(
            metric="f1",
            mode="max",
            search_alg=OptunaSearch(sampler=sampler, points_to_evaluate=[usual | {"stride": 64}]),
            scheduler=tune.schedulers.ASHAScheduler(max_t=THEIRS.train.epochs, reduction_factor=3),
            num_samples=TRIALS,
            reuse_actors=True,
        ),
        run_config=tune.RunConfig(storage_path=str(scratch), verbose=0, callbacks=[Clock()]),
    ).fit()
    runtime.stop()
    return points


def ours(scratch: Path) -> list[tuple[float, float]]:
    member = replace(OURS, windows=replace(OURS.windows, validation="first"))
    search = {"space": str(scratch / "space.yaml"), "trials": TRIALS, "warm_share": 0.5}
    (scratch / "space.yaml").write_text(json.dumps(SPACE))
    recipe = asdict(member) | {"search": search | {"grace_steps": 25}}
    (scratch / "recipe.yaml").write_text(json.dumps(recipe))
    arguments = ["--recipe", scratch / "recipe.yaml", "--data", scratch, "--out", scratch / "out"]
    began = time.time()
    subprocess.run([sys.executable, "-m", "codeprint", "tune", *arguments], check=True, stdout=2)
    return sorted(
        (file.stat().st_mtime - began, max(scores.values()))
        for file in scratch.glob("out/search/*/*/history.json")
        if (scores := json.loads(file.read_text())["stride_scores"])
    )


def measure(options: Namespace) -> dict[str, float]:
    with tempfile.TemporaryDirectory() as folder:
        scratch, splits = Path(folder), []
        for name in ("train", "validation"):
            table = mostly_human(read_split(options.data, name))
            parquet.write_table(table, scratch / f"{name}.parquet")
            splits.append(Tokenised.of(table))
        paths = os.pathsep.join([str(Path(__file__).parent), str(PACKAGE.parent)])
        with environment({"PYTHONPATH": paths, "CODEPRINT_RUNS": str(scratch / "runs")}):
            sides = theirs(*splits, scratch / "peer"), ours(scratch)
    print(f"Validation macro F1 by time, in searches of {TRIALS} trials")
    return ratio_of_times("search_vs_tuned", *sides)
