"""Which split the name of a file or folder stands for."""

import re
from collections.abc import Iterable

from codeprint.corpus.readers.tables import SUFFIX

SHARD_NUMBER = r"\d+(?:-of-\d+(?:-[0-9a-f]+)?)?"
# A name that says nothing but its split. The longer forms are SemEval's.
PLAIN_NAME = re.compile(
    r"(?:task_[abc]_)?"
    r"(?:train(?:ing)?(?:_set)?|validation(?:_set)?|valid|val|dev|test(?:_set)?(?:_sample)?)"
    rf"(?:[-_]{SHARD_NUMBER})?",
    re.IGNORECASE,
)
# One word of a name. An "unclear" one could be validation or test rows.
SPLIT_WORD = re.compile(
    r"(?:my|data|dataset|corpus)?"
    r"(?:(?P<train>train(?:ing)?)"
    r"|(?P<validation>val(?:id(?:ate|ation)?)?|dev(?:el|elopment)?)"
    r"|(?P<test>test(?:ing)?)"
    r"|(?P<unclear>eval(?:uation)?|h[eo]ldout|train(?:val|valid|dev|test)))"
    r"(?:set|data|dataset|split|corpus)?"
)
CAMEL_CASE_WORD = re.compile(r"[A-Z]?[a-z]+|[A-Z]+(?![a-z])")
NUMBERED = re.compile(rf"(.*?){SHARD_NUMBER}")
# Files that are numbered after one of these words overlap, unlike shards.
VARIANT = re.compile(r"(?<![a-z])(?:v|version|fold|seed|run|split)[-_. ]?$")


def splits_named(name: str) -> frozenset[str]:
    """Those of train, validation, test, sample and unclear that the name's words stand for."""
    name = re.sub(r"(?i)(h[eo]ld)[-_ ](out)", r"\1\2", name)
    words = {word.lower() for word in CAMEL_CASE_WORD.findall(name)}
    words.update(re.findall("[a-z]+", name.lower()))
    splits = {str(match.lastgroup) for match in map(SPLIT_WORD.fullmatch, words) if match}
    return frozenset({"sample"} if splits == {"test"} and "sample" in words else splits)


def split_of(name: str) -> str | None:
    """The split, if the name stands for exactly one."""
    splits = splits_named(name)
    if len(splits) > 1:
        splits -= {"unclear"}  # As in humaneval_test.
    return next(iter(splits)) if len(splits) == 1 and "unclear" not in splits else None


def is_plain(name: str) -> bool:
    return bool(PLAIN_NAME.fullmatch(name.partition(".")[0]))


def is_shard(name: str) -> bool:
    return _without_shard_number(name) != _stem(name)


def are_one_series(names: Iterable[str]) -> bool:
    """Whether the names differ only in their shard numbers."""
    return len(set(map(_without_shard_number, names))) == 1


def mixed_splits(names: Iterable[str], *, for_training: bool) -> tuple[str, str] | None:
    """Two of the names, if their rows seem to belong to different splits.

    For training, a validation or test name conflicts even with a name that says no split.
    """
    by_lower_case = {name.lower(): name for name in names}
    for lowered, name in by_lower_case.items():  # Words run together, as in xtrain and xtest.
        for word in ("test", "val", "valid", "validation", "dev") if "train" in lowered else ():
            if twin := by_lower_case.get(lowered.replace("train", word)):
                return name, twin
    examples = {splits_named(name): name for name in by_lower_case.values()}
    unnamed = examples.pop(frozenset(), None)
    if len(examples) > 1:
        first, second, *_ = examples.values()
        return first, second
    for splits, name in examples.items():
        if for_training and unnamed and splits - {"train", "unclear"}:
            return unnamed, name
    return None


def _stem(name: str) -> str:
    return SUFFIX.sub("", name).lower()


def _without_shard_number(name: str) -> str:
    match = NUMBERED.fullmatch(_stem(name))
    return match[1] if match and not VARIANT.search(match[1]) else _stem(name)
