"""trained_on.json, in a run and in its exports: what their weights have learned from.

It includes all that the parents of a warm start learned from. A function is there as
two short hashes: of its project and its name, and of its machine code.
"""

import dataclasses
import typing
from collections.abc import Collection, Iterable, Mapping
from typing import Any

from compiler_opt.base import files, hashing, older, urls
from compiler_opt.schema import labels as labels_lib

if typing.TYPE_CHECKING:
    from compiler_opt.trace import index

FORMAT_VERSION = 1
FILE_NAME = "trained_on.json"

_DIGITS = 10


@dataclasses.dataclass(frozen=True)
class Provenance:
    """What some weights were trained on.

    Attributes:
        projects: The names of all the projects.
        whole_projects: Those of them whose functions are not listed.
        functions: The hashes of the others' functions.
        labels: The names of the user's labels.
        labelled: The hashes of the functions whose labels were learned.
        has_gaps: Whether some of the training kept no record, as in release 0.4.
        unrecorded_labels: The labels that were learned then, from functions unknown.
    """

    projects: frozenset[str] = frozenset()
    whole_projects: frozenset[str] = frozenset()
    functions: frozenset[str] = frozenset()
    labels: frozenset[str] = frozenset()
    labelled: frozenset[str] = frozenset()
    has_gaps: bool = False
    unrecorded_labels: frozenset[str] = frozenset()

    @classmethod
    def of(
        cls,
        trained: "Collection[index.Entry]",
        labelled: "Collection[index.Entry]",
        labels: Iterable[labels_lib.Label],
    ) -> "Provenance":
        return cls(
            projects=frozenset(entry.project for entry in trained),
            functions=frozenset().union(*map(_hashes, trained)),
            labels=frozenset(label.name for label in labels),
            labelled=frozenset().union(*map(_hashes, labelled)),
        )

    def __or__(self, other: "Provenance") -> "Provenance":
        return Provenance(**{n: v | vars(other)[n] for n, v in vars(self).items()})

    def has_function(self, entry: "index.Entry") -> bool:
        return entry.project in self.whole_projects or bool(
            _hashes(entry) & self.functions
        )

    def has_labels_of(self, entry: "index.Entry") -> bool:
        return bool(_hashes(entry) & self.labelled)

    def to_json(self) -> dict[str, Any]:
        return {n: v if n == "has_gaps" else sorted(v) for n, v in vars(self).items()}

    @classmethod
    def from_json(cls, stored: Mapping[str, Any]) -> "Provenance":
        return cls(**{n: type(v)(stored[n]) for n, v in vars(cls()).items()})


NOTHING = Provenance()


def _hashes(entry: "index.Entry") -> set[str]:
    keys: list[object] = [entry.code or entry.fingerprint]
    keys += [(entry.project, entry.name)] if entry.name else []
    return {hashing.name(key)[:_DIGITS] for key in keys}


def write(folder: urls.Path, record: Provenance) -> None:
    stored = {"format_version": FORMAT_VERSION, **record.to_json()}
    files.write_json(folder / FILE_NAME, stored)


def read(folder: urls.Path, labels: Iterable[labels_lib.Label]) -> Provenance:
    """Reads the record of a run or an export, which has heads for these `labels`."""
    if not (folder / FILE_NAME).exists():
        return Provenance.from_json(older.trained_on([label.name for label in labels]))
    with files.reading_json(folder / FILE_NAME, FORMAT_VERSION) as stored:
        return Provenance.from_json(stored)
