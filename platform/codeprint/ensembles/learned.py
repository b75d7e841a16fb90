"""The learned vote as a model stores it: the combiner, and the words that training saw."""

from collections.abc import Mapping
from dataclasses import asdict, dataclass
from functools import partial

import numpy as np
from numpy.typing import NDArray

from codeprint.arrays import Logits, read_arrays, write_arrays
from codeprint.config import Ensemble
from codeprint.corpus.labels import meaning
from codeprint.corpus.sources import Corpus
from codeprint.corpus.text.normalisation import NORMALISATION_VERSION
from codeprint.corpus.text.parsing import ParsedCode
from codeprint.ensembles.combiner import Combiner, accusations_allowed
from codeprint.ensembles.familiarity import SAMPLE_ROWS, rarity, word_shares
from codeprint.ensembles.voting import Decisions
from codeprint.errors import unknown
from codeprint.formats import Versions, migrate_combiner
from codeprint.members.interface import Batch, SavedMember
from codeprint.storage import Location

COMBINER, WORDS = "combiner.json", "words.safetensors"
LATEST = Versions(features=1, normalisation=NORMALISATION_VERSION)


@dataclass(frozen=True)
class LearnedVote:
    combiner: Combiner
    word_shares: NDArray[np.float32]
    versions: Versions

    @classmethod
    def fit(
        cls,
        members: Mapping[str, SavedMember],
        logits: Mapping[str, Logits],
        corpus: Corpus,
        settings: Ensemble,
    ) -> tuple["LearnedVote", Decisions]:
        """The vote, from the members' validation `logits`, and its out-of-fold decisions there."""
        from codeprint.ensembles.stacking import Stacking  # It imports scikit-learn.

        # It reads text as its members do, so that a row is parsed once.
        normalisation = min(member.versions.normalisation for member in members.values())
        parse = partial(ParsedCode.of, version=normalisation)
        shares = word_shares(map(parse, corpus.train.sample(SAMPLE_ROWS).texts()))
        stacking = Stacking(
            logits=logits,
            rarity=rarity(shares, map(parse, corpus.validation.texts())),
            truth=corpus.classes(corpus.validation),
            shares=np.bincount(corpus.classes(corpus.train)) / len(corpus.train),
            human=human_class(settings, corpus),
            transferring=[name for name, member in members.items() if member.settings.transfers],
        )
        combiner, decisions = stacking.fit(settings.false_accusations)
        return cls(combiner, shares, Versions(LATEST.features, normalisation)), decisions

    @classmethod
    def read(cls, folder: Location, versions: Versions) -> "LearnedVote":
        with (folder / COMBINER).reading():
            combiner = Combiner(**migrate_combiner((folder / COMBINER).read_json()))
        with (folder / WORDS).reading():
            return cls(combiner, read_arrays(folder / WORDS)["shares"], versions)

    def write(self, folder: Location) -> None:
        write_arrays(folder / WORDS, {"shares": self.word_shares})
        (folder / COMBINER).write_json(asdict(self.combiner))

    def decide(
        self, logits: Mapping[str, Logits], batch: Batch, false_accusations: float | None = None
    ) -> Decisions:
        rarities = rarity(self.word_shares, batch.parsed(self.versions.normalisation))
        return self.combiner.decide(logits, rarities, false_accusations)


def check_vote(settings: Ensemble, corpus: Corpus) -> None:
    """Refuse settings that no vote on this corpus could honour."""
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
        meanings = [meaning(one) for one in spellings]
        if meaning(settings.human) in meanings:
            return meanings.index(meaning(settings.human))
    raise unknown("class in ensemble.human", settings.human, labels.names)
