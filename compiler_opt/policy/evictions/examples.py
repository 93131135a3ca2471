"""Decisions to learn from, with each distinct column once."""

import dataclasses
from collections.abc import Iterable, Mapping, Sequence

import numpy as np

from compiler_opt.base import archives, urls
from compiler_opt.schema import features

FORMAT_VERSION = 1


@dataclasses.dataclass(frozen=True)
class Examples:
    """N decisions with M legal columns, of which U differ, in I instructions.

    Attributes:
        legal: bool [N, C].
        teacher: int32 [N], the heuristic's column, or NO_LABEL.
        weight: float32 [N], how many decisions of its function each stands for.
        state: float32 [M, features], in the order of features.STATE.
        outcome: float32 [M], the logarithm of the function's cost or score after a
            trial of the column; NaN if there was none.
        column: int32 [M], which of the U it is.
        counts: int32 [U], their lengths.
        rows: float32 [I, the encoder's inputs].
    """

    legal: np.ndarray
    teacher: np.ndarray
    weight: np.ndarray
    state: np.ndarray
    outcome: np.ndarray
    column: np.ndarray
    counts: np.ndarray
    rows: np.ndarray

    def __len__(self) -> int:
        return len(self.legal)


class Builder:
    """Gathers decisions. `inputs` is how many the encoder has: 0 without one."""

    def __init__(self, inputs: int) -> None:
        self._inputs = inputs
        self._columns: dict[bytes, int] = {}
        self._parts: list[tuple[np.ndarray, ...]] = []

    def add(
        self,
        legal: np.ndarray,
        state: Mapping[str, np.ndarray],
        teacher: int,
        columns: Iterable[bytes] | None,
        outcomes: np.ndarray | None = None,
        weight: float = 1,
    ) -> None:
        """Takes values for all C columns, but `columns` for the legal ones only."""
        values = np.empty((legal.size, len(features.STATE)), np.float32)
        for channel, name in enumerate(features.STATE):
            values[:, channel] = state[name]
        if outcomes is None:
            outcomes = np.full(legal.size, np.nan)
        numbers = [
            self._columns.setdefault(column, len(self._columns))
            for column in columns or [b""] * int(legal.sum())
        ]
        self._parts.append(
            (
                legal[None],
                np.array([teacher], np.int32),
                np.array([weight], np.float32),
                values[legal],
                outcomes[legal].astype(np.float32),
                np.array(numbers, np.int32),
            )
        )

    def build(self) -> Examples | None:
        if not self._parts:
            return None
        width = max(self._inputs, 1)
        legal, teacher, weight, state, outcome, column = (
            np.concatenate(part) for part in zip(*self._parts, strict=True)
        )
        return Examples(
            legal,
            teacher,
            weight,
            state,
            outcome,
            column,
            np.array(
                [len(column) // (4 * width) for column in self._columns], np.int32
            ),
            np.frombuffer(b"".join(self._columns), np.float32).reshape(-1, width),
        )


def join(parts: Sequence[Examples]) -> Examples:
    firsts = np.cumsum([0] + [len(part.counts) for part in parts], dtype=np.int32)
    arrays = {
        field.name: np.concatenate([getattr(part, field.name) for part in parts])
        for field in dataclasses.fields(Examples)
    }
    arrays["column"] += np.repeat(firsts[:-1], [len(part.column) for part in parts])
    return Examples(**arrays)


def save(examples: Examples, path: urls.Path) -> None:
    archives.write(path, FORMAT_VERSION, vars(examples), compress=True)


def load(path: urls.Path) -> Examples:
    remedy = "Restore it from a copy, or start again in another --root_dir"
    with archives.reading(path, FORMAT_VERSION, remedy) as arrays:
        return Examples(
            **{f.name: arrays[f.name] for f in dataclasses.fields(Examples)}
        )
