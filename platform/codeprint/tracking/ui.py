"""`codeprint ui`."""

import os
import sys

from codeprint.tracking.connection import store, store_uri


def open_ui(port: int) -> None:
    """Become the MLflow server for the embedded store, or name the server that is in use."""
    uri = store_uri()
    if uri.startswith(("http:", "https:")):
        print(uri)
        return
    print(f"http://127.0.0.1:{port}/#/experiments/{store().experiment}/runs", flush=True)
    server = ["server", "--backend-store-uri", uri, "--host", "127.0.0.1", "--port", str(port)]
    server += ["--workers", "1", "--no-serve-artifacts"]
    server += ["--default-artifact-root", store().artifacts]
    os.environ.setdefault("MLFLOW_SERVER_ENABLE_JOB_EXECUTION", "false")
    os.execv(sys.executable, [sys.executable, "-m", "mlflow", *server])
