"""A loaded model: texts in, a table of predictions out. It needs no Ray."""

from collections.abc import Sequence

import numpy as np
import pyarrow as pa

from codeprint.corpus.tokens import as_rows
from codeprint.inference.scoring import score
from codeprint.inference.voting import mean_probabilities, vote
from codeprint.model.hardware import Hardware
from codeprint.model.store import SavedModel
from codeprint.model.weights import load_member


class Detector:
    def __init__(
        self, model: SavedModel, token_budget: int | None = None, *, gpu: bool = True
    ) -> None:
        self.model = model
        self.members = []
        for member in model.members.values():
            hardware = Hardware.detect(member.settings.train.precision, token_budget, gpu=gpu)
            self.members.append((*load_member(member, hardware), member.settings.windows))

    def predict(self, texts: Sequence[str]) -> pa.Table:
        """Columns: `label`, `name`, `probabilities` by class name, and `logits` by member."""
        labels = self.model.labels
        logits = np.zeros((len(self.members), len(texts), len(labels)), np.float32)
        if texts:
            tokenizers = {tokenizer for _, tokenizer, _ in self.members}
            tokens = {tokenizer: as_rows(tokenizer(texts)) for tokenizer in tokenizers}
            for slot, (classifier, tokenizer, windows) in enumerate(self.members):
                [logits[slot]] = score(classifier, tokens[tokenizer], windows)
        classes = vote(logits, self.model.vote)
        by_member = [pa.FixedSizeListArray.from_arrays(one.ravel(), len(labels)) for one in logits]
        return pa.table(
            {
                "label": labels.values_of(classes),
                "name": pa.array(labels.names).take(classes),
                "probabilities": pa.StructArray.from_arrays(
                    list(mean_probabilities(logits).T), labels.names
                ),
                "logits": pa.StructArray.from_arrays(by_member, list(self.model.members)),
            }
        )
