"""Detectors that say who wrote a piece of code: a person, or which family of language models.

Each name is imported on first use, so `import codeprint` is instant and changes nothing.
"""

from importlib import import_module
from pathlib import Path
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from codeprint.corpus.sources import open_corpus as open_corpus
    from codeprint.corpus.sources import open_input as open_input
    from codeprint.ensembles.model import join as join
    from codeprint.inference.detector import Detector
    from codeprint.recipes.recipe import Recipe as Recipe
    from codeprint.recipes.recipe import load_recipe as load_recipe
    from codeprint.stages.audit import audit as audit
    from codeprint.stages.ensemble import ensemble as ensemble
    from codeprint.stages.evaluate import evaluate as evaluate
    from codeprint.stages.pipeline import pipeline as pipeline
    from codeprint.stages.predict import predict as predict
    from codeprint.stages.prepare import prepare as prepare
    from codeprint.stages.train import train as train
    from codeprint.stages.tune import tune as tune
    from codeprint.tracking import find_model as find_model

# No subpackage may have one of these names: importing it would replace the function.
_STAGES = ("audit", "prepare", "tune", "train", "ensemble", "predict", "evaluate", "pipeline")
_MODULES = {stage: f"stages.{stage}" for stage in _STAGES} | {
    "Recipe": "recipes.recipe",
    "load_recipe": "recipes.recipe",
    "open_corpus": "corpus.sources",
    "open_input": "corpus.sources",
    "join": "ensembles.model",
    "find_model": "tracking",
}


def load(model: str | Path) -> "Detector":
    """A model from a folder, a URI, `runs:/` or `models:/`. It predicts in this process."""
    from codeprint.inference.detector import Detector
    from codeprint.tracking import find_model

    return Detector(find_model(str(model)))


def __dir__() -> list[str]:
    return ["load", *_MODULES]


if not TYPE_CHECKING:  # Or a type checker would accept any misspelt name.

    def __getattr__(name: str) -> Any:
        if name not in _MODULES:
            raise AttributeError(f"module 'codeprint' has no attribute {name!r}")
        return getattr(import_module(f"codeprint.{_MODULES[name]}"), name)
