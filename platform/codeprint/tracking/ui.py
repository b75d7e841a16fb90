"""`codeprint ui`."""

import os
import sys

from codeprint.errors import RunError
from codeprint.tracking.connection import QUIET, log_failure, store


def open_ui(port: int) -> None:
    """Become the MLflow server for the embedded store, or name the server that is in use."""
    source = store()
    if source.uri.startswith(("http:", "https:")):
        print(source.uri)
        return
    try:
        experiment = source.experiment
    except Exception as error:  # MLflow lets those of its database driver through.
        raise RunError(log_failure(error, source)) from error
    print(f"http://127.0.0.1:{port}/#/experiments/{experiment}/runs", flush=True)
    artifacts = ["--no-serve-artifacts", "--default-artifact-root", source.artifacts]
    os.execve(sys.executable, server_command(source.uri, port) + artifacts, server_environment())


def server_command(uri: str, port: int) -> list[str]:
    address = ["--host", "127.0.0.1", "--port", str(port), "--workers", "1"]
    return [sys.executable, "-m", "mlflow", "server", "--backend-store-uri", uri, *address]


def server_environment() -> dict[str, str]:
    return QUIET | {"MLFLOW_SERVER_ENABLE_JOB_EXECUTION": "false"} | dict(os.environ)
