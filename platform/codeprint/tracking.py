"""Mirrors results to MLflow. The output folder is the record, and only the driver writes here.

Every call can be repeated without harm, so running a command again sends whatever MLflow missed.
"""

import logging
import os
import sys
import tempfile
import time
import uuid
import warnings
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import contextmanager
from functools import cache, cached_property
from importlib.metadata import version
from pathlib import Path
from typing import Any

from filelock import FileLock

from codeprint.config import flatten
from codeprint.corpus.labels import are_ids
from codeprint.environment import environment
from codeprint.errors import UserError
from codeprint.model.store import MANIFEST, SavedModel, copy_model
from codeprint.outbox import Outbox
from codeprint.storage import Location, local_root

log = logging.getLogger(__name__)
QUIET = {
    "MLFLOW_DISABLE_TELEMETRY": "true",
    "MLFLOW_MODEL_CATALOG_URI": "",
    "MLFLOW_ENABLE_ARTIFACTS_PROGRESS_BAR": "false",
    "MLFLOW_SUPPRESS_PRINTING_URL_TO_STDOUT": "true",
    "MLFLOW_LOGGING_LEVEL": "ERROR",
    "MLFLOW_HTTP_REQUEST_MAX_RETRIES": "1",  # The outbox retries.
}
PATIENCE_SECONDS = 60
SERVING_PACKAGES = ("torch", "transformers", "pyarrow", "pygments", "pandas")
Send = Callable[[Any, str], object]


def store_uri() -> str:
    return os.environ.get("MLFLOW_TRACKING_URI") or f"sqlite:///{local_root() / 'mlflow.db'}"


class Store:
    def __init__(self, uri: str, experiment_name: str) -> None:
        self.uri, self.experiment_name, self.root = uri, experiment_name, local_root()
        self.outbox = Outbox("MLflow", lambda: self.client.get_experiment(self.experiment))

    @cached_property
    def client(self) -> Any:
        for key, value in QUIET.items():
            os.environ.setdefault(key, value)
        warnings.filterwarnings("ignore", ".*(type hint|input example)")  # Meant for its own users.
        import mlflow

        self.root.mkdir(parents=True, exist_ok=True)
        with FileLock(self.root / ".mlflow.lock"):  # Two processes can't both create the tables.
            return mlflow.MlflowClient(self.uri, self.uri)

    @cached_property
    def experiment(self) -> str:
        if found := self.client.get_experiment_by_name(self.experiment_name):
            return found.experiment_id
        # Without a server, MLflow would put artifacts under the working directory.
        artifacts = self.root / "mlflow-artifacts" if self.uri.startswith("sqlite:") else None
        kind = {"mlflow.experimentKind": "custom_model_development"}  # The UI's view of runs.
        location = artifacts and artifacts.as_uri()
        return self.client.create_experiment(self.experiment_name, location, kind)


_open_store = cache(Store)


def store() -> Store:
    return _open_store(store_uri(), os.environ.get("MLFLOW_EXPERIMENT_NAME") or "codeprint")


def flush() -> None:
    if not store().outbox.flush(PATIENCE_SECONDS):
        log.warning("MLflow lacks some results. Run the same command again to send them.")


