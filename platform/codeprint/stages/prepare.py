"""Tokenises a corpus for each member that reads tokens."""

import time

from codeprint.corpus.sources import Corpus
from codeprint.execution.tokenising import tokenised
from codeprint.recipes.recipe import Recipe
from codeprint.tracking import Run
from codeprint.training.job import TokenisedCorpus


def prepare(
    recipe: Recipe, corpus: Corpus, parent: Run | None = None
) -> dict[str, TokenisedCorpus]:
    tokenisations = recipe.tokenisations()
    with Run("prepare", f"prepare {corpus.name}", parent=parent) as run:
        run.params({"data": corpus.describe()})
        started = time.monotonic()
        prepared = {name: tokenised(corpus, one) for name, one in tokenisations.items()}
        run.metrics({"seconds": time.monotonic() - started})
    return prepared
