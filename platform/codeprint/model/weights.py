"""Writes a classifier into a member's folder, and reads it back."""

import tempfile
from pathlib import Path

import numpy as np
from safetensors.torch import load_file, save_file

from codeprint.corpus.tokens import CodeTokenizer
from codeprint.model.backbones import load_encoder
from codeprint.model.classifier import Classifier
from codeprint.model.hardware import Hardware
from codeprint.model.store import HEAD, TOKENIZER, VALIDATION, Logits, SavedMember
from codeprint.storage import Location


def save_member(
    member: SavedMember, model: Classifier, tokenizer: CodeTokenizer, validation: Logits
) -> None:
    with tempfile.TemporaryDirectory() as scratch:
        model.encoder.save_pretrained(scratch)
        save_file(model.head.state_dict(), Path(scratch, HEAD))
        Path(scratch, TOKENIZER).write_text(tokenizer.definition, encoding="utf-8")
        np.savez(Path(scratch, VALIDATION), logits=validation)
        Location.of(scratch).copy_to(member.folder)
    member.commit()


def load_member(member: SavedMember, hardware: Hardware) -> tuple[Classifier, CodeTokenizer]:
    settings = member.settings.encoder
    with member.folder.on_disk() as folder:
        encoder = load_encoder(settings, str(folder))
        model = Classifier(encoder, member.frame, settings.pooling, len(member.labels), hardware)
        model.head.load_state_dict(load_file(folder / HEAD))
        definition = (folder / TOKENIZER).read_text(encoding="utf-8")
    return model.eval(), CodeTokenizer(definition, settings.strip_comments)
