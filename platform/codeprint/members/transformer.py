"""A fine-tuned Hugging Face encoder. Its folder is also a plain Hugging Face checkpoint.

torch is imported only by the methods that need it, so that reading a recipe stays quick.
"""

import tempfile
from collections.abc import Sequence
from dataclasses import asdict, dataclass, replace
from functools import partial
from importlib.metadata import version
from pathlib import Path
from typing import TYPE_CHECKING, Any, Self

from codeprint.arrays import Logits
from codeprint.config import Resources, TransformerSettings, from_dict, identity_of
from codeprint.corpus.labels import Labels
from codeprint.corpus.tokens.tokenizer import (
    CodeTokenizer,
    SpecialTokens,
    Tokenisation,
    read_definition,
)
from codeprint.errors import UserError
from codeprint.members.interface import WEIGHTS, Member, SavedMember, Scorer, Streams, save_member
from codeprint.nn import CONFIG, HEAD, TOKENIZER
from codeprint.storage import Location
from codeprint.training.job import Job, TokenisedCorpus

if TYPE_CHECKING:
    from codeprint.nn.classifier import Classifier

TransformerJob = Job["Transformer", TokenisedCorpus]


@dataclass(frozen=True)
class Transformer(TransformerSettings, Member):
    kind = "transformer"
    files = (CONFIG, WEIGHTS, HEAD, TOKENIZER)
    uses_gpu = True
    adjustable = ("windows.stride", "windows.limit", "train.precision")

    @staticmethod
    def fit(jobs: Sequence[TransformerJob], streams: Streams, *, gpu: bool) -> None:
        from codeprint.training.loop import Trainer

        for job in jobs:
            Trainer(job, gpu=gpu).fit(streams.steps, partial(_save, job))

    def load(self, saved: SavedMember, resources: Resources, *, gpu: bool) -> Scorer:
        from safetensors.torch import load

        from codeprint.nn.classifier import Classifier
        from codeprint.nn.hardware import Hardware
        from codeprint.nn.scoring import score_texts

        hardware = Hardware.detect(self.train.precision, resources, gpu=gpu)
        special_tokens = from_dict(SpecialTokens, saved.details["special_tokens"])
        definition = read_definition(saved.folder / TOKENIZER)
        encoder = self._load_encoder(saved.folder)
        classes = len(saved.labels)
        model = Classifier(encoder, special_tokens, self.encoder.pooling, classes, hardware).eval()
        head = saved.folder / HEAD
        with head.reading(), head.open() as stream:
            model.head.load_state_dict(load(stream.read()))
        tokenizer = CodeTokenizer(
            definition, self.encoder.strip_comments, saved.versions.normalisation
        )
        return lambda batch: score_texts(model, tokenizer, batch.texts, self.windows)

    def _load_encoder(self, folder: Location) -> Any:
        from codeprint.nn.backbones import load_encoder

        with folder.on_disk() as local:
            try:
                return load_encoder(self.encoder, str(local))
            except UserError as error:
                if folder.is_local:
                    raise
                # The message must name the user's files, and not our temporary copies.
                raise type(error)(str(error).replace(str(local), str(folder))) from error

    def tokenisation(self) -> Tokenisation:
        from codeprint.nn.backbones import inspect_backbone

        return inspect_backbone(self.encoder, self.windows)

    def starts_from(self) -> Location:
        return Location.of(self.encoder.backbone)

    def notes(self, labels: Labels) -> list[str]:
        from codeprint.nn.trained_head import why_head_is_new

        backbone = self.encoder.backbone
        reason = why_head_is_new(backbone, self.encoder, labels)
        return [f"The head is new. That of {backbone} is not kept: {reason}."] if reason else []

    @property
    def data_parallel_batch(self) -> int:
        return self.train.batch

    def shortened(self, share: float, epochs: int | None) -> Self:
        sampling = replace(self.sampling, share=self.sampling.share * share)
        train = replace(self.train, epochs=epochs or self.train.epochs)
        return replace(self, sampling=sampling, train=train)

    def identity(self) -> dict[str, Any]:
        """The settings without the kind, as in format 1, so that runs of that format resume."""
        return identity_of(self)

    def scoring_identity(self) -> dict[str, Any]:
        return {"windows": identity_of(self.windows), "precision": self.train.precision}


def _save(job: TransformerJob, model: "Classifier", stride: int, logits: Logits) -> None:
    from safetensors.torch import save_file

    tokenisation = job.data.tokenisation
    with tempfile.TemporaryDirectory() as scratch:
        model.encoder.save_pretrained(scratch)
        save_file(model.head.state_dict(), Path(scratch, HEAD))
        Path(scratch, TOKENIZER).write_text(tokenisation.tokenizer.definition, encoding="utf-8")
        Location.of(scratch).copy_to(job.folder)
    member = replace(job.member, windows=replace(job.member.windows, stride=stride))
    save_member(
        replace(job, member=member),
        logits,
        details={"special_tokens": asdict(tokenisation.special_tokens)},
        libraries={name: version(name) for name in ("torch", "transformers")},
        continues=Location.of(tokenisation.backbone),
    )
