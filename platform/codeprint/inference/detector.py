"""A loaded model: texts in, a table of predictions out. It needs no Ray, and torch only if the
model has an encoder."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import pyarrow as pa

from codeprint.inference.combiner import Combiner, Verdicts
from codeprint.inference.familiarity import rarity
from codeprint.inference.voting import mean_probabilities, vote
from codeprint.model.light.kinds import KINDS
from codeprint.model.light.source import Source
from codeprint.model.store import (
    COMBINER,
    WEIGHTS,
    WORDS,
    Logits,
    SavedLight,
    SavedMember,
    SavedModel,
    read_arrays,
)

BATCH_ROWS = 4096  # Bounds the memory that features take.


@dataclass
class Batch:
    texts: Sequence[str]

    @cached_property
    def sources(self) -> list[Source]:
        return [Source.of(text) for text in self.texts]


Scorer = Callable[[Batch], Logits]  # All that a loaded member is.


class Detector:
    def __init__(
        self,
        model: SavedModel,
        token_budget: int | None = None,
        *,
        gpu: bool = True,
        compile: bool | None = None,
    ) -> None:
        self.model, device = model, {"token_budget": token_budget, "gpu": gpu, "compile": compile}
        self.members = {
            name: _light(one) if isinstance(one, SavedLight) else _encoder(one, device)
            for name, one in model.members.items()
        }
        if model.ensemble.vote == "learned":
            self.combiner = Combiner(**(model.folder / COMBINER).read_json())
            self.words = read_arrays(model.folder / WORDS)["shares"]

    def predict(self, texts: Sequence[str]) -> pa.Table:
        """Columns: `label`, `name`, `probabilities` by class name, `unfamiliarity` (null unless
        the vote is learned), and `logits` by member."""
        if isinstance(texts, str):
            raise TypeError("predict takes a list of texts. For one, write predict([text]).")
        rows = list(texts) or [""]  # So that an empty table has its columns.
        batches = (Batch(rows[i : i + BATCH_ROWS]) for i in range(0, len(rows), BATCH_ROWS))
        return pa.concat_tables(map(self._table, batches)).slice(0, len(texts))

    def _table(self, batch: Batch) -> pa.Table:
        labels, settings = self.model.labels, self.model.ensemble
        logits = {name: score(batch) for name, score in self.members.items()}
        if settings.vote == "learned":
            rarities = rarity(self.words, batch.sources)
            verdicts = self.combiner.decide(logits, rarities, settings.false_accusations)
        else:
            stacked = np.stack(list(logits.values()))
            verdicts = Verdicts(vote(stacked, settings.vote), mean_probabilities(stacked))
        unfamiliarity = verdicts.unfamiliarity
        by_member = [
            pa.FixedSizeListArray.from_arrays(one.ravel(), len(labels)) for one in logits.values()
        ]
        return pa.table(
            {
                "label": labels.values_of(verdicts.classes),
                "name": pa.array(labels.names).take(verdicts.classes),
                "probabilities": pa.StructArray.from_arrays(
                    list(verdicts.probabilities.T), labels.names
                ),
                "unfamiliarity": pa.nulls(len(batch.texts), pa.float64())
                if unfamiliarity is None
                else unfamiliarity,
                "logits": pa.StructArray.from_arrays(by_member, list(logits)),
            }
        )


def _light(member: SavedLight) -> Scorer:
    kind, arrays = KINDS[member.kind], read_arrays(member.folder / WEIGHTS)
    return lambda batch: kind.logits(arrays, list(map(kind.read, batch.sources)))


def _encoder(member: SavedMember, device: dict[str, Any]) -> Scorer:
    from codeprint.inference.scoring import score_texts
    from codeprint.model.hardware import Hardware
    from codeprint.model.weights import load_member

    hardware = Hardware.detect(member.settings.train.precision, **device)
    classifier, tokenizer = load_member(member, hardware)
    return lambda batch: score_texts(classifier, tokenizer, batch.texts, member.settings.windows)
