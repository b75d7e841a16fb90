"""Joins members into one model, fits its vote, and scores both on the validation split."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import asdict, dataclass, replace

import numpy as np

from codeprint.config import Ensemble, Resources
from codeprint.corpus.sources import Corpus
from codeprint.corpus.splits import Split
from codeprint.errors import UserError, unknown
from codeprint.inference.combiner import Combiner, Verdicts, accusations_allowed
from codeprint.inference.familiarity import SAMPLE_ROWS, rarity, word_shares
from codeprint.inference.voting import contenders, mean_probabilities, vote
from codeprint.metrics import score_of
from codeprint.model.light.kinds import KINDS
from codeprint.model.light.source import Source
from codeprint.model.store import (
    COMBINER,
    WORDS,
    AnyMember,
    Logits,
    SavedLight,
    SavedModel,
    copy_model,
    is_model,
    open_model,
    write_arrays,
)
from codeprint.stages.folders import claim, digest
from codeprint.stages.predict import member_logits, predictions
from codeprint.stages.prepare import describe
from codeprint.storage import Location, runs_root
from codeprint.tracking import Run


@dataclass(frozen=True)
class Ensembled:
    model: SavedModel
    validation_logits: dict[str, Logits]
    verdicts: Verdicts  # On validation. A learned vote's are out of fold.
    scores: dict[str, float]  # Validation macro F1 of each member and vote. The model's is last.
    combiner: Combiner | None


def ensemble(
    draft: SavedModel,
    corpus: Corpus,
    out: str | Location | None = None,
    resources: Resources = Resources(),
    parent: Run | None = None,
) -> Ensembled:
    """Saves `draft`, which `join` makes, and registers it in MLflow."""
    for member in draft.members.values():
        if member.labels != corpus.labels:
            raise UserError(
                f"{member.folder} knows the classes {', '.join(member.labels.names)}, but the data "
                f"has {', '.join(corpus.labels.names)}. Pass the members' own corpus as --data."
            )
    check_ensemble(draft.ensemble, corpus)
    kind = draft.ensemble.vote
    draft = replace(draft, fitted_on=corpus.fingerprint if kind == "learned" else "")
    folder = Location.of(out or runs_root() / f"model-{digest(draft.identity())}")
    with (
        claim(folder, draft.identity()) as key,
        Run("ensemble", f"ensemble {corpus.name}", key, parent) as run,
    ):
        run.params(
            {"members": ", ".join(draft.members)} | asdict(draft.ensemble) | describe(corpus)
        )
        draft, logits = replace(draft, folder=folder), _validation_logits(draft, corpus, resources)
        if kind == "learned":
            combiner, verdicts = _fit(draft, corpus, logits)
        else:
            stacked = np.stack(list(logits.values()))
            combiner, verdicts = None, Verdicts(vote(stacked, kind), mean_probabilities(stacked))
        if not is_model(folder):
            copy_model(draft, folder)
        model, truth = open_model(folder), corpus.classes(corpus.validation)
        calls = contenders(logits, kind, verdicts.classes)
        scores = {name: score_of(truth, called) for name, called in calls.items()}
        run.metrics({"macro_f1": list(scores.values())[-1]})
        run.model(model, register_as="codeprint-" + re.sub(r"[^\w-]", "-", corpus.name))
    return Ensembled(model, logits, verdicts, scores, combiner)


def check_ensemble(settings: Ensemble, corpus: Corpus) -> None:
    human = human_class(settings, corpus)
    if settings.false_accusations:
        rows = None if human is None else int((corpus.classes(corpus.validation) == human).sum())
        accusations_allowed(settings.false_accusations, rows)


def human_class(settings: Ensemble, corpus: Corpus) -> int | None:
    labels = corpus.labels
    if settings.human is None:
        names = [name.lower() for name in labels.names]
        return names.index("human") if "human" in names else None
    for spellings in (labels.values, labels.names):
        if settings.human in spellings:
            return spellings.index(settings.human)
    raise unknown("class in ensemble.human", settings.human, labels.names)


def join(members: Sequence[AnyMember], settings: Ensemble | None = None) -> SavedModel:
    """Members that share a name, as a search's do, get -2, -3 and so on."""
    if not members:
        raise UserError("Name at least one member.")
    named: dict[str, AnyMember] = {}
    for member in members:
        if any(member.provenance["run"] == other.provenance["run"] for other in named.values()):
            raise UserError(f"{member.folder} is given twice, and would vote twice.")
        name, number = member.name, 1
        while name in named:
            number += 1
            name = f"{member.name}-{number}"
        named[name] = member
    return SavedModel(members[0].folder, named, settings or Ensemble())


def _validation_logits(
    draft: SavedModel, corpus: Corpus, resources: Resources
) -> dict[str, Logits]:
    """Those that the members keep, if they are this corpus's under the present settings."""
    same_data = all(m.provenance["data"] == corpus.fingerprint for m in draft.members.values())
    if same_data and all(
        m.provenance["windows"] == asdict(m.settings.windows) for m in draft.encoders.values()
    ):
        return {name: member.validation_logits() for name, member in draft.members.items()}
    unfitted = SavedModel(draft.folder, draft.members, Ensemble("soft"))
    return member_logits(list(predictions(unfitted, corpus.validation, resources)))


def _fit(draft: SavedModel, corpus: Corpus, logits: dict[str, Logits]) -> tuple[Combiner, Verdicts]:
    from codeprint.training.stacking import Stacking

    sample = np.sort(np.random.default_rng(0).permutation(len(corpus.train))[:SAMPLE_ROWS])
    words = word_shares(_sources(corpus.train.subset(sample)))
    combiner, verdicts = Stacking(
        logits,
        rarity(words, _sources(corpus.validation)),
        corpus.classes(corpus.validation),
        np.bincount(corpus.classes(corpus.train)) / len(corpus.train),
        human_class(draft.ensemble, corpus),
        [
            name
            for name, member in draft.members.items()
            if isinstance(member, SavedLight) and KINDS[member.kind].transfers
        ],
    ).fit(draft.ensemble.false_accusations)
    if not is_model(draft.folder):
        write_arrays(draft.folder / WORDS, {"shares": words})
        (draft.folder / COMBINER).write_json(asdict(combiner))
    return combiner, verdicts


def _sources(split: Split) -> Iterator[Source]:
    for cells in split.rows.read(split.code_column):
        yield from map(Source.of, cells.to_pylist())
