"""The head of a backbone that is already a classifier: when it is kept, and why it is not."""

from typing import Any

import torch
from torch import Tensor

from codeprint.arrays import read_arrays
from codeprint.config import Encoder
from codeprint.corpus.labels import Labels
from codeprint.nn import CONFIG, HEAD
from codeprint.nn.backbone_files import find_file, member_file, member_manifest
from codeprint.nn.backbones import load_config

NAMES_SHOWN = 3


def head_to_keep(backbone: str, encoder: Encoder, labels: Labels) -> dict[str, Tensor] | None:
    """The weights of a trained member's head, with its classes in the order of `labels`.

    None if the backbone has no head that suits these settings and labels.
    """
    manifest = member_manifest(backbone)
    if manifest is None or _mismatch(backbone, manifest, encoder, labels):
        return None
    row_of = {name: row for row, name in enumerate(manifest["labels"]["names"])}
    rows = [row_of[name] for name in labels.names]
    file = member_file(backbone, HEAD)
    with file.reading():
        head = read_arrays(file)
        return {part: torch.from_numpy(head[part][rows]) for part in ("weight", "bias")}


def why_head_is_new(backbone: str, encoder: Encoder, labels: Labels) -> str | None:
    """Why the backbone's own head is dropped. None if it is kept, or if there is none."""
    if manifest := member_manifest(backbone):
        is_kept = head_to_keep(backbone, encoder, labels) is not None
        return None if is_kept else _mismatch(backbone, manifest, encoder, labels)
    config = find_file(backbone, CONFIG, download=False)
    architectures = config.read_json().get("architectures") if config else None
    for architecture in architectures or ():
        if architecture.endswith("Classification"):
            return f"it is a {architecture}, and only the head of a codeprint member can be kept"
    return None


def _mismatch(
    backbone: str, manifest: dict[str, Any], encoder: Encoder, labels: Labels
) -> str | None:
    trained = set(manifest["labels"]["names"])
    if unknown := set(labels.names) - trained:
        return f"it was not trained on {_listed(unknown)}"
    if absent := trained - set(labels.names):
        return f"it was also trained on {_listed(absent)}, which this data lacks"
    pooling = manifest["settings"]["encoder"]["pooling"]
    if pooling != encoder.pooling:
        return f"it was trained with encoder.pooling={pooling}. Set that to keep it"
    if encoder.layers not in (None, load_config(Encoder(backbone), backbone).num_hidden_layers):
        return f"it reads a layer that encoder.layers={encoder.layers} removes"
    return None


def _listed(names: set[str]) -> str:
    shown = ", ".join(map(repr, sorted(names)[:NAMES_SHOWN]))
    return shown if len(names) <= NAMES_SHOWN else f"{shown} and {len(names) - NAMES_SHOWN} more"
