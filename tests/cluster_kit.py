"""A cloud on loopback: S3, the head's MLflow server, and a Ray cluster that scales from zero.

The nodes come from Ray's `fake_multinode` provider. Each is a raylet with its own object store and
workers, and only their GPUs are pretended. Nothing here has a way to an outside address.
"""

import json
import os
import secrets
import shutil
import subprocess
import sys
import tempfile
import threading
import time
from contextlib import contextmanager, suppress
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

import boto3
import psutil
import yaml

import kit
from codeprint import tracking
from codeprint.execution import runtime
from codeprint.storage import Location

REPOSITORY = Path(__file__).parents[1]
RAY = str(Path(sys.executable).with_name("ray"))
AWS = {
    "AWS_ACCESS_KEY_ID": "testing",
    "AWS_SECRET_ACCESS_KEY": "s3-secret-for-tests",
    "AWS_DEFAULT_REGION": "us-east-1",
    "AWS_EC2_METADATA_DISABLED": "true",
}
HUB_TOKEN = "hf_secretForTests"
IMPATIENT = {
    "AUTOSCALER_UPDATE_INTERVAL_S": "1",
    "RAY_health_check_initial_delay_ms": "0",
    "RAY_health_check_period_ms": "500",
    "RAY_health_check_failure_threshold": "4",
    "RAY_enable_metrics_collection": "0",
    "RAY_enable_worker_prestart": "0",
    "RAY_worker_niceness": "0",
}


def while_running(process, condition):
    def check():
        assert process.poll() is None, process.log.read_text()
        return condition() or time.sleep(0.2)  # Each look costs CPU time that the job needs.

    return kit.wait_for(check)


class Bucket:
    def __init__(self, port):
        self.port, self.endpoint = port, f"http://127.0.0.1:{port}"
        self.client = self.service("s3")
        self.client.create_bucket(Bucket="codeprint")

    def service(self, name):
        return boto3.client(name, endpoint_url=self.endpoint)

    def uri(self, path):
        options = f"endpoint_override=127.0.0.1:{self.port}&scheme=http&region=us-east-1"
        return f"s3://codeprint/{path}?{options}"

    def __truediv__(self, path):
        return Location.of(self.uri(path))

    def files(self, prefix=""):
        found = self.client.list_objects_v2(Bucket="codeprint", Prefix=prefix).get("Contents", [])
        return [one["Key"] for one in found if not one["Key"].endswith("/")]

    def uploading(self):
        uploads = self.client.list_multipart_uploads(Bucket="codeprint").get("Uploads", [])
        return [upload["Key"] for upload in uploads]


@contextmanager
def s3_server():
    port = kit.free_port()
    command = [sys.executable, "-m", "moto.server", "-H", "127.0.0.1", "-p", str(port)]
    with kit.started(command, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL):
        kit.wait_for(lambda: kit.answers(port, "/moto-api/"), 60)
        yield Bucket(port)


@contextmanager
def gated_hub(folder):
    """Serves `folder` as any model's files, to whoever has the token. Gives its address."""

    class Hub(SimpleHTTPRequestHandler):
        def send_head(self):
            file = Path(folder, self.path.rpartition("/")[2])
            allowed = self.headers["Authorization"] == f"Bearer {HUB_TOKEN}"
            found = allowed and file.is_file()
            self.send_response(200 if found else 404 if allowed else 401)
            headers = {"X-Repo-Commit": "0" * 40, "ETag": file.name.replace(".", "")}
            headers["Content-Length"] = file.stat().st_size if found else 0
            if not found:
                headers["X-Error-Code"] = "EntryNotFound" if allowed else "GatedRepo"
            for name, value in headers.items():
                self.send_header(name, value)
            self.end_headers()
            return file.open("rb") if found else None

        def log_message(self, *_):
            pass

    with ThreadingHTTPServer(("127.0.0.1", 0), Hub) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        yield f"http://127.0.0.1:{server.server_port}"
        server.shutdown()


