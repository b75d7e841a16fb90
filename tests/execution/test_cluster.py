"""Jobs on a Ray cluster of several nodes, with S3 and an MLflow server, and what can go wrong.

A job takes most of its time to start, so one run meets several faults in turn. The two faults that
other files also cause, without a cluster, need --slow, and so do two that count GPU nodes.
"""

import copy
import io
import re
import resource
import shutil
import subprocess
import sys
from dataclasses import replace
from types import SimpleNamespace

import numpy as np
import pytest
import torch
from pyarrow import parquet

import kit
from cluster_kit import AWS, HUB_TOKEN, REPOSITORY, Cluster, gated_hub, while_running
from codeprint.ensembles.model import open_model
from codeprint.execution import runtime
from codeprint.inference.detector import Detector, logits_in
from codeprint.inference.resuming import Shards
from codeprint.members.kinds import open_member
from codeprint.recipes.recipe import load_recipe
from codeprint.search.trials import read_trials
from codeprint.storage import Location
from codeprint.training.history import History

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="Faults are caused through /proc.")
WORKER = "ray::RayTrainWorker"
CLOUD_DOCS = REPOSITORY / "docs/cloud.md"
CALLERS_PROGRAM = """
import logging, os, sys, time
import ray

sys.path.insert(0, os.path.abspath("platform"))
import codeprint
from codeprint.errors import UserError

logging.basicConfig(level=logging.INFO)
recipe_file, data, out = sys.argv[1:]
settings = {"resources.gpus": 0, "resources.workers": 1, "train.epochs": 1, "light": ["ngrams"]}
recipe = codeprint.load_recipe(recipe_file, settings)
corpus = codeprint.open_corpus(data, recipe.data)

def train(out):
    try:
        codeprint.train(recipe, corpus, out)
    except UserError as error:
        print("Refused:", error)

def uninstall():
    sys.modules["codeprint"] = None

ray.init(address="auto", runtime_env={"worker_process_setup_hook": uninstall})
train(out)
ray.shutdown()

ray.init(address="auto", runtime_env={"py_modules": [codeprint]})

class TakeTheOnlyCpu(logging.Handler):
    "So that each kind of work has to wait for a CPU, which is what starts nodes."

    def emit(self, record):
        for phrase, seconds in {"train rows": 5, "Training ngrams": 4, "Training m": 8}.items():
            if phrase in record.getMessage():
                head = {"ray.io/node-id": ray.get_runtime_context().get_node_id()}
                ray.remote(num_cpus=1, label_selector=head)(lambda s: time.sleep(s)).remote(seconds)

logging.getLogger("codeprint").addHandler(TakeTheOnlyCpu())
train(out)
print("Still connected:", ray.is_initialized())
"""


@pytest.fixture(scope="module")
def cloud(bucket, backbones, tmp_path_factory):
    runtime.stop()  # The other tests' Ray would only take CPU time from this one.
    root, cluster = tmp_path_factory.mktemp("cloud"), Cluster(bucket)
    kit.write(root / "data/train.parquet", kit.rows(1601))  # The last step has one row.
    kit.write(root / "data/validation.csv", kit.rows(201, 1))
    Location.of(root / "data").copy_to(bucket / "data")
    (root / "token").write_text(HUB_TOKEN)
    search = {"space": "default", "trials": 1, "epochs": 1, "share": 0.3}
    resources = {"workers": 2, "compile": False}
    recipe = kit.recipe_file(root, {"m": backbones["bert"]}, search=search, resources=resources)
    with gated_hub(backbones["bert"]) as hub, pytest.MonkeyPatch.context() as patch:
        patch.setenv("MLFLOW_TRACKING_URI", cluster.tracking_uri)
        try:
            cluster.up(CODEPRINT_RECIPE=recipe, CODEPRINT_DATA=bucket.uri("data"), HF_ENDPOINT=hub)
            yield SimpleNamespace(root=root, cluster=cluster, recipe=recipe)
        finally:
            cluster.down()
            shutil.rmtree(cluster.root)


@pytest.fixture(scope="module")
def calm(cloud):
    """The folder of a member that was trained in this process, with nothing going wrong."""
    recipe, rows = load_recipe(cloud.recipe, {"train.lr": 3e-4}), kit.rows(1601)
    cached = [rows[i] for i in np.random.default_rng(0).permutation(len(rows))]  # As by `prepare`.
    job = kit.bare_job(cloud.root, recipe.members["m"], cached, kit.rows(201, 1), compile=False)
    kit.fit(replace(job, name="m"))
    return job.folder


