"""Turns records of live ranges into the rows of a table, some thousands at a time."""

import itertools
import logging
from collections.abc import Collection, Iterable, Iterator, Sequence

import numpy as np
import pyarrow as pa

from compiler_opt.base import symbols
from compiler_opt.formats import export_files, pretrained, tables
from compiler_opt.runtime import bulk, encoder
from compiler_opt.schema import features, function, function_sketch, labels

_log = logging.getLogger(__name__)
_RANGES_AT_ONCE = 4096
# The first of these lists that is not 0 says what the allocator did.
_FATES = features.SPILLED, features.REMATERIALIZED, features.SPLIT, features.REGISTER


def embed(
    functions: Iterable[function.Function],
    choice: str | None,
    level: str,
    source: object,
    columns: Collection[str] = (),
) -> tuple[pa.Schema, Iterator[pa.Table]]:
    """Returns the columns, and an iterator of the rows.

    Args:
        functions: Records of live ranges. The first is read at once.
        choice: The encoder, as the user named it, or None for the default.
        level: What gets a row.
        source: Where the functions are from, for messages.
        columns: If any are named, the table has only those and the keys.
    """
    first = list(itertools.islice(rest := iter(functions), 1))
    target = first[0].numbering.target if first else ""
    choice = choice or pretrained.for_questions(lambda: target)
    rows = _Rows(export_files.named(choice, lambda: target), level, source, columns)
    return rows.schema, map(rows.of, _groups(itertools.chain(first, rest)))


def _groups(
    functions: Iterable[function.Function],
) -> Iterator[list[function.Function]]:
    group, size = [], 0
    for one in functions:
        group.append(one)
        # A function takes memory of its own, however few ranges it has.
        if (size := size + one.columns + 8) >= _RANGES_AT_ONCE:
            yield group
            group, size = [], 0
    if group:
        yield group


class _Rows:
    def __init__(
        self,
        export: export_files.Export,
        level: str,
        source: object,
        columns: Collection[str],
    ) -> None:
        self._export, self._level, self._source = export, level, source
        self._encoder = bulk.BulkEncoder(export)
        labelled = [
            label
            for label in export.labels
            if (label.level, level) != (labels.RANGE, labels.FUNCTION)
        ]
        if export.labels and not labelled:
            _log.warning(
                "the labels of %s are of live ranges, so a table of functions has no "
                "predictions. Use --level=range for those.",
                export.folder,
            )
        self._predict = bulk.LabelPredictor(export) if labelled else None
        self.schema = tables.schema(level, labelled, columns)
        self._encodes = "encoding" in self.schema.names or bool(labelled)

    def of(self, functions: Sequence[function.Function]) -> pa.Table:
        described = [one.ranges for one in functions if one.ranges]
        sizes = np.array([one.columns for one in functions])
        owners = np.repeat(np.arange(sizes.size), sizes)
        counts = np.concatenate([one.counts[0] for one in functions])
        encodings = np.zeros((counts.size, self._export.encoding_size), np.float32)
        if self._encodes:
            inputs = np.concatenate([*map(self._inputs, functions)])
            encodings = self._encoder.encode(inputs, counts)
        sums = [part.sum(axis=0) for part in np.split(encodings, sizes.cumsum()[:-1])]
        means = np.array(sums) / np.maximum(sizes, 1, dtype=np.float32)[:, None]

        by_function = {
            "project": pa.array([one.project for one in functions]),
            "module": pa.array([one.module for one in functions]),
            "function": pa.array([one.name for one in functions]),
            "demangled": pa.array(_demangled(functions)),
            "fingerprint": pa.array(
                [tables.shown_fingerprint(one.fingerprint) for one in described]
            ),
            **self._predictions(labels.FUNCTION, means, sizes),
        }
        if self._level == labels.FUNCTION:
            numbers = [one.opcodes for one in described]
            directions = np.array(self._export.sketch_directions, np.float32, ndmin=2)
            weighted = means * np.array(self._export.function_weights, np.float32)
            encodings = function_sketch.after(weighted, functions, directions)
            columns = by_function | {
                "opcodes": _names(functions, numbers, np.array([*map(len, numbers)])),
                "encoding": _vectors(encodings),
            }
            return pa.table(columns, self.schema)

        def joined(field: str) -> list[object]:
            return [value or None for one in described for value in getattr(one, field)]

        numbers = [one.instructions[features.OPCODE] for one in functions]
        columns = {name: values.take(owners) for name, values in by_function.items()}
        columns |= {
            "range": np.arange(owners.size) - (sizes.cumsum() - sizes)[owners],
            "register_class": joined("register_classes"),
            "file": joined("files"),
            "line": joined("lines"),
            "inlined_at": joined("inlined_at"),
            "variable": joined("variables"),
            "allocation": _allocations(functions),
            "opcodes": _names(functions, numbers, counts),
            "encoding": _vectors(encodings),
            **self._predictions(labels.RANGE, encodings, np.ones(owners.size)),
        }
        return pa.table(columns, self.schema)

    def _inputs(self, one: function.Function) -> np.ndarray:
        if not one.columns:
            return np.zeros((0, len(self._export.inputs)), np.float32)
        return encoder.Translator(
            self._export,
            one.numbering,
            one.instructions,
            self._source,
            needs_context=True,
        ).rows(one.instructions)

    def _predictions(
        self, level: str, encodings: np.ndarray, ranges: np.ndarray
    ) -> dict[str, pa.Array]:
        ours = self._export.labels
        if not self._predict or all(label.level != level for label in ours):
            return {}
        columns = {}
        for label, values in zip(ours, self._predict(encodings, ranges), strict=True):
            if label.level != level:
                continue
            predicted = pa.array(values[:, 0], pa.float64())
            if label.classes:
                predicted = pa.array(label.classes).take(values.argmax(axis=1))
                columns[tables.PROBABILITY + label.name] = pa.array(values.max(axis=1))
            columns[tables.PREDICTED + label.name] = predicted
        return columns


def _demangled(functions: Sequence[function.Function]) -> list[str]:
    """Returns each one's C++ name. The records of release 0.4 have only its symbol."""
    stored = [(one.name, one.ranges and one.ranges.demangled) for one in functions]
    asked = symbols.demangled(symbol for symbol, name in stored if not name)
    return [name or asked[symbol] for symbol, name in stored]


def _lists(values: pa.Array, lengths: np.ndarray) -> pa.Array:
    offsets = np.concatenate([[0], lengths.cumsum()]).astype(np.int32)
    return pa.ListArray.from_arrays(offsets, values)


def _vectors(values: np.ndarray) -> pa.Array:
    return _lists(pa.array(values.ravel()), np.full(len(values), values.shape[1]))


def _names(
    functions: Sequence[function.Function],
    numbers: Sequence[np.ndarray],
    lengths: np.ndarray,
) -> pa.Array:
    """Names each function's opcode `numbers`, and cuts them all into lists."""
    names = [
        name
        for one, own in zip(functions, numbers, strict=True)
        for name in map(one.numbering.name, own.tolist())
    ]
    return _lists(pa.array(names, pa.string()), lengths)


def _allocations(functions: Sequence[function.Function]) -> np.ndarray:
    flags = [
        np.concatenate([f.state.get(name, 0 * f.counts)[0] for f in functions]) > 0
        for name in _FATES
    ]
    return np.select(flags, tables.ALLOCATIONS[:-1], tables.ALLOCATIONS[-1])
