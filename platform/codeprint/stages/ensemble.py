"""Joins members into one model, fits its vote, and scores both on the validation split."""

import logging
import re
from dataclasses import asdict, dataclass, replace

import pyarrow as pa

from codeprint.arrays import Logits
from codeprint.config import Ensemble, Resources
from codeprint.corpus.sources import Corpus
from codeprint.ensembles.combiner import Combiner
from codeprint.ensembles.leakage import without_training_rows
from codeprint.ensembles.learned import LearnedVote, check_vote
from codeprint.ensembles.model import SavedModel, open_model
from codeprint.ensembles.voting import Decisions, compared_predictions, plain_vote
from codeprint.errors import UserError
from codeprint.execution.claims import check_apart_from_corpus, claim
from codeprint.execution.predicting import predictions
from codeprint.formats import is_model
from codeprint.inference.detector import logits_in
from codeprint.metrics import macro_f1_of
from codeprint.storage import Address, Location, digest, runs_root
from codeprint.tracking import Run

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Ensembled:
    model: SavedModel
    corpus: Corpus  # With the validation rows that were used.
    validation_logits: dict[str, Logits]
    decisions: Decisions  # On validation. Those of a learned vote are out of fold.
    scores: dict[str, float]  # Validation macro F1 of each member and vote. The model's is last.
    combiner: Combiner | None


def ensemble(
    draft: SavedModel,
    corpus: Corpus,
    out: Address | None = None,
    resources: Resources = Resources(),
    parent: Run | None = None,
) -> Ensembled:
    """Saves `draft`, which `join` makes, and registers it in MLflow."""
    _check_classes(draft, corpus)
    for member in draft.members.values():
        member.check_files()
    corpus = without_training_rows(corpus, draft)
    settings = draft.ensemble
    check_vote(settings, corpus)
    learned = settings.vote == "learned"
    draft = replace(draft, fitted_on=corpus.fingerprint if learned else "")
    folder = Location.of(out or runs_root() / f"model-{digest(draft.identity())}")
    check_apart_from_corpus(folder, corpus)
    if learned and _was_fitted_with_copies(folder, corpus):
        draft = replace(draft, fitted_on=corpus.identity)  # So that a run of format 1 resumes.
        log.warning(
            f"{folder} is kept, though its vote was fitted on copies of training rows too. For a "
            "vote without them, run `codeprint ensemble` on it with another --out."
        )
    with (
        claim(folder, draft.identity()) as key,
        Run("ensemble", f"ensemble {corpus.name}", key, parent) as run,
    ):
        members = ", ".join(draft.members)
        run.params({"members": members, **asdict(settings), "data": corpus.describe()})
        logits = _validation_logits(draft, corpus, resources)
        if learned:
            vote, decisions = LearnedVote.fit(draft.members, logits, corpus, settings)
        else:
            vote, decisions = None, plain_vote(logits.values(), settings.vote)
        if not is_model(folder):
            draft.save(folder, vote)
        model = open_model(folder)

        truth = corpus.classes(corpus.validation)
        compared = compared_predictions(logits, settings.vote, decisions.classes)
        scores = {name: macro_f1_of(truth, predicted) for name, predicted in compared.items()}
        run.metrics({"macro_f1": macro_f1_of(truth, decisions.classes)})
        run.model(model, register_as="codeprint-" + re.sub(r"[^\w-]", "-", corpus.name))
    return Ensembled(model, corpus, logits, decisions, scores, vote.combiner if vote else None)


def _was_fitted_with_copies(folder: Location, corpus: Corpus) -> bool:
    has_copies = corpus.identity != corpus.fingerprint
    return has_copies and is_model(folder) and open_model(folder).fitted_on == corpus.identity


def _check_classes(draft: SavedModel, corpus: Corpus) -> None:
    for member in draft.members.values():
        if not member.labels.agree_with(corpus.labels):
            raise UserError(
                f"{member.folder} knows the classes {', '.join(member.labels.names)}, but the data "
                f"has {', '.join(corpus.labels.names)}. Pass the members' own corpus as --data."
            )


def _validation_logits(
    draft: SavedModel, corpus: Corpus, resources: Resources
) -> dict[str, Logits]:
    if all(member.has_logits_for(corpus.fingerprint) for member in draft.members.values()):
        return {name: member.validation_logits() for name, member in draft.members.items()}
    without_vote = SavedModel(draft.folder, draft.members, Ensemble("soft"))
    return logits_in(pa.concat_tables(predictions(without_vote, corpus.validation, resources)))
