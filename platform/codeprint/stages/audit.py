"""Audits a corpus for a recipe. It needs no Ray."""

import logging
from collections.abc import Mapping
from dataclasses import asdict, replace

import numpy as np
import pyarrow.compute as pc
from numpy.typing import NDArray

from codeprint.config import Member, Recipe, Windows
from codeprint.corpus.audit import Audit, audit_rows
from codeprint.corpus.sources import Corpus, Source, open_given
from codeprint.corpus.splits import Split
from codeprint.stages.folders import digest
from codeprint.storage import Location, runs_root

log = logging.getLogger(__name__)
SAMPLE_ROWS, SAMPLE_CHARACTERS = 2000, 100_000


def audit(recipe: Recipe, corpus: Corpus | Source) -> Audit:
    given = corpus.given if isinstance(corpus, Corpus) else open_given(corpus, recipe.data)
    found = audit_rows(given)
    if found.errors:  # They are told without the wait for a tokenizer.
        return found
    return replace(found, tokens=_tokens(next(iter(given.splits.values())), recipe.members))


def audited(recipe: Recipe, corpus: Corpus) -> Location:
    """The audit as `pipeline` runs it, once: `open_corpus` has already refused what fails. Gives
    its JSON file."""
    given = corpus.given
    facts = {name: split.digest for name, split in given.splits.items()}
    members = {name: asdict(member) for name, member in recipe.members.items()}
    key = digest({"splits": facts, "map": given.label_map, "members": members})
    file = runs_root() / "cache" / f"audit-{key}" / "audit.json"
    if not file.exists():
        found = audit(recipe, corpus)
        for warning in found.warnings:
            log.warning(f"Audit: {warning}")
        file.write_json(asdict(found))
    return file


def _tokens(split: Split, members: Mapping[str, Member]) -> dict[str, dict[str, float]]:
    """Measured on a seeded sample. A very long row is measured by its start, and scaled."""
    from codeprint.model.backbones import inspect_backbone

    sample = split.subset(np.sort(np.random.default_rng(0).permutation(len(split))[:SAMPLE_ROWS]))
    blocks = [
        pc.utf8_slice_codeunits(cells, 0, SAMPLE_CHARACTERS).to_pylist()
        for cells in sample.rows.read(split.code_column)
    ]
    scale = np.maximum(sample.lengths / SAMPLE_CHARACTERS, 1)
    lengths, summaries = {}, {}
    for name, member in members.items():
        backbone = inspect_backbone(member)
        if (tokenizer := backbone.tokenizer) not in lengths:
            counts = [tokenizer(texts).value_lengths() for texts in blocks]
            lengths[tokenizer] = scale * np.concatenate(counts)
        summaries[name] = _summary(lengths[tokenizer], member.windows, backbone.frame.size)
    return summaries


def _summary(lengths: NDArray[np.float64], windows: Windows, frame: int) -> dict[str, float]:
    body, total = windows.size - frame, max(lengths.sum(), 1)
    reach = body * windows.limit
    median, high, higher = np.percentile(lengths, [50, 90, 99]).round().astype(int).tolist()
    return {
        "sampled_rows": len(lengths),
        "window": windows.size,
        "median": median,
        "p90": high,
        "p99": higher,
        "rows_over_window": float((lengths > body).mean()),
        "tokens_lost_to_truncation": float(np.maximum(lengths - body, 0).sum() / total),
        "tokens_lost_to_windows": float(np.maximum(lengths - reach, 0).sum() / total),
    }
