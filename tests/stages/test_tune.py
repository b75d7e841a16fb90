"""Real searches on Ray Tune, with every CPU reserved by trials."""

import csv
import json
import os
import signal
import subprocess
import threading
from ipaddress import ip_address
from types import SimpleNamespace

import psutil
import pytest

import kit
from codeprint import tracking
from codeprint.config import Data
from codeprint.corpus.sources import open_corpus
from codeprint.environment import PACKAGE
from codeprint.errors import RunError
from codeprint.execution import runtime
from codeprint.recipes.recipe import load_recipe
from codeprint.search.trials import read_trials
from codeprint.stages.tune import tune
from codeprint.storage import Location
from codeprint.tracking.addresses import find_members
from codeprint.training.history import History

SMOOTHING = {"loss.smoothing": {"uniform": [0, 0.1]}}

# Put on the path of every Python process: notes, and blocks, any contact beyond this machine.
GUARD = """
import ipaddress, os, socket, sys

def guard(event, args):
    if event in ("socket.connect", "socket.sendto") and isinstance(args[1], tuple):
        host = args[1][0]
    elif event == "socket.getaddrinfo":
        host = args[0]
    else:
        return
    if host in (None, "", "localhost", "0.0.0.0", "::", "::1", socket.gethostname()):
        return
    if not str(host).startswith("127."):
        with open(os.environ["CONTACTS"], "a") as file:
            print(host, sys.argv[0], file=file)
        raise OSError("blocked")

sys.addaudithook(guard)
open(os.environ["CONTACTS"] + f".{os.getpid()}", "w").close()
"""


def set_up(root, backbone, space, **search):
    (root / "space.yaml").write_text(json.dumps(space))
    search = {"space": str(root / "space.yaml"), "grace_steps": 30, "check_rows": 60} | search
    file = kit.recipe_file(root, {"m": backbone}, search=search, resources={"retries": 0})
    data = kit.write(root / "rows.parquet", kit.rows(700))
    folder = Location.of(root / "out/search/m")
    corpus, out = open_corpus(data, Data()), root / "out"
    return SimpleNamespace(**locals())


def states(folder):
    return [trial.history.outcome for trial in read_trials(folder)]


def assert_ray_is_idle():
    import ray

    kit.wait_for(lambda: ray.available_resources().get("CPU") == ray.cluster_resources()["CPU"], 30)
    groups = ray.util.placement_group_table
    kit.wait_for(lambda: all(group["state"] == "REMOVED" for group in groups().values()), 30)


def test_pruned_and_failed_trials_are_recorded_and_free_everything(tmp_path, backbones):
    space = {"train.lr": {"choice": [1e-8, 1e30]}, "windows.stride": {"choice": [8, 32]}}
    case = set_up(tmp_path, backbones["bert"], space, trials=1)
    tune(load_recipe(case.file), case.corpus, str(case.out))
    tuned = tune(load_recipe(case.file, {"search.trials": 9}), case.corpus, str(case.out))
    outcomes = {trial.params["train.lr"]: trial.history.outcome for trial in tuned.trials["m"]}
    assert outcomes == {0.003: "complete", 1e-8: "pruned", 1e30: "failed"}
    assert_ray_is_idle()
    assert [file.parent.name for file in case.out.rglob("model.safetensors")] == ["000"]
    assert not list(case.out.rglob("checkpoint.pt"))

    [parent] = kit.run_of(case.out / "search/m")
    children = {run.data.tags["state"]: run for run in kit.children_of(parent, "trial")}
    statuses = {state: run.info.status for state, run in children.items()}
    assert statuses == {"complete": "FINISHED", "pruned": "FINISHED", "failed": "FAILED"}
    assert "not finite" in children["failed"].data.tags["reason"]
    complete = children["complete"].data
    stride = tuned.best.members["m"].windows.stride
    assert complete.params == {"train.lr": "0.003", "windows.stride": str(stride)}
    assert complete.metrics["macro_f1"] == complete.metrics[f"macro_f1_stride_{stride}"]
    assert parent.data.metrics["recipe_f1"] == complete.metrics["macro_f1_stride_16"]


def kill_once_it_trains(trial):
    """As the kernel kills Tune's process when memory runs out. Gives the ids of those killed."""
    killed = []

    def kill():
        kit.wait_for(lambda: (now := History.read(trial)).outcome == "running" and now.step)
        for child in kit.children_titled("ray::ImplicitFunc"):
            child.kill()
            killed.append(child.pid)

    threading.Thread(target=kill, daemon=True).start()
    return killed


