"""What every kind of member implements, and what it is given to do so."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import asdict, dataclass, replace
from typing import Any, ClassVar, Protocol, Self

import numpy as np
import pyarrow as pa

from codeprint.arrays import Ints, Logits, read_arrays
from codeprint.config import Resources, identity_of
from codeprint.corpus.labels import Labels
from codeprint.corpus.row_hashes import RowHashes, read_row_hashes, write_row_hashes
from codeprint.corpus.splits import Split
from codeprint.corpus.text.normalisation import NORMALISATION_VERSION
from codeprint.corpus.text.parsing import ParsedCode
from codeprint.corpus.tokens.tokenizer import Tokenisation
from codeprint.errors import DamagedFile
from codeprint.formats import FORMAT, MANIFEST, Versions
from codeprint.storage import Location
from codeprint.training.history import HISTORY, History
from codeprint.training.job import Job
from codeprint.training.plan import Plan, Step

WEIGHTS = "model.safetensors"
VALIDATION_LOGITS = "validation.npz"
TRAINING_ROWS = "training_rows.safetensors"


class Batch:
    """Rows to score. Members share the work of parsing them."""

    def __init__(self, texts: Sequence[str]) -> None:
        self.texts = texts
        self._parsed: dict[int, list[ParsedCode]] = {}

    def parsed(self, normalisation: int) -> list[ParsedCode]:
        if normalisation not in self._parsed:
            self._parsed[normalisation] = [
                ParsedCode.of(text, normalisation) for text in self.texts
            ]
        return self._parsed[normalisation]


Scorer = Callable[[Batch], Logits]  # A loaded member. The logits are [rows, classes].


class Streams(Protocol):
    """The ways in which a member can read its data while it is fitted."""

    def steps(self, plan: Plan, first_step: int) -> Iterator[Step]:
        """The plan's steps, from `first_step` on."""

    def features(
        self,
        split: Split,
        extract: Callable[[list[str]], Mapping[str, pa.Array]],
        shard_rows: int,
        positions: Ints | None = None,
    ) -> Iterator[pa.Table]:
        """Tables of `shard_rows` rows, with the column `row` and those that `extract` gives.

        The rows come in order or, with `positions`, row i comes at `positions[i]`.
        """


@dataclass(frozen=True)
class Member(ABC):
    """A kind of member is a subclass, and its dataclass fields are its settings."""

    kind: ClassVar[str]
    # Raise this whenever a change would alter what a saved member predicts. `load` must go on
    # computing the features of every earlier version.
    features_version: ClassVar[int] = 1
    files: ClassVar[tuple[str, ...]] = (WEIGHTS,)  # Those that `fit` writes for `load`.
    uses_gpu: ClassVar[bool] = False  # If not, it is a light member, and is fitted on the driver.
    transfers: ClassVar[bool] = False  # Whether it is trusted on unfamiliar code.
    adjustable: ClassVar[tuple[str, ...]] = ()  # The settings that may change after training.

    @staticmethod
    @abstractmethod
    def fit(jobs: Sequence[Job[Any, Any]], streams: Streams, *, gpu: bool) -> None:
        """Train each job, save it with `save_member`, and then write its `History`.

        Light members that share this function come in one call, so that they can share a pass over
        the corpus.
        """

    @abstractmethod
    def load(self, saved: "SavedMember", resources: Resources, *, gpu: bool) -> Scorer: ...

    def tokenisation(self) -> Tokenisation | None:
        """How it reads tokens, or None if it reads text. Refuses settings that can't work."""
        return None

    def starts_from(self) -> Location | None:
        """The folder that its first weights come from, which may be another member's."""
        return None

    def notes(self, labels: Labels) -> list[str]:
        """What the user should be told before it is trained on these classes."""
        return []

    @property
    def data_parallel_batch(self) -> int | None:
        """The rows of a step, if several workers can share them."""
        return None

    def shortened(self, share: float, epochs: int | None) -> Self:
        """For a trial: this member on a share of its rows and for fewer epochs, if it can be."""
        return self

    def identity(self) -> dict[str, Any]:
        """All that decides what it learns from given data."""
        return {"kind": self.kind} | identity_of(self)

    def scoring_identity(self) -> dict[str, Any]:
        """The part of its logits' identity that `adjustable` settings can change."""
        return {}