@pytest.fixture(scope="module")
def searched(cloud, bucket):
    cluster = cloud.cluster
    cluster.remove_idle_workers()  # Those of other tests.
    before = cluster.workers()
    cluster.set_quota(0)
    try:
        job = cluster.submit("tune")
        while_running(job, lambda: "can't start a node" in job.log.read_text())
        # The docs' command, less the `ray exec` that runs it on the head.
        [command] = re.findall(r"ray exec cluster.yaml '(grep .*)'", CLOUD_DOCS.read_text())
        command = command.replace("/tmp/", f"{cluster.root}/")
        logged = subprocess.run(command, shell=True, capture_output=True, text=True).stdout
    finally:
        cluster.set_quota(2)
    pair = while_running(job, lambda: len(found := cluster.processes(WORKER)) == 2 and found)
    nodes = {cluster.node_of(worker) for worker in pair}
    succeeded, text = cluster.result(job)
    assert succeeded, text
    [folder] = [one for one in (bucket / "runs").children() if one.name.startswith("tune-")]
    seen = {"before": before, "after": set(cluster.workers()), "nodes": nodes, "text": text}
    return SimpleNamespace(**seen, logged=logged, folder=folder / "search/m")


def test_a_bare_submit_searches_on_gpu_nodes_that_come_from_zero(cloud, searched):
    assert (searched.before, searched.nodes) == ([], searched.after)
    assert len(searched.nodes) == 2
    assert "each on 2 × 1 GPU" in searched.text
    assert [trial.history.outcome for trial in read_trials(searched.folder)] == ["complete"]
    assert load_recipe(str(searched.folder.parent.parent / "best.yaml")).search.space is None
    [parent] = cloud.cluster.run_of(searched.folder)
    assert [run.info.status for run in kit.children_of(parent, "trial")] == ["FINISHED"]
    artifacts = cloud.cluster.bucket.files("runs/mlflow/artifacts")
    assert {"best.yaml", "model.safetensors"} <= {key.rpartition("/")[2] for key in artifacts}


def test_a_job_that_waits_for_a_node_shows_why_the_provider_refuses(searched):
    assert len(re.findall("can't start a node.*VcpuLimitExceeded", searched.text)) == 1
    assert "VcpuLimitExceeded" in searched.logged


def test_a_quota_for_one_of_two_nodes_trains_on_that_one(slow, cloud, bucket):
    cluster, folder = cloud.cluster, bucket / "quota/members/m"
    cluster.remove_idle_workers()
    cluster.set_quota(1)
    impatient = '{"env_vars": {"RAY_TRAIN_WORKER_GROUP_START_TIMEOUT_S": "8"}}'
    try:
        arguments = ["--out", folder.parent.parent, "train.epochs=1"]
        job = cluster.submit("train", *arguments, options=["--runtime-env-json", impatient])
        succeeded, text = cluster.result(job, 120)
    finally:
        cluster.set_quota(2)
    assert succeeded, text
    assert "each on 2 × 1 GPU" in text
    assert "VcpuLimitExceeded" in text
    assert len(cluster.workers()) == 1


@pytest.fixture(scope="module")
def called(cloud, bucket):
    """A program that joins the cluster itself, and tokenises and trains without GPUs."""
    cluster, seen = cloud.cluster, SimpleNamespace()
    cluster.remove_idle_workers()
    before = cluster.launches()
    data = kit.write(cloud.root / "cpu.parquet", kit.rows(300, 7))
    process = cluster.run(CALLERS_PROGRAM, cloud.recipe, data, bucket / "called")
    succeeded, seen.text = cluster.result(process)
    assert succeeded, seen.text
    seen.launches = cluster.launches() - before
    return seen


def test_cpu_work_asks_for_no_gpu_node(called, bucket):
    assert "Tokenising" in called.text
    assert "each on 1 × 1 CPU" in called.text
    for name in ("m", "ngrams"):
        assert History.read(bucket / "called/members" / name).outcome == "complete"
    assert called.launches == 0


def test_a_cluster_that_the_caller_joined_is_checked_and_left_connected(called):
    [refusal] = re.findall("Refused: .*", called.text)
    assert re.search("can't import codeprint.*py_modules", refusal)
    assert "Still connected: True" in called.text


