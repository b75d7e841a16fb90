"""What `mlflow models serve` and `mlflow.pyfunc.load_model` load.

Models in MLflow name this module, so it must stay where it is.
"""

from typing import Any

from codeprint.ensembles.model import open_model
from codeprint.inference.detector import Detector
from codeprint.storage import Location


class Served:
    def __init__(self, folder: str) -> None:
        self.detector = Detector(open_model(Location.of(folder)))

    def predict(self, model_input: Any, params: None = None) -> Any:
        """A pandas frame with a `code` column in, a frame of predictions out."""
        table = self.detector.predict(list(model_input["code"])).drop_columns("logits")
        if table["unfamiliarity"].null_count:  # JSON has no NaN.
            table = table.drop_columns("unfamiliarity")
        return table.to_pandas()


def _load_pyfunc(path: str) -> Served:
    return Served(path)
