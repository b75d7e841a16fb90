"""Which MLflow store is in use, and a client for it. MLflow is imported only on first use."""

import os
import warnings
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import Any

from filelock import FileLock

from codeprint.storage import local_root

QUIET = {
    "MLFLOW_DISABLE_TELEMETRY": "true",
    "MLFLOW_MODEL_CATALOG_URI": "",
    "MLFLOW_ENABLE_ARTIFACTS_PROGRESS_BAR": "false",
    "MLFLOW_SUPPRESS_PRINTING_URL_TO_STDOUT": "true",
    "MLFLOW_LOGGING_LEVEL": "ERROR",
    "MLFLOW_HTTP_REQUEST_MAX_RETRIES": "1",  # The outbox retries.
}


@dataclass(frozen=True)
class Store:
    uri: str
    experiment_name: str
    root: Path

    @property
    def artifacts(self) -> str:
        """Without a server, MLflow would put artifacts under the working directory."""
        return (self.root / "mlflow-artifacts").as_uri()

    @property
    def client(self) -> Any:
        return _client(self)

    @property
    def experiment(self) -> str:
        return _experiment(self)


def store_uri() -> str:
    return os.environ.get("MLFLOW_TRACKING_URI") or f"sqlite:///{local_root() / 'mlflow.db'}"


def store() -> Store:
    return Store(store_uri(), os.environ.get("MLFLOW_EXPERIMENT_NAME") or "codeprint", local_root())


@cache
def _client(store: Store) -> Any:
    for key, value in QUIET.items():
        os.environ.setdefault(key, value)
    warnings.filterwarnings("ignore", ".*(type hint|input example)")  # Meant for its own users.
    import mlflow

    store.root.mkdir(parents=True, exist_ok=True)
    with FileLock(store.root / ".mlflow.lock"):  # Two processes can't both create the tables.
        return mlflow.MlflowClient(store.uri, store.uri)


@cache
def _experiment(store: Store) -> str:
    if found := store.client.get_experiment_by_name(store.experiment_name):
        return found.experiment_id
    location = store.artifacts if store.uri.startswith("sqlite:") else None
    kind = {"mlflow.experimentKind": "custom_model_development"}  # The UI's view of runs.
    return store.client.create_experiment(store.experiment_name, location, kind)