def test_a_prediction_outlives_its_actor_and_its_job(cloud, calm, bucket):
    cluster, rows = cloud.cluster, kit.rows(24_000, 3)
    Location.of(kit.write(cloud.root / "in.parquet", rows)).copy_to(bucket / "in.parquet")
    calm.copy_to(model := bucket / "model")
    out = bucket / "predicted/out.parquet"
    command = ["predict", model, bucket / "in.parquet", "--out", out, "resources.gpus=0"]

    def kept():
        folders = [f for f in (bucket / "runs/cache").children() if "predictions-" in f.name]
        return sum(Shards(folder).rows() for folder in folders)

    job = cluster.submit(*command, "resources.workers=1", "resources.checkpoint_minutes=0")
    while_running(job, kept)
    [actor] = cluster.processes("BlockScorer")
    actor.kill()
    while_running(job, lambda: set(cluster.processes("BlockScorer")) - {actor})
    at_death = kept()
    while_running(job, lambda: kept() > at_death)
    cluster.kill([p for p in cluster.processes("jobs/predict.py") if p != job])
    assert not cluster.result(job)[0]
    assert bucket.files("predicted") == []

    rows_kept = kept()
    succeeded, text = cluster.result(
        cluster.submit(*command, "resources.workers=2", options=["--working-dir", "."])
    )
    assert succeeded, text
    assert f"Keeping {rows_kept:,} rows" in text
    assert f"Predicting {len(rows) - rows_kept:,} rows" in text
    assert kept() == 0
    with out.open() as stream:
        table = parquet.read_table(stream)
    assert table["id"].to_pylist() == [row["id"] for row in rows]
    expected = Detector(open_model(model)).predict([row["code"] for row in rows[::40]])
    found = logits_in(table)["m"][::40]
    np.testing.assert_allclose(found, logits_in(expected)["m"], atol=1e-4)


def test_a_prediction_on_one_gpu_asks_for_one_node(slow, cloud, calm, bucket):
    cluster, data = cloud.cluster, kit.write(cloud.root / "gpu.parquet", kit.rows(12_000, 4))
    cluster.remove_idle_workers()
    before = cluster.launches()
    job = cluster.submit("predict", calm, data, "--out", bucket / "gpu.csv", "resources.gpus=1")
    succeeded, text = cluster.result(job)
    assert succeeded, text
    assert (len(cluster.workers()), cluster.launches() - before) == (1, 1)
    assert len((bucket / "gpu.csv").read_text().splitlines()) == 1 + 12_000


def read_checkpoint(folder):
    return torch.load(io.BytesIO(b"".join((folder / "checkpoint.pt").chunks())), weights_only=True)


def caught_uploading(cluster):
    """The worker that is writing a checkpoint to S3, frozen in the act."""
    for worker in cluster.processes(WORKER):
        for _ in range(50):
            worker.suspend()
            writing = any(file.path.endswith("/draft") for file in worker.open_files())
            if writing and any(key.endswith("checkpoint.pt") for key in cluster.bucket.uploading()):
                return worker
            worker.resume()
    return None


def submit_training(cloud, folder, *more):
    settings = ["encoder.backbone=gated/tiny", "train.lr=3e-4", "resources.checkpoint_minutes=0"]
    token = ["env", f"HF_TOKEN_PATH={cloud.root / 'token'}"]  # Only the driver has it.
    out = folder.parent.parent
    return cloud.cluster.submit("train", "--out", out, *settings, *more, prefix=token)


@pytest.fixture(scope="module")
def trained(cloud, bucket):
    """One training run, which loses a node in the middle of a checkpoint, and then its head."""
    cluster, seen = cloud.cluster, SimpleNamespace()
    folder = seen.folder = bucket / "trained/members/m"
    job = submit_training(cloud, folder)
    while_running(job, lambda: History.read(folder).step >= 20)
    node = cluster.node_of(while_running(job, lambda: caught_uploading(cluster)))
    cluster.kill([node, *node.children(recursive=True)])
    seen.after_node = read_checkpoint(folder)["history"]["step"]
    while_running(job, lambda: History.read(folder).step >= max(110, seen.after_node + 20))
    seen.nodes = {node, *map(cluster.node_of, cluster.processes(WORKER))}

    [seen.run] = cluster.run_of(folder)
    cluster.down()
    seen.state = read_checkpoint(folder)
    seen.after_head = seen.state["history"]["step"]
    cluster.up()
    seen.last = cluster.result(submit_training(cloud, folder, "resources.workers=1"))
    return seen


def copy_of(trained, folder, state):
    """Makes `folder` a run like `trained`, which stopped at the checkpoint `state`."""
    claim = (trained.folder / "run.json").read_json()
    (folder / "run.json").write_json(claim | {"key": folder.parent.parent.name})
    with (folder / "checkpoint.pt").create() as stream:
        torch.save(state, stream)
    return folder


