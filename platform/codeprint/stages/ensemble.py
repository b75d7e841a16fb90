"""Joins members into one model, and scores each vote on the validation split."""

import re
from collections.abc import Sequence
from dataclasses import asdict, dataclass

from codeprint.config import Resources
from codeprint.corpus.sources import Corpus
from codeprint.errors import UserError
from codeprint.inference.voting import contenders
from codeprint.metrics import confusion, macro_f1
from codeprint.model.store import Logits, SavedMember, SavedModel, copy_model, is_model, open_model
from codeprint.stages.folders import claim, digest
from codeprint.stages.predict import member_logits, predictions
from codeprint.stages.prepare import describe
from codeprint.storage import Location, runs_root
from codeprint.tracking import Run


@dataclass(frozen=True)
class Ensembled:
    model: SavedModel
    validation_logits: dict[str, Logits]
    scores: dict[str, float]  # Validation macro F1 of each member and vote.


def ensemble(
    draft: SavedModel,
    corpus: Corpus,
    out: str | Location | None = None,
    resources: Resources = Resources(),
    parent: Run | None = None,
) -> Ensembled:
    """Saves `draft`, which `join` makes, and registers it in MLflow."""
    members = draft.members.values()
    for member in members:
        if member.labels != corpus.labels:
            raise UserError(
                f"{member.folder} knows the classes {', '.join(member.labels.names)}, but the data "
                f"has {', '.join(corpus.labels.names)}. Pass the members' own corpus as --data."
            )
    folder = Location.of(out or runs_root() / f"model-{digest(draft.identity())}")
    with (
        claim(folder, draft.identity()) as key,
        Run("ensemble", f"ensemble {corpus.name}", key, parent) as run,
    ):
        run.params({"members": ", ".join(draft.members), "vote": draft.vote} | describe(corpus))
        if not is_model(folder):
            copy_model(draft, folder)
        model = open_model(folder)
        if all(_validated_on(corpus, member) for member in members):
            logits = {name: member.validation_logits() for name, member in model.members.items()}
        else:
            logits = member_logits(list(predictions(model, corpus.validation, resources)))
        truth = corpus.classes(corpus.validation)
        scores = {
            name: float(macro_f1(confusion(truth, called, len(model.labels))))
            for name, called in contenders(logits, model.vote).items()
        }
        run.metrics({"macro_f1": list(scores.values())[-1]})
        run.model(model, register_as="codeprint-" + re.sub(r"[^\w-]", "-", corpus.name))
    return Ensembled(model, logits, scores)


def _validated_on(corpus: Corpus, member: SavedMember) -> bool:
    """Whether the logits that `member` keeps are this corpus's, under its present settings."""
    same_windows = member.provenance["windows"] == asdict(member.settings.windows)
    return same_windows and member.provenance["data"] == corpus.fingerprint


def join(members: Sequence[SavedMember], vote: str = "majority") -> SavedModel:
    """Members that share a name, as a search's do, get -2, -3 and so on."""
    if not members:
        raise UserError("Name at least one member.")
    named: dict[str, SavedMember] = {}
    for member in members:
        if any(member.provenance["run"] == other.provenance["run"] for other in named.values()):
            raise UserError(f"{member.folder} is given twice, and would vote twice.")
        name, number = member.name, 1
        while name in named:
            number += 1
            name = f"{member.name}-{number}"
        named[name] = member
    return SavedModel(members[0].folder, named, vote)
