"""Audits a corpus for a recipe. It needs no Ray."""

import logging
from dataclasses import asdict, replace

from codeprint.corpus.audit.checks import Audit, audit_rows
from codeprint.corpus.audit.token_lengths import measure_tokens
from codeprint.corpus.raw import open_raw
from codeprint.corpus.sources import Corpus
from codeprint.recipes.recipe import Recipe
from codeprint.storage import Address, Location, cache_root, digest

log = logging.getLogger(__name__)


def audit(recipe: Recipe, corpus: Corpus | Address) -> Audit:
    raw = corpus.raw if isinstance(corpus, Corpus) else open_raw(corpus, recipe.data)
    found = audit_rows(raw)
    if found.errors:  # Report them without waiting for a tokenizer.
        return found
    first_split = next(iter(raw.splits.values()))
    return replace(found, tokens=measure_tokens(first_split, recipe.tokenisations()))


def cached_audit(recipe: Recipe, corpus: Corpus) -> Location:
    """The audit's JSON file. Its warnings are logged only when the file is made.

    There are no errors to report, since `open_corpus` has refused those.
    """
    splits = {name: split.digest for name, split in corpus.raw.splits.items()}
    key = digest({"splits": splits, "map": corpus.raw.label_map} | recipe.members_identity())
    file = cache_root() / f"audit-{key}" / "audit.json"
    if not file.exists():
        found = audit(recipe, corpus)
        for warning in found.warnings:
            log.warning(f"Audit: {warning}")
        file.write_json(asdict(found))
    return file
