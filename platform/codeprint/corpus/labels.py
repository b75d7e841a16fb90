"""The classes of a corpus. Labels come out as they went in: ids for ids, names for names."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from codeprint.arrays import Ints
from codeprint.errors import UserError

INTEGER = re.compile(r"0|-?[1-9]\d{0,17}")
WHOLE_NUMBER = re.compile(r"([+-]?[0-9]{1,18})(?:[.,]0+)?")
SCIENTIFIC = re.compile(r"[+-]?[0-9](?:\.[0-9]+)?[eE]\+0[0-9]")  # As numpy and spreadsheets write.
MISSING = ["", "NA", "N/A", "n/a", "#N/A", "NaN", "nan", "NULL", "null", "<NA>"]


def meaning(label: str) -> str:
    """The same text for every spelling of a label: `+1`, `01` and `1.0`, or `True` and `TRUE`."""
    if SCIENTIFIC.fullmatch(label) and float(label).is_integer():
        return str(int(float(label)))
    match = WHOLE_NUMBER.fullmatch(label)
    return str(int(match[1])) if match else label.casefold()


def is_number(label: str) -> bool:
    return bool(INTEGER.fullmatch(meaning(label)))


def is_boolean(label: str) -> bool:
    return meaning(label) in ("true", "false")


def tidied(cells: pa.Array, where: str) -> pa.Array:
    """One file's labels without their padding, and 1.0 as 1. A name must have one spelling."""
    labels = pc.replace_substring_regex(pc.utf8_trim_whitespace(cells), r"^(-?\d+)[.,]0+$", r"\1")
    spellings: dict[str, str] = {}
    for label in labels.unique().to_pylist():
        first = spellings.setdefault(meaning(label), label)
        if first != label and not (is_number(label) or is_boolean(label)):
            raise UserError(
                f"{where}, row {pc.index(labels, label).as_py() + 1}: the label {label!r} is "
                f"spelled {first!r} in an earlier row. Use one spelling."
            )
    return labels


def refuse_stray_names(labels: pa.Array, where: str) -> None:
    """A name among ids is a typo, which must not become a class of its own."""
    is_id = pc.match_substring_regex(labels, f"^(?:{INTEGER.pattern})$")
    if is_id.true_count <= len(labels) / 2:
        return
    for label in labels.unique().to_pylist():
        if not is_number(label):
            raise UserError(
                f"{where}, row {pc.index(labels, label).as_py() + 1}: the label is {label!r}, but "
                "most labels are ids. Use ids alone, or names alone."
            )


def distinct(labels: pa.Array) -> list[str]:
    """The labels that occur, in numeric order if they are ids."""
    seen = labels.unique().to_pylist()
    return sorted(seen, key=int) if are_ids(seen) else sorted(seen)


def listed(items: Sequence[str], most: int = 10) -> str:
    """The first few items, for a message."""
    rest = f" and {len(items) - most:,} more" if len(items) > most else ""
    return ", ".join(items[:most]) + rest


def are_ids(labels: list[str] | tuple[str, ...]) -> bool:
    return all(INTEGER.fullmatch(label) for label in labels)


def takes_names_from(label_map: Mapping[str, str], labels: list[str]) -> bool:
    """A map applies to ids, and to numbers such as `+1` if it has a name for each."""
    return are_ids(labels) or all(is_number(label) and label in label_map for label in labels)


@dataclass(frozen=True)
class Labels:
    """Class `i` is written `values[i]` in the data, and shown as `names[i]`."""

    values: tuple[str, ...]
    names: tuple[str, ...]

    @classmethod
    def seen_in(cls, labels: pa.Array, id_to_label: Mapping[str, str]) -> "Labels":
        values = distinct(labels)
        if len(values) < 2:
            raise UserError(f"Training needs two classes or more, but every row is {values[0]!r}.")
        if not (id_to_label and takes_names_from(id_to_label, values)):
            return cls(tuple(values), tuple(values))
        if missing := [value for value in values if value not in id_to_label]:
            raise UserError(f"The label map has no name for the label {missing[0]}.")
        names = tuple(id_to_label[value] for value in values)
        if len(set(names)) < len(names):
            raise UserError("The label map gives one name to two labels.")
        return cls(tuple(values), names)

    def __len__(self) -> int:
        return len(self.values)

    def agree_with(self, other: "Labels") -> bool:
        """Whether both have the same classes in the same order, however they are spelled."""
        own, others = self.values + self.names, other.values + other.names
        return list(map(meaning, own)) == list(map(meaning, others))

    def classes_of(self, labels: pa.Array, where: str) -> Ints:
        classes = pc.index_in(labels, pa.array(self.values))
        if classes.null_count:
            row = pc.index(classes.is_null(), True).as_py()
            raise UserError(
                f"{where}, row {row + 1}: no training row has the label {labels[row].as_py()!r}."
            )
        return classes.to_numpy().astype(np.int64)

    def values_of(self, classes: Ints) -> pa.Array:
        values = pa.array(self.values)
        return (values.cast(pa.int64()) if are_ids(self.values) else values).take(classes)
