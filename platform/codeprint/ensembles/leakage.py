"""Keeps the rows that any member was trained on out of the vote and its scores."""

import logging

import numpy as np

from codeprint.corpus.row_hashes import hash_rows
from codeprint.corpus.sources import Corpus
from codeprint.ensembles.model import SavedModel
from codeprint.errors import UserError

log = logging.getLogger(__name__)


def without_training_rows(corpus: Corpus, model: SavedModel) -> Corpus:
    """`corpus`, less the validation rows that a member has seen, as one of another fold has."""
    hashes = hash_rows(corpus.validation.texts())
    seen = np.zeros(len(hashes), bool)
    for member in model.members.values():
        training_rows = member.training_rows()
        if training_rows is not None:
            seen |= np.isin(hashes, training_rows)
        elif member.provenance["data"] not in (corpus.identity, corpus.fingerprint):
            doubt = (
                f"{member.folder} was trained on other data, and has no record of its rows. It may "
                "have seen this validation split"
            )
            if model.ensemble.vote == "learned":
                raise UserError(
                    f"{doubt}. Pass its own corpus as --data, train it again, or set "
                    "ensemble.vote=soft."
                )
            log.warning(f"{doubt}, so the validation scores may be too high.")
    found = f"{seen.sum():,} of {len(seen):,} validation rows are among the members' training rows"
    if len(np.unique(corpus.classes(corpus.validation)[~seen])) < 2 and seen.any():
        raise UserError(
            f"{found}, which leaves too few to fit or score a vote on. Pass --data whose "
            "validation rows no member has seen."
        )
    if seen.any():
        log.warning(f"{found}, and are left out.")
    return corpus.without_validation_rows(seen)