class Cluster:
    """A head with no GPU, as `cluster.yaml` starts it, and up to two workers with one each."""

    def __init__(self, bucket):
        self.bucket, self.root = bucket, Path(tempfile.mkdtemp(prefix="cp"))  # Short, for sockets.
        self.mlflow_port, self.count = kit.free_port(), 0
        self.tracking_uri = f"http://127.0.0.1:{self.mlflow_port}"
        (self.root / "ray_bootstrap_config.yaml").write_text("{}")  # See ray_internals.py.
        # The head starts in a synced repository, which is not installed.
        for name in ("platform", "jobs", "search_spaces"):
            shutil.copytree(REPOSITORY / name, self.root / "codeprint" / name)
        shutil.copy(REPOSITORY / ".rayignore", self.root / "codeprint")
        (self.root / "provider").mkdir()
        shutil.copy(Path(__file__).with_name("quota_provider.py"), self.root / "provider")
        self.set_quota(2)
        foreign = ("RAY_", "HF_", "XDG_", "PYTHONPATH")
        own = {k: v for k, v in os.environ.items() if not k.startswith(foreign)}
        self.env = own | runtime.PRIVATE | tracking.QUIET | IMPATIENT
        self.env |= {
            "HOME": str(self.root),
            "TMPDIR": str(self.root),
            "PYTHONPATH": str(self.root / "provider"),
            "PATH": os.pathsep.join([str(Path(RAY).parent), os.environ["PATH"]]),
            "RAY_AUTH_TOKEN": secrets.token_hex(32),
            "RAY_FAKE_CLUSTER": "1",
            "RAY_enable_autoscaler_v2": "1",
            "CODEPRINT_RUNS": bucket.uri("runs"),
            "MLFLOW_TRACKING_URI": self.tracking_uri,
            "HF_HUB_DISABLE_TELEMETRY": "1",
        }

    def up(self, **settings):
        self.env |= settings
        self.start_mlflow()
        self.start_ray()

    def start_mlflow(self):
        server = [
            "-m",
            "codeprint.tracking.server",
            "--port",
            self.mlflow_port,
            "--save-seconds",
            1,
        ]
        self.mlflow = self._spawn([sys.executable, *server], self.root / "codeprint/platform")

    def start_ray(self):
        from ray.autoscaler._private.fake_multi_node import node_provider as fake

        port, dashboard = kit.free_port(), kit.free_port()
        worker = {"CPU": 1, "GPU": 1, "object_store_memory": 200 << 20}
        config = {
            "cluster_name": "test",
            "max_workers": 2,
            "provider": {
                "type": "external",
                "module": "quota_provider.QuotaProvider",
                "folder": str(self.root),
                "gcs_address": f"127.0.0.1:{port}",
                "use_node_id_as_ip": True,
                "disable_node_updaters": True,
                "disable_launch_config_check": True,
            },
            "head_node_type": "ray.head.default",
            "available_node_types": {
                "ray.head.default": {"resources": {"CPU": 1}, "node_config": {}, "max_workers": 0},
                "gpu": {"resources": worker, "node_config": {}, "max_workers": 2},
            },
            "idle_timeout_minutes": 10,
            "file_mounts": {},
            "cluster_synced_files": [],
            **{f"{kind}setup_commands": [] for kind in ("", "head_", "worker_")},
        }
        self.config = self.root / "fake.yaml"
        self.config.write_text(yaml.safe_dump(config))
        self.env |= {
            "RAY_API_SERVER_ADDRESS": f"http://127.0.0.1:{dashboard}",
            "RAY_CLOUD_INSTANCE_ID": fake.FAKE_HEAD_NODE_ID,
            "RAY_NODE_TYPE_NAME": "ray.head.default",
            "AUTOSCALER_METRIC_PORT": str(kit.free_port()),
        }
        start = f"start --head --block --num-cpus=1 --num-gpus=0 --port={port} "
        start += f"--dashboard-port={dashboard} --dashboard-agent-listen-port=0 "
        start += f"--min-worker-port=0 --max-worker-port=0 --object-store-memory={400 << 20} "
        start += f"--ray-client-server-port={kit.free_port()} --autoscaling-config={self.config}"
        head = self._spawn([RAY, *start.split()])
        while_running(head, lambda: "Ray runtime started" in head.log.read_text())

    def set_quota(self, workers):
        """The provider refuses to launch more workers than this."""
        (self.root / "quota").write_text(str(workers))

    def launches(self):
        """How often the autoscaler has asked for a node."""
        file = self.root / "launches"
        return len(file.read_text().splitlines()) if file.exists() else 0

    def run(self, program, *arguments):
        """Runs Python on the head, and not as a job."""
        return self._spawn([sys.executable, "-c", program, *arguments])

    def need_a_worker(self):
        """Have the autoscaler start a worker, unless one is up."""
        if not self.workers():
            task = "ray.remote(num_gpus=1)(lambda: 0).remote()"
            process = self.run(f"import ray; ray.init('auto'); ray.get({task})")
            succeeded, text = self.result(process)
            assert succeeded, text

    def submit(self, stage, *arguments, options=(), prefix=()):
        script = [*prefix, "python", f"jobs/{stage}.py", *arguments]
        return self._spawn([RAY, "job", "submit", *options, "--", *script])

    def result(self, job, seconds=240):
        """Whether `job` succeeded, and what it printed."""
        return job.wait(seconds) == 0, job.log.read_text()

    def processes(self, title=""):
        """Every process that this cluster started, orphans too."""
        found = []
        for process in psutil.process_iter():
            with suppress(psutil.Error):
                # Ray's workers overwrite their environment with their title, but stay in here.
                if Path(process.cwd()).is_relative_to(self.root.resolve()):
                    found += [process] if title in " ".join(process.cmdline()) else []
        return found

    def workers(self):
        """The raylets of the nodes other than the head."""
        found = []
        for raylet in self.processes("raylet/raylet"):
            with suppress(psutil.Error):  # It may be going away just now.
                if "--head" not in raylet.cmdline():
                    found.append(raylet)
        return found

    def remove_idle_workers(self):
        """Shorten the autoscaler's patience until it has removed every worker."""
        text = self.config.read_text()
        self.config.write_text(text.replace("timeout_minutes: 10", "timeout_minutes: 0.01"))
        try:
            kit.wait_for(lambda: not self.workers(), 90)
        finally:
            self.config.write_text(text)

    def node_of(self, process):
        return next(parent for parent in process.parents() if parent.name() == "raylet")

    def kill(self, processes):
        for process in processes:
            with suppress(psutil.Error):
                process.kill()

    def down(self):
        while processes := self.processes():
            self.kill(processes)

    def run_of(self, folder):
        while_running(self.mlflow, lambda: kit.answers(self.mlflow_port, "/health"))
        key = json.loads((folder / "run.json").read_text())["key"]
        return kit.mlflow_runs(**{"codeprint.key": key})

    def _spawn(self, command, folder=None):
        self.count += 1
        log = self.root / f"command-{self.count}.log"
        with log.open("w") as sink:
            process = psutil.Popen(
                list(map(str, command)),
                env=self.env | {"PYTHONUNBUFFERED": "1"},
                cwd=folder or self.root / "codeprint",
                stdin=subprocess.DEVNULL,
                stdout=sink,
                stderr=sink,
            )
        process.log = log
        return process
