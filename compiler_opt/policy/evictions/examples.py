"""Decisions to learn from, with each distinct column once, and their batches."""

import dataclasses
from collections.abc import Iterable, Mapping, Sequence

import numpy as np

from compiler_opt.base import archives, urls
from compiler_opt.policy import encoding, objectives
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


def positions(columns: int) -> np.ndarray:
    return np.linspace(0, 1, columns, dtype=np.float32)


class View(encoding.Table):
    """Finds any decision or column of some examples.

    Attributes:
        widths: How many legal columns each decision has.
        encodings: Of each distinct column, once a frozen encoder has made them.
    """

    def __init__(self, examples: Examples) -> None:
        super().__init__(examples.counts, examples.rows)
        self.examples = examples
        self.encodings: np.ndarray | None = None
        self.widths = widths = examples.legal.sum(axis=1)
        self._first_columns = widths.cumsum() - widths

    def batch(
        self, chosen: np.ndarray, compact: bool = True
    ) -> objectives.DecisionBatch:
        """With `compact`, legal registers move up; the last column stays last."""
        examples = self.examples
        legal, teacher = examples.legal[chosen], examples.teacher[chosen]
        rank = legal.cumsum(axis=1) - 1
        places = np.broadcast_to(np.arange(legal.shape[1]), legal.shape)
        if compact:
            places = rank.copy()
            places[:, -1] = max(rank[:, -2].max(), 0) + 1
        decisions, columns = legal.nonzero()
        source = self._first_columns[chosen][decisions] + rank[legal]
        target = decisions, places[legal]

        def spread(values: np.ndarray, filler: float) -> np.ndarray:
            shape = len(chosen), places[0, -1] + 1, *values.shape[1:]
            result = np.full(shape, filler, values.dtype)
            result[target] = values
            return result

        moved = places[np.arange(len(chosen)), teacher]
        return objectives.DecisionBatch(
            legal=spread(legal[legal], False),
            teacher=np.where(teacher < 0, teacher, moved).astype(np.int32),
            weight=examples.weight[chosen],
            state=spread(examples.state[source], 0),
            outcome=spread(examples.outcome[source], np.nan),
            column=spread(examples.column[source], examples.column[source[0]]),
            position=spread(positions(legal.shape[1])[columns], 0),
        )


def join_views(views: Sequence[View]) -> View:
    joined = View(join([view.examples for view in views]))
    encodings = [view.encodings for view in views if view.encodings is not None]
    joined.encodings = np.concatenate(encodings) if encodings else None
    return joined
