"""A question that a user's labels ask, as a run and its exports keep it."""

import dataclasses
from collections.abc import Iterable, Mapping
from typing import Any

RANGE, FUNCTION = LEVELS = "range", "function"

Class = str | bool | int | float


@dataclasses.dataclass(frozen=True)
class Label:
    """One column of --labels.

    Attributes:
        name: As the user wrote it.
        head: Its name in gin, in the metrics and in checkpoints.
        level: What has such a label: one of LEVELS.
        classes: Commonest first, or none if the label is a number.
        mean: Of a number over the training split; likewise `deviation`.
    """

    name: str
    head: str
    level: str
    classes: tuple[Class, ...] = ()
    mean: float = 0.0
    deviation: float = 1.0

    @property
    def outputs(self) -> int:
        return len(self.classes) or 1


def from_json(stored: Iterable[Mapping[str, Any]]) -> tuple[Label, ...]:
    return tuple(Label(**{**one, "classes": tuple(one["classes"])}) for one in stored)
