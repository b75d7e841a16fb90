"""Models on their way into MLflow, and out of it."""

import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from importlib.metadata import version
from pathlib import Path

from codeprint.corpus.labels import are_ids
from codeprint.ensembles.model import SavedModel
from codeprint.environment import PACKAGE, environment
from codeprint.errors import UserError
from codeprint.formats import MANIFEST
from codeprint.storage import Location
from codeprint.tracking.connection import store

SERVING_PACKAGES = ("torch", "transformers", "pyarrow", "pygments", "pandas", "scipy")


def package(model: SavedModel, scratch: Path) -> str:
    """`model` as a Python function that MLflow can serve."""
    import mlflow.pyfunc
    from mlflow.models import ModelSignature
    from mlflow.types.schema import ColSpec, DataType, Map, Schema

    label = DataType.long if are_ids(model.labels.values) else DataType.string
    answer = {"label": label, "name": DataType.string, "probabilities": Map(DataType.double)}
    if model.ensemble.vote == "learned":
        answer["unfamiliarity"] = DataType.double
    signature = ModelSignature(
        Schema([ColSpec(DataType.string, "code")]),
        Schema([ColSpec(kind, name) for name, kind in answer.items()]),  # type: ignore[arg-type]
    )
    model.copy_to(Location.of(scratch / "model"))
    mlflow.pyfunc.save_model(
        scratch / "package",
        loader_module="codeprint.inference.serving",
        data_path=str(scratch / "model"),
        code_paths=[str(PACKAGE)],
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