class Run:
    """An MLflow run, found again by `key`. No method blocks or fails."""

    def __init__(self, stage: str, name: str, key: str = "", parent: "Run | None" = None) -> None:
        self.stage, self.name, self.parent, self.store = stage, name, parent, store()
        self.key: str = key or (f"{parent.key}/{stage}" if parent else uuid.uuid4().hex)
        self.started = _milliseconds(time.time())
        self.active = 0  # When it last had something new to log.
        self._send(lambda client, run: client.update_run(run, status="RUNNING"))

    @cached_property
    def id(self) -> str:
        client, experiment = self.store.client, self.store.experiment
        if found := client.search_runs([experiment], f"tags.`codeprint.key` = '{self.key}'"):
            return found[0].info.run_id
        tags = {"codeprint.key": self.key, "stage": self.stage}
        if self.parent:
            tags["mlflow.parentRunId"] = self.parent.id
        return client.create_run(experiment, self.started, tags, self.name).info.run_id

    def __enter__(self) -> "Run":
        return self

    def __exit__(self, kind: object, error: BaseException | None, trace: object) -> None:
        if isinstance(error, Exception):
            self.tags(reason=error)
        self.end("FAILED" if isinstance(error, Exception) else "KILLED" if error else "FINISHED")
        if not self.parent:
            flush()

    def end(self, status: str) -> None:
        """A run that had already ended, and has logged nothing since, keeps its time."""
        now = _milliseconds(time.time())

        def send(client: Any, run: str) -> None:
            before = client.get_run(run).info.end_time
            client.set_terminated(run, status, before if before and before > self.active else now)

        self._send(send)

    def params(self, tree: Mapping[str, Any]) -> None:
        def send(client: Any, run: str) -> None:
            from mlflow.entities import Param

            client.log_batch(run, params=[Param(k, str(v)) for k, v in flatten(tree).items()])

        self._send(send)

    def tags(self, **tags: object) -> None:
        def send(client: Any, run: str) -> None:
            for key, value in tags.items():
                client.set_tag(run, key, str(value)[:2000])

        self._send(send)

    def curves(self, points: Iterable[Mapping[str, float]]) -> None:
        """Each point has a `step`, a `time` and values. MLflow ignores one that it has."""
        rows = [
            (name, value, _milliseconds(point["time"]), int(point["step"]))
            for point in points
            for name, value in point.items()
            if name not in ("step", "time")
        ]

        def send(client: Any, run: str) -> None:
            from mlflow.entities import Metric

            client.log_batch(run, [Metric(*row) for row in rows])

        if rows:
            self._mark_active(rows[-1][2])
            self._send(send)

    def metrics(self, values: Mapping[str, float]) -> None:
        def send(client: Any, run: str) -> None:
            known = client.get_run(run).data.metrics
            for name, value in values.items():
                if known.get(name) != value:
                    client.log_metric(run, name, value)

        self._send(send)

    def artifact(self, file: Location) -> None:
        def send(client: Any, run: str) -> None:
            with file.on_disk() as path:
                client.log_artifact(run, str(path))

        self._send(send)

    def model(self, model: SavedModel, register_as: str = "") -> None:
        """Store `model` at runs:/ID/model, as a Python function that MLflow can serve."""

        def send(client: Any, run: str) -> None:
            if "model" not in client.get_run(run).data.tags:
                with tempfile.TemporaryDirectory() as scratch:
                    client.log_artifacts(run, _package(model, Path(scratch)), "model")
                client.set_tag(run, "model", f"runs:/{run}/model")
            if register_as and not client.search_model_versions(f"run_id = '{run}'"):
                if not client.search_registered_models(f"name = '{register_as}'"):
                    client.create_registered_model(register_as)
                source = f"{client.get_run(run).info.artifact_uri}/model"
                client.create_model_version(register_as, source, run)

        self._send(send)

    def _mark_active(self, when: int) -> None:
        self.active = max(self.active, when)
        if self.parent:
            self.parent._mark_active(when)

    def _send(self, send: Send) -> None:
        self.store.outbox.put(lambda: send(self.store.client, self.id))


def _milliseconds(seconds: float) -> int:
    return int(seconds * 1000)


def _package(model: SavedModel, scratch: Path) -> str:
    import mlflow.pyfunc
    from mlflow.models import ModelSignature
    from mlflow.types.schema import ColSpec, DataType, Map, Schema

    label = DataType.long if are_ids(model.labels.values) else DataType.string
    answer = {"label": label, "name": DataType.string, "probabilities": Map(DataType.double)}
    signature = ModelSignature(
        Schema([ColSpec(DataType.string, "code")]),
        Schema([ColSpec(kind, name) for name, kind in answer.items()]),  # type: ignore[arg-type]
    )
    copy_model(model, Location.of(scratch / "model"))
    mlflow.pyfunc.save_model(
        scratch / "package",
        loader_module="codeprint.inference.serving",
        data_path=str(scratch / "model"),
        code_paths=[str(Path(__file__).parent)],
        signature=signature,
        pip_requirements=[f"{p}=={version(p).partition('+')[0]}" for p in SERVING_PACKAGES],
    )
    return str(scratch / "package")


@contextmanager
def downloaded(address: str) -> Iterator[Location]:
    """The model folder at a `runs:/` or `models:/` address. No code in it is run."""
    source = store()
    _ = source.client  # Imports MLflow quietly.
    from mlflow.artifacts import download_artifacts
    from mlflow.exceptions import MlflowException

    with tempfile.TemporaryDirectory() as scratch:
        try:
            # For models:/, MLflow ignores a store that is passed as an argument.
            with environment({"MLFLOW_TRACKING_URI": source.uri}):
                download_artifacts(address, dst_path=scratch)
        except (MlflowException, OSError) as error:
            raise UserError(f"Can't get {address} from MLflow: {error}") from error
        manifests = sorted(Path(scratch).rglob(MANIFEST), key=lambda path: len(path.parts))
        if not manifests:
            raise UserError(f"{address} holds no codeprint model.")
        yield Location.of(manifests[0].parent)


def open_ui(port: int) -> None:
    """Become the MLflow server for the embedded store, or name the server that is in use."""
    uri = store_uri()
    if uri.startswith(("http:", "https:")):
        print(uri)
        return
    print(f"http://127.0.0.1:{port}/#/experiments/{store().experiment}/runs", flush=True)
    server = ["server", "--backend-store-uri", uri, "--host", "127.0.0.1", "--port", str(port)]
    server += ["--workers", "1", "--no-serve-artifacts"]
    server += ["--default-artifact-root", (local_root() / "mlflow-artifacts").as_uri()]
    os.environ.setdefault("MLFLOW_SERVER_ENABLE_JOB_EXECUTION", "false")
    os.execv(sys.executable, [sys.executable, "-m", "mlflow", *server])
