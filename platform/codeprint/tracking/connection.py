"""Which MLflow store is in use, and a client for it. MLflow is imported only on first use."""

import os
import sqlite3
import tempfile
import traceback
import warnings
from contextlib import suppress
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import Any

from filelock import FileLock

from codeprint.errors import RunError
from codeprint.storage import local_root

DATABASE = "mlflow.db"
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
    def is_embedded(self) -> bool:
        return self.uri == f"sqlite:///{self.root / DATABASE}"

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


def log_failure(error: Exception, store: Store) -> str:
    """Gives the cause in one line, with the path of a log that holds the rest."""
    if isinstance(error, RunError):  # It has been logged.
        return str(error)
    cause: BaseException = error
    while cause.__cause__ and not isinstance(cause, sqlite3.Error):  # Past SQLAlchemy's queries.
        cause = cause.__cause__
    line = str(cause).strip().partition("\n")[0][:200].rstrip(".") or repr(cause)
    for log in (_usual_log, _spare_log):  # The first may be on a full disk.
        with suppress(OSError):
            log(store).write_text("".join(traceback.format_exception(error)))
            return f"{line}. See {log(store)}."
    return f"{line}."


def store_uri() -> str:
    return os.environ.get("MLFLOW_TRACKING_URI") or f"sqlite:///{local_root() / DATABASE}"


def store() -> Store:
    return Store(store_uri(), os.environ.get("MLFLOW_EXPERIMENT_NAME") or "codeprint", local_root())


def _usual_log(store: Store) -> Path:
    (store.root / "logs").mkdir(parents=True, exist_ok=True)
    return store.root / "logs" / "mlflow.log"


@cache
def _spare_log(store: Store) -> Path:
    return Path(tempfile.mkdtemp(prefix="codeprint-"), "mlflow.log")


@cache
def _client(store: Store) -> Any:
    for key, value in QUIET.items():
        os.environ.setdefault(key, value)
    warnings.filterwarnings("ignore", ".*(type hint|input example)")  # Meant for its own users.
    import mlflow

    try:
        store.root.mkdir(parents=True, exist_ok=True)
        with FileLock(store.root / ".mlflow.lock"):  # Two processes can't both create the tables.
            if store.is_embedded and not (store.root / DATABASE).exists():
                _create_database(store.root / DATABASE)
            return mlflow.MlflowClient(store.uri, store.uri)
    except Exception as error:  # MLflow lets those of its database driver through.
        raise RunError(f"Can't open MLflow's store: {log_failure(error, store)}") from error


def _create_database(file: Path) -> None:
    """Whole or not at all, since MLflow can never finish tables that it has half created."""
    import mlflow

    with tempfile.TemporaryDirectory(dir=file.parent, prefix=".mlflow-") as scratch:
        draft = Path(scratch, file.name)
        mlflow.MlflowClient(f"sqlite:///{draft}", f"sqlite:///{draft}")
        draft.replace(file)


@cache
def _experiment(store: Store) -> str:
    if found := store.client.get_experiment_by_name(store.experiment_name):
        return found.experiment_id
    location = store.artifacts if store.uri.startswith("sqlite:") else None
    kind = {"mlflow.experimentKind": "custom_model_development"}  # The UI's view of runs.
    return store.client.create_experiment(store.experiment_name, location, kind)
