"""Keeps the rows that any member was trained on out of validation."""

import logging
from collections.abc import Iterable

import numpy as np

from codeprint.corpus.row_hashes import RowHashes, hash_rows
from codeprint.corpus.sources import Corpus
from codeprint.ensembles.model import SavedModel
from codeprint.errors import UserError
from codeprint.members.interface import Member, training_rows_in

log = logging.getLogger(__name__)


def without_training_rows(corpus: Corpus, model: SavedModel) -> Corpus:
    """`corpus`, less the validation rows that a member has seen, as one of another fold has."""
    records = []
    for member in model.members.values():
        rows = member.training_rows()
        if rows is not None:
            records.append(rows)
        elif member.provenance["data"] not in (corpus.identity, corpus.fingerprint):
            doubt = (
                f"{member.folder} has no record of its rows, and was not trained on this split of "
                "the data, so it may have seen these validation rows"
            )
            if model.ensemble.vote == "learned":
                raise UserError(
                    f"{doubt}. Train it again, or pass the corpus that it was trained on."
                )
            log.warning(f"{doubt}. The validation scores may be too high.")
    return _without(corpus, records, "the members' training rows")


def without_inherited_rows(corpus: Corpus, members: Iterable[Member]) -> Corpus:
    """`corpus`, less the validation rows known to the trained members that these start from."""
    records = [training_rows_in(member.starts_from()) for member in members]
    known = [rows for rows in records if rows is not None]
    return _without(corpus, known, "the rows that a backbone was trained on")


def _without(corpus: Corpus, records: list[RowHashes], what: str) -> Corpus:
    if not records:
        return corpus
    seen = np.isin(hash_rows(corpus.validation.texts()), np.concatenate(records))
    if not seen.any():
        return corpus
    found = f"{seen.sum():,} of {len(seen):,} validation rows are among {what}"
    if len(np.unique(corpus.classes(corpus.validation)[~seen])) < 2:
        raise UserError(
            f"{found}, which leaves too few to choose anything on. Pass --data whose validation "
            "rows no member has seen."
        )
    log.warning(f"{found}, and are left out.")
    return corpus.without_validation_rows(seen)
