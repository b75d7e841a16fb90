"""What one training run is given. Nothing here needs torch."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any, Generic, NamedTuple, TypeVar

from codeprint.config import Loss, Resources, Windows
from codeprint.corpus.labels import Labels
from codeprint.corpus.tokens.cache import TokenCache
from codeprint.corpus.tokens.tokenizer import Tokenisation
from codeprint.storage import Location
from codeprint.training.history import Board, LocalBoard

SettingsT = TypeVar("SettingsT", covariant=True)
DataT = TypeVar("DataT", covariant=True)


@dataclass(frozen=True)
class TokenisedCorpus:
    """A corpus, tokenised for one backbone."""

    tokenisation: Tokenisation
    labels: Labels
    train: TokenCache
    validation: TokenCache
    fingerprint: str  # The fingerprint of the corpus.


class WarmStart(NamedTuple):
    """First steps that several runs have in common, and that only one of them has to take."""

    steps: int
    loss: Loss  # The loss of those steps.
    folder: Location  # Where their checkpoint is.


class Hooks:
    """The choices that the loop leaves to its caller. A search overrides these defaults."""

    def warm_start(self, total_steps: int) -> WarmStart | None:
        return None

    def rungs(self, total_steps: int) -> dict[int, str]:
        """The steps at which `should_prune` is asked, each with a name."""
        return {}

    def should_prune(self, job: "Job[Any, Any]", rung: str, score: float) -> bool:
        return False

    def rows_to_check(self, validation_rows: int) -> int:
        """How many validation rows to score at a rung, or after an epoch."""
        return validation_rows

    def strides_to_score(self, windows: Windows) -> tuple[int, ...]:
        return (windows.stride,)

    def choose_stride(self, scores: Mapping[int, float]) -> int:
        return max(scores, key=scores.__getitem__)


@dataclass(frozen=True)
class Job(Generic[SettingsT, DataT]):
    name: str
    key: str  # Tells this run from any other, in MLflow and in the saved member.
    folder: Location
    member: SettingsT
    data: DataT  # A `TokenisedCorpus` if the member reads tokens, and otherwise the `Corpus`.
    training_rows: Location  # A file with the hash of each training row.
    resources: Resources = field(default_factory=Resources)
    hooks: Hooks = field(default_factory=Hooks)
    board: Board = field(default_factory=LocalBoard)
