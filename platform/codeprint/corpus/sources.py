"""Turns a `--data` argument into a corpus: its splits and its classes."""

import hashlib
import logging
from dataclasses import dataclass, replace

import numpy as np

from codeprint.arrays import Ints, Mask
from codeprint.config import Data
from codeprint.corpus import cuts
from codeprint.corpus.audit.contradictions import check_labels
from codeprint.corpus.audit.duplicates import find_duplicates
from codeprint.corpus.holdout import hold_out_groups
from codeprint.corpus.labels import Labels
from codeprint.corpus.raw import RawCorpus, locate, open_raw
from codeprint.corpus.readers.folders import parts_at, repository_at, split_places
from codeprint.corpus.splits import Split, open_split
from codeprint.errors import UserError
from codeprint.storage import Address

log = logging.getLogger(__name__)
LOST_CLASSES_SHARE = 0.02  # Of the validation rows.


@dataclass(frozen=True)
class Corpus:
    raw: RawCorpus
    labels: Labels
    train: Split
    validation: Split
    test: Split | None  # Labelled, and used for nothing but the final score.
    submission: Split | None  # Unlabelled.
    held_out: tuple[str, ...] = ()  # The values of `data.group_column` that training lacks.
    copies_left_out: int = 0  # Validation rows that were dropped for repeating a training row.
    fingerprint_with_copies: str = ""

    @property
    def name(self) -> str:
        return self.raw.name

    @property
    def fingerprint(self) -> str:
        """A hash of all that training can see."""
        parts = [self.train.digest, self.validation.digest, *self.labels.names]
        return hashlib.sha256("\n".join(parts).encode()).hexdigest()[:16]

    @property
    def identity(self) -> str:
        """What a run is resumed by. It counts the copies too, as format 1 did."""
        return self.fingerprint_with_copies or self.fingerprint

    def without_validation_rows(self, copies: Mask) -> "Corpus":
        if not copies.any():
            return self
        return replace(
            self,
            validation=self.validation.subset(np.flatnonzero(~copies)),
            copies_left_out=self.copies_left_out + int(copies.sum()),
            fingerprint_with_copies=self.identity,
        )

    def describe(self) -> dict[str, object]:
        """What an MLflow run records about its data."""
        return {
            "fingerprint": self.fingerprint,
            "classes": len(self.labels),
            "train_rows": len(self.train),
            "validation_rows": len(self.validation),
            "copies_left_out": self.copies_left_out,
        }

    def classes(self, split: Split) -> Ints:
        return self.labels.classes_of(split.known_labels(), str(split.rows))


def open_corpus(source: Address, data: Data = Data()) -> Corpus:
    """Its validation split holds no copy of a training row, exact or near."""
    corpus = _split_corpus(source, data)
    if "validation" in corpus.raw.splits or data.group_column:
        return _without_copies(corpus, data)
    return corpus  # The automatic split has kept copies together.


def _split_corpus(source: Address, data: Data) -> Corpus:
    if data.held_out and not data.group_column:
        raise UserError("data.held_out names values of a column. Name it with data.group_column.")
    raw = open_raw(source, data)
    errors, _ = check_labels(raw)
    if errors:  # Refused here, so that no stage can learn from wrong labels.
        raise UserError(" ".join(errors))
    first = raw.first_split
    test = raw.splits.get("test")
    labels = Labels.seen_in(first.known_labels(), raw.label_map)
    if validation := raw.splits.get("validation"):
        labels.classes_of(validation.known_labels(), str(validation.rows))
        train = first
        pool = first.followed_by(validation)
        validates = np.arange(len(pool)) >= len(train)
    else:
        assigned = _automatic_split(first, labels, data, 0 if test else data.test_share)
        train = first.subset(np.flatnonzero(assigned == cuts.TRAIN))
        validation = first.subset(np.flatnonzero(assigned == cuts.VALIDATION))
        test = test or first.subset(np.flatnonzero(assigned == cuts.TEST)) or None
        pool = first.subset(np.flatnonzero(assigned != cuts.TEST))
        validates = assigned[assigned != cuts.TEST] == cuts.VALIDATION
    held_out: tuple[str, ...] = ()
    if data.group_column:
        train, validation, held_out = hold_out_groups(pool, validates, labels, data)
    if not validation:
        raise UserError(
            f"{first.rows} has too few rows in each class to hold any out. "
            "Rows that are near duplicates count as one."
        )
    return Corpus(raw, labels, train, validation, test, raw.splits.get("submission"), held_out)


def open_input(source: Address, data: Data = Data(), *, labelled: bool) -> Split:
    """The rows to predict or to score against: a file, shards, source files, or else a corpus's
    test split."""
    place = locate(source)
    if not labelled and (tree := repository_at(place, data)):
        return open_split([tree], data)
    if source != "demo" and not split_places(place, data):
        split = open_split(parts_at(place, data.code_column, data), data, labelled=labelled)
        return replace(split, folder=place if place.is_folder() else None)
    corpus = _split_corpus(source, data)
    if corpus.test and corpus.submission and not labelled:
        raise UserError(
            f"{source} has both {corpus.test.rows} and {corpus.submission.rows}. "
            "Name the one to predict."
        )
    return scored_split(corpus, source)


def scored_split(corpus: Corpus, source: Address) -> Split:
    """The split that a corpus stands for in `predict` and `evaluate`."""
    split = corpus.test or corpus.submission
    if split is None:
        raise UserError(f"{source} has no test split. Name one of its files.")
    return split


def _without_copies(corpus: Corpus, data: Data) -> Corpus:
    """A model knows its training rows, so on those every choice and threshold would be wrong."""
    train, validation = corpus.train, corpus.validation
    groups = find_duplicates([train, validation]).near
    copies = np.isin(groups[len(train) :], groups[: len(train)])
    if not copies.any():
        return corpus
    found = f"{copies.sum():,} of {len(validation):,} validation rows repeat a training row"
    classes = corpus.classes(validation)
    classes_lost = np.setdiff1d(classes, classes[~copies])
    # A rare class can lose its row or two without making the rest useless.
    is_gutted = np.isin(classes, classes_lost).mean() > LOST_CLASSES_SHARE
    if (copies.mean() > 0.5 or is_gutted) and not data.group_column:
        # Too little of it is left, so training gives up rows as it does without a validation split.
        held = _automatic_split(train, corpus.labels, data, test_share=0) == cuts.VALIDATION
        if held.any():
            log.warning(f"{found}. They are left out, and {held.sum():,} training rows validate.")
            validates = np.flatnonzero(np.concatenate([held, ~copies]))
            return replace(
                corpus,
                train=train.subset(np.flatnonzero(~held)),
                validation=train.followed_by(validation).subset(validates),
                copies_left_out=int(copies.sum()),
            )
    if len(classes_lost) and len(np.unique(classes[~copies])) < 2:
        raise UserError(f"{found}, which leaves too few to validate on. Hold out other rows.")
    log.warning(f"{found}, and are left out.")
    return corpus.without_validation_rows(copies)


def _automatic_split(split: Split, labels: Labels, data: Data, test_share: float) -> Ints:
    classes = labels.classes_of(split.labels, "")
    groups = find_duplicates([split]).near
    return cuts.assign_splits(
        classes,
        groups,
        data.validation_share,
        test_share,
        data.seed,
        needs_validation=not data.group_column,  # Held-out groups supply the validation rows.
    )
