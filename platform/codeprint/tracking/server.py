"""The MLflow server of a cluster's head, with its history and artifacts in CODEPRINT_RUNS.

SQLite needs a disk, so the server works on a copy, which is saved back as it changes.
"""

import signal
import sqlite3
import subprocess
import sys
import tempfile
from contextlib import closing, suppress
from pathlib import Path
from urllib.parse import parse_qsl

import typer

from codeprint.storage import Location, runs_root
from codeprint.storage.lock import locked
from codeprint.tracking.ui import server_command, server_environment


def serve(port: int = 5000, save_seconds: float = 30) -> None:
    """Serve on 127.0.0.1 until stopped."""
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    home = runs_root() / "mlflow"
    with locked(home), tempfile.TemporaryDirectory() as scratch:
        kept, working = home / "mlflow.db", Path(scratch, "mlflow.db")
        if kept.exists():
            kept.copy_to(Location.of(working))
        artifacts = str(home / "artifacts").partition("?")[0].replace("gcs://", "gs://")
        command = [
            *server_command(f"sqlite:///{working}", port),
            "--artifacts-destination",
            artifacts,
        ]
        env = server_environment() | _endpoint(home)
        with subprocess.Popen(command, env=env) as server, closing(sqlite3.connect(working)) as db:
            saved = None
            try:
                while server.poll() is None:
                    with suppress(subprocess.TimeoutExpired):
                        server.wait(save_seconds)
                    saved = _save(db, kept, saved)
            finally:
                server.terminate()
                with suppress(subprocess.TimeoutExpired):
                    server.wait(10)
                _save(db, kept, saved)
    sys.exit(server.returncode)


def _save(db: sqlite3.Connection, kept: Location, saved: int | None) -> int | None:
    """Returns the version that `kept` now holds."""
    try:
        [version] = db.execute("PRAGMA data_version").fetchone()
        # A database that MLflow has only half created would be of no use to the next server.
        if version != saved and db.execute("SELECT 1 FROM experiments").fetchone():
            with tempfile.TemporaryDirectory() as scratch:
                with closing(sqlite3.connect(f"{scratch}/copy")) as copy:
                    db.backup(copy)
                Location.of(f"{scratch}/copy").copy_to(kept)
            return version
    except (OSError, sqlite3.OperationalError) as error:
        print(f"The history is not saved yet: {error}", file=sys.stderr)
    return saved


def _endpoint(home: Location) -> dict[str, str]:
    """MLflow reaches S3 through boto3, which doesn't read Arrow's options."""
    options = dict(parse_qsl(home.options[1:]))
    if not (host := options.get("endpoint_override")):
        return {}
    scheme = "" if "://" in host else f"{options.get('scheme', 'https')}://"
    return {"MLFLOW_S3_ENDPOINT_URL": scheme + host}


if __name__ == "__main__":
    typer.run(serve)