@dataclass(frozen=True)
class SavedMember:
    """A trained member's folder, as its manifest describes it."""

    folder: Location
    name: str
    settings: Member
    labels: Labels
    versions: Versions
    details: dict[str, Any]  # Whatever else its kind needs in `load`.
    provenance: dict[str, Any]

    def identity(self) -> dict[str, Any]:
        """All that decides its logits, wherever it is stored."""
        return {"run": self.provenance["run"]} | self.settings.scoring_identity()

    def history(self) -> History:
        if "macro_f1" in self.provenance:  # A light member of format 1 has only this score.
            return History(outcome="complete", score=self.provenance["macro_f1"])
        if not (self.folder / HISTORY).exists():
            raise DamagedFile(f"Can't read {self.folder / HISTORY}: the file is missing.")
        return History.read(self.folder)

    def check_files(self) -> None:
        """Refuse a file that is missing or damaged, without loading the member."""
        for name in self.settings.files:
            if name.endswith(".safetensors"):
                read_arrays(self.folder / name)
            elif name.endswith(".json"):
                (self.folder / name).read_json()

    def training_rows(self) -> RowHashes | None:
        """The hashes of the rows that it was trained on. Format 1 did not record them."""
        return training_rows_in(self.folder)

    def validation_logits(self) -> Logits:
        """[validation rows, classes], in the split's own order."""
        file = self.folder / VALIDATION_LOGITS
        with file.reading(), file.open() as stream:
            return np.load(stream)["logits"]

    def has_logits_for(self, fingerprint: str) -> bool:
        """Whether `validation_logits` are this corpus's, under the present settings."""
        same_settings = self.provenance["scoring"] == self.settings.scoring_identity()
        return same_settings and self.provenance["data"] == fingerprint

    def copy_to(self, folder: Location, name: str) -> None:
        for file in (*self.settings.files, VALIDATION_LOGITS):
            (self.folder / file).copy_to(folder / file)
        if (self.folder / TRAINING_ROWS).exists():
            (self.folder / TRAINING_ROWS).copy_to(folder / TRAINING_ROWS)
        self.history().write(folder)
        replace(self, folder=folder, name=name).write_manifest()

    def write_manifest(self) -> None:
        """This comes last, since it marks the folder as a finished model."""
        manifest = {
            "format": FORMAT,
            "kind": self.settings.kind,
            "name": self.name,
            "labels": asdict(self.labels),
            "versions": asdict(self.versions),
            "settings": asdict(self.settings),
            "details": self.details,
            "provenance": self.provenance,
        }
        (self.folder / MANIFEST).write_json(manifest)


def training_rows_in(folder: Location | None) -> RowHashes | None:
    """None unless the folder is that of a member with a record of its rows."""
    if folder and folder.is_folder() and (folder / TRAINING_ROWS).exists():
        return read_row_hashes(folder / TRAINING_ROWS)
    return None


def save_member(
    job: Job[Member, Any],
    validation_logits: Logits,
    details: dict[str, Any] | None = None,
    libraries: dict[str, str] | None = None,
    continues: Location | None = None,
) -> None:
    """Complete the job's folder, in which the member's own `files` already are.

    If its first weights came from another member, in the folder `continues`, it has seen that
    member's training rows too.
    """
    member, folder = job.member, job.folder
    with (folder / VALIDATION_LOGITS).create() as stream:
        np.savez(stream, logits=validation_logits)
    rows = read_row_hashes(job.training_rows)
    inherited = training_rows_in(continues)
    if inherited is not None:
        rows = np.union1d(rows, inherited)
    write_row_hashes(folder / TRAINING_ROWS, rows)
    provenance = {
        "run": job.key,
        "data": job.data.fingerprint,
        "scoring": member.scoring_identity(),
        "libraries": libraries or {},
    }
    versions = Versions(member.features_version, NORMALISATION_VERSION)
    saved = SavedMember(
        folder, job.name, member, job.data.labels, versions, details or {}, provenance
    )
    saved.write_manifest()
