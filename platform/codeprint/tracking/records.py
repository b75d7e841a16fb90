"""The writes to one MLflow run. The helper process makes them.

Each can be repeated without harm, so running a command again sends whatever MLflow missed.
"""

import tempfile
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cache
from pathlib import Path

from codeprint.ensembles.model import SavedModel
from codeprint.storage import Location
from codeprint.tracking.connection import Store
from codeprint.tracking.packaging import package


@dataclass(frozen=True)
class Record:
    store: Store
    key: str
    stage: str
    name: str
    started: int
    parent: "Record | None"

    @property
    def id(self) -> str:
        return _find_or_create(self)

    def begin(self) -> None:
        self.store.client.update_run(self.id, status="RUNNING")

    def end(self, status: str, now: int, active: int) -> None:
        """A run that had already ended keeps its end time, unless it has been `active` since."""
        client = self.store.client
        before = client.get_run(self.id).info.end_time
        client.set_terminated(self.id, status, before if before and before > active else now)

    def params(self, values: Mapping[str, str]) -> None:
        client = self.store.client  # Imports MLflow quietly.
        from mlflow.entities import Param

        known = client.get_run(self.id).data.params  # MLflow refuses to change one.
        client.log_batch(self.id, params=[Param(k, v) for k, v in values.items() if k not in known])

    def tags(self, values: Mapping[str, str]) -> None:
        for key, value in values.items():
            self.store.client.set_tag(self.id, key, value)

    def curves(self, rows: Sequence[tuple[str, float, int, int]]) -> None:
        """MLflow ignores a point that it has."""
        client = self.store.client
        from mlflow.entities import Metric

        client.log_batch(self.id, [Metric(*row) for row in rows])

    def metrics(self, values: Mapping[str, float]) -> None:
        known = self.store.client.get_run(self.id).data.metrics
        for name, value in values.items():
            if known.get(name) != value:
                self.store.client.log_metric(self.id, name, value)

    def artifact(self, file: Location) -> None:
        with file.on_disk() as path:
            self.store.client.log_artifact(self.id, str(path))

    def model(self, model: SavedModel, register_as: str) -> None:
        client = self.store.client
        run = self.id
        if "model" not in client.get_run(run).data.tags:
            with tempfile.TemporaryDirectory() as scratch:
                client.log_artifacts(run, package(model, Path(scratch)), "model")
            client.set_tag(run, "model", f"runs:/{run}/model")
        if register_as and not client.search_model_versions(f"run_id = '{run}'"):
            if not client.search_registered_models(f"name = '{register_as}'"):
                client.create_registered_model(register_as)
            source = f"{client.get_run(run).info.artifact_uri}/model"
            client.create_model_version(register_as, source, run)


def ping(store: Store) -> None:
    store.client.get_experiment(store.experiment)


@cache
def _find_or_create(record: Record) -> str:
    client, experiment = record.store.client, record.store.experiment
    if found := client.search_runs([experiment], f"tags.`codeprint.key` = '{record.key}'"):
        return found[0].info.run_id
    tags = {"codeprint.key": record.key, "stage": record.stage}
    if record.parent:
        tags["mlflow.parentRunId"] = record.parent.id
    return client.create_run(experiment, record.started, tags, record.name).info.run_id