def test_a_search_whose_trials_all_fail_says_why_and_can_be_tried_again(tmp_path, backbones):
    case = set_up(tmp_path, backbones["bert"], SMOOTHING, trials=2)

    def search(**settings):
        always = {"resources.parallel": 1, "train.epochs": 9}
        tune(load_recipe(case.file, always | settings), case.corpus, str(case.out))

    kill_once_it_trains(case.folder / "000")
    spoiled = case.folder / "001/checkpoint.pt"
    threading.Thread(
        target=lambda: kit.wait_for(lambda: states(case.folder)) and spoiled.write_text("{}")
    ).start()
    with pytest.raises(RunError, match=r"Every trial of m failed.*memory"):
        search()
    assert "UnpicklingError" in History.read(spoiled.parent).reason
    assert_ray_is_idle()
    assert [run.info.status for run in kit.run_of(case.out / "search/m")] == ["FAILED"]

    runtime.stop()  # A process may start a second Ray, which has another token.
    killed = kill_once_it_trains(case.folder / "000")
    search(**{"search.minutes": 1e-6, "search.trials": 9, "resources.retries": 1})
    assert killed
    assert states(case.folder)[0] == "complete"
    assert len(states(case.folder)) == 2  # The time was spent, so no new trial began.


def test_a_trial_that_loses_its_driver_frees_its_workers(tmp_path, backbones):
    case = set_up(tmp_path, backbones["bert"], SMOOTHING, trials=1)
    settings = {"resources.parallel": 1, "resources.workers": 2, "train.epochs": 9}
    kill_once_it_trains(case.folder / "000")
    with pytest.raises(RunError, match="Every trial of m failed"):
        tune(load_recipe(case.file, settings), case.corpus, str(case.out))
    assert_ray_is_idle()


def test_a_search_resumes_after_ctrl_c_and_a_kill_and_contacts_nobody(tmp_path, backbones):
    choices = [backbones["bert"], backbones["roberta"]]
    space = {"encoder.backbone": {"choice": choices}, "loss.smoothing": {"uniform": [0, 0.2]}}
    case = set_up(tmp_path, choices[0], space, trials=5, reduction=1)
    for name in ("home", "guard"):
        (tmp_path / name).mkdir()
    (tmp_path / "guard/sitecustomize.py").write_text(GUARD)
    env = {k: v for k, v in os.environ.items() if not k.startswith(("RAY_", "MLFLOW_", "GLOO_"))}
    env |= {"HOME": str(tmp_path / "home")}
    env |= {"PYTHONPATH": os.pathsep.join([str(tmp_path / "guard"), str(PACKAGE.parent)])}
    env |= {"CONTACTS": str(tmp_path / "guard/contacts"), "MPLCONFIGDIR": str(tmp_path / "plots")}
    arguments = ("tune", "--recipe", case.file, "--data", case.data, "--out", case.out)
    arguments += ("resources.parallel=2",)

    def family_after(process, finished):
        kit.wait_for(
            lambda: (
                states(case.folder).count("complete") >= finished
                and "running" in states(case.folder)
            )
        )
        return process.children(recursive=True)

    def gone(family):
        return all(not p.is_running() or p.status() == psutil.STATUS_ZOMBIE for p in family)

    quiet = {"stdout": subprocess.DEVNULL, "stderr": subprocess.DEVNULL, "env": env}
    with kit.started(kit.command(*arguments), start_new_session=True, **quiet) as process:
        family = family_after(process, 1)
        daemons = [p for p in family if p.name() in ("raylet", "gcs_server")]
        ports = [c for p in daemons for c in p.net_connections() if c.status == "LISTEN"]
        assert ports
        assert all(ip_address(c.laddr.ip.removeprefix("::ffff:")).is_loopback for c in ports)
        assert "Another command is working" in kit.run_command(*arguments, env=env).stderr
        os.killpg(process.pid, signal.SIGINT)
        assert process.wait(60) == 130
        kit.wait_for(lambda: gone(family), 20)
    [parent] = kit.run_of(case.out / "search/m")
    statuses = {run.info.status for run in kit.children_of(parent, "trial")}
    assert (parent.info.status, statuses) == ("KILLED", {"FINISHED", "KILLED"})

    with kit.started(kit.command(*arguments), **quiet) as process:
        family = family_after(process, 3)
        process.kill()
        kit.wait_for(lambda: gone(family), 30)
    before = read_trials(case.folder)

    last = kit.run_command(*arguments, env=env)
    after = read_trials(case.folder)
    assert last.returncode == 0, last.stderr
    assert "ray" not in last.stdout.lower()
    assert states(case.folder) == ["complete"] * 5
    assert len({trial.params["loss.smoothing"] for trial in after}) == 5
    for earlier, later in zip(before, after, strict=False):
        assert earlier.params == later.params
        assert earlier.history.outcome == "running" or earlier.history == later.history

    [parent] = kit.run_of(case.out / "search/m")
    assert [run.info.status for run in kit.children_of(parent, "trial")] == ["FINISHED"] * 5
    artifacts = {file.path for file in tracking.store().client.list_artifacts(parent.info.run_id)}
    assert artifacts >= {"best.yaml", "leaderboard.csv", "history.png"}
    with (case.out / "search/m/leaderboard.csv").open() as file:
        board = list(csv.DictReader(file))
    best = {b: next(r["trial"] for r in board if r["encoder.backbone"] == b) for b in choices}
    found = {m.settings.encoder.backbone: str(int(m.folder.name)) for m in find_members(case.out)}
    assert found == best

    assert len(list(tmp_path.glob("guard/contacts.*"))) > 20  # The guard was in Ray's processes.
    assert not (tmp_path / "guard/contacts").exists()
    assert not list((tmp_path / "home").iterdir())
