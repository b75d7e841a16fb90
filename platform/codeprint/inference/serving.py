"""What `mlflow models serve` and `mlflow.pyfunc.load_model` load."""

from typing import Any

from codeprint.inference.detector import Detector
from codeprint.model.store import open_model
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
