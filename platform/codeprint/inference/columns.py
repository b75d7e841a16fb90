"""The columns of a table of predictions: making them, and reading them back."""

from collections.abc import Mapping

import numpy as np
import pyarrow as pa

from codeprint.arrays import Logits
from codeprint.corpus.labels import Labels
from codeprint.ensembles.voting import Decisions


def to_table(labels: Labels, decisions: Decisions, logits: Mapping[str, Logits]) -> pa.Table:
    unfamiliarity = decisions.unfamiliarity
    if unfamiliarity is None:
        unfamiliarity = pa.nulls(len(decisions.classes), pa.float64())
    by_class = list(decisions.probabilities.T)
    by_member = [
        pa.FixedSizeListArray.from_arrays(one.ravel(), len(labels)) for one in logits.values()
    ]
    return pa.table(
        {
            "label": labels.values_of(decisions.classes),
            "name": pa.array(labels.names).take(decisions.classes),
            "probabilities": pa.StructArray.from_arrays(by_class, labels.names),
            "unfamiliarity": unfamiliarity,
            "logits": pa.StructArray.from_arrays(by_member, list(logits)),
        }
    )


def decisions_in(table: pa.Table, labels: Labels) -> Decisions:
    classes = labels.classes_of(table["label"].cast(pa.string()), "")
    probabilities = np.stack([column.to_numpy() for column in table["probabilities"].flatten()], 1)
    unfamiliarity = None if table["unfamiliarity"].null_count else table["unfamiliarity"].to_numpy()
    return Decisions(classes, probabilities, unfamiliarity)


def logits_in(table: pa.Table) -> dict[str, Logits]:
    """Each member's logits, [rows, classes]."""
    logits = table["logits"].combine_chunks()
    return {
        member.name: logits.field(member.name).flatten().to_numpy().reshape(len(logits), -1)
        for member in logits.type
    }