def test_training_ends_where_an_undisturbed_run_does(trained, calm):
    assert trained.last[0], trained.last[1]
    assert len(trained.nodes) == 3
    history = History.read(trained.folder)
    assert 20 <= trained.after_node < trained.after_head < history.total_steps
    before = trained.state["history"]["points"]
    assert history.points[: len(before)] == before  # With their times, so it didn't start again.
    logits = [open_member(folder).validation_logits() for folder in (trained.folder, calm)]
    np.testing.assert_allclose(*logits, atol=1e-3)


def test_a_new_head_goes_on_in_the_same_mlflow_run(cloud, trained):
    [run] = cloud.cluster.run_of(trained.folder)
    assert (run.info.run_id, run.info.status) == (trained.run.info.run_id, "FINISHED")


def test_a_full_disk_is_named_and_spares_the_checkpoint(slow, cloud, trained, bucket):
    folder = copy_of(trained, bucket / "full/members/m", trained.state)
    job = submit_training(cloud, folder, "resources.workers=1", "resources.retries=0")
    while_running(job, lambda: History.read(folder).step)
    [worker] = cloud.cluster.processes(WORKER)
    worker.rlimit(resource.RLIMIT_FSIZE, (200_000, 200_000))
    succeeded, text = cloud.cluster.result(job)
    assert not succeeded
    assert re.search(r"error: Training m failed: Can't write .*checkpoint.pt.*File too large", text)
    assert read_checkpoint(folder)["history"]["step"] > trained.after_head


def test_a_loss_that_is_not_finite_stops_and_spares_the_best_epoch(slow, cloud, trained, bucket):
    spoilt = copy.deepcopy(trained.state)
    for weights in spoilt["learner"]["objective"].values():
        weights *= torch.inf
    folder = copy_of(trained, bucket / "wild/members/m", spoilt)
    succeeded, text = cloud.cluster.result(submit_training(cloud, folder))
    assert not succeeded
    [step] = set(re.findall(r"The loss is not finite at step (\d+)", text))
    assert 0 < int(step) - trained.after_head <= 5
    assert trained.state["best"]
    torch.testing.assert_close(read_checkpoint(folder)["best"], trained.state["best"])


def test_what_can_never_work_is_refused_at_the_start(cloud, trained):
    cluster = cloud.cluster
    cluster.need_a_worker()
    # This path leads somewhere else for the driver than for the other nodes' workers.
    apart = ["env", "-C", "platform", "CODEPRINT_RUNS=/proc/self/cwd/runs"]
    (cluster.root / "codeprint/platform/jobs").symlink_to("../jobs")
    other = kit.write(cloud.root / "other.csv", kit.rows(100))
    jobs = {
        "the data has changed": submit_training(cloud, trained.folder, "--data", other),
        "there are 2 GPUs, counting those that the cluster can add": cluster.submit(
            "train", "--dry-run", "resources.gpus=3"
        ),
        "doesn't see what this node has there. Set CODEPRINT_RUNS to a URI": cluster.submit(
            "train", "--dry-run", prefix=apart
        ),
    }
    jobs["/proc/self/cwd/runs: it doesn't see what this node has there"] = cluster.run(
        "import os, sys, ray; os.chdir('platform'); sys.path.insert(0, os.getcwd()); "
        "os.environ['CODEPRINT_RUNS'] = '/proc/self/cwd/runs'; "
        "import codeprint.execution.runtime; "
        "ray.init(address='auto', runtime_env={'py_modules': [codeprint]}); "
        "codeprint.execution.runtime.start()"
    )
    for message, job in jobs.items():
        succeeded, text = cluster.result(job)
        assert not succeeded
        assert message in text
    (cluster.root / "codeprint/platform/jobs").unlink()


def test_no_secret_is_in_a_log_in_mlflow_or_in_the_bucket(cloud, trained, bucket):
    files = [file for file in cloud.cluster.root.rglob("*") if file.is_file()]
    assert {"raylet.out", "driver.log", "mlflow.db"} <= {file.name for file in files}
    everything = [*map(Location.of, files), *(bucket / key for key in bucket.files())]
    for secret in (HUB_TOKEN, AWS["AWS_SECRET_ACCESS_KEY"]):
        assert [f for f in everything if secret.encode() in b"".join(f.chunks())] == []


def test_idle_workers_go_away(cloud, trained):
    cluster = cloud.cluster
    cluster.need_a_worker()
    assert cluster.workers()
    cluster.remove_idle_workers()
    assert not cluster.workers()
