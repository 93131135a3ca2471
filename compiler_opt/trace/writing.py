"""Makes a function's record. docs/trace_format.md describes the format.

The few messages of a SequenceExample are encoded here, from whole arrays: that is 1.5
times as fast as protobuf's classes.
"""

import functools
import itertools
from collections.abc import Mapping, Sequence

import numpy as np

from compiler_opt.schema import features, function, opcodes

LAYOUTS = ("compact", "dense")

# The fields of a tf.train.Feature.
_BYTES, _FLOATS, _INTEGERS = 1, 2, 3

Context = Mapping[str, Sequence[bytes] | np.ndarray]


def describe(numbering: opcodes.Numbering) -> Context:
    """Returns the part of a context that says what the opcode numbers mean."""
    numbers = sorted(numbering.names)
    return {
        "target": [numbering.target.encode()],
        "llvm_version": [numbering.llvm_version.encode()],
        "opcode_ids": np.array(numbers, np.int64),
        "opcode_names": [numbering.names[number].encode() for number in numbers],
    }


def encode(context: Context, lists: Mapping[str, np.ndarray], layout: str) -> bytes:
    """Returns a SequenceExample, given the flat lists of the compact layout."""
    steps = lists[features.ACTION].size
    counts = lists[features.INSTRUCTION_COUNT].reshape(steps, -1)
    lists = {**lists, features.REWARD: np.zeros(steps, np.float32)}
    if layout == "dense":
        del lists[features.INSTRUCTION_COUNT]

    feature_lists, compact = {}, np.append(0, counts.sum(axis=1).cumsum())
    for name, values in lists.items():
        if features.is_per_instruction(name) and layout == "compact":
            bounds = compact
        else:
            if features.is_per_instruction(name):
                values = function.pad(values, counts, features.MAX_INSTRUCTIONS)
            bounds = np.arange(steps + 1) * (values.size // steps)
        feature_lists[name] = _steps(values.ravel(), bounds)
    return _example({**context, "format_version": np.array([1])}, feature_lists)


def encode_ranges(context: Context, lists: Mapping[str, np.ndarray]) -> bytes:
    """Returns a record of live ranges, whose lists have a single step."""
    return _example(
        {**context, "kind": [b"ranges"], "format_version": np.array([2])},
        {name: _field(1, _feature(values)) for name, values in lists.items()},
    )


def encode_example(fields: Mapping[str, bytes]) -> bytes:
    """Returns a tf.train.Example in which each feature is one string."""
    return _field(1, _map({n: _field(_BYTES, _field(1, v)) for n, v in fields.items()}))


def _example(context: Context, feature_lists: Mapping[str, bytes]) -> bytes:
    single = {name: _feature(values) for name, values in context.items()}
    return _field(1, _map(single)) + _field(2, _map(feature_lists))


def _feature(values: Sequence[bytes] | np.ndarray) -> bytes:
    if not isinstance(values, np.ndarray):
        encoded = {text: _field(1, text) for text in set(values)}
        return _field(_BYTES, b"".join(map(encoded.__getitem__, values)))
    if values.dtype.kind == "f":
        kind, data = _FLOATS, values.astype("<f4").tobytes()
    else:
        kind, data = _INTEGERS, _varints(values)[0]
    return _field(kind, _field(1, data) if data else b"")


def _field(number: int, payload: bytes) -> bytes:
    """Encodes a field that is a message, text or packed numbers."""
    return _head(number, len(payload)) + payload


@functools.lru_cache(maxsize=4096)
def _head(number: int, length: int) -> bytes:
    head = [number << 3 | 2]
    while length > 0x7F:
        head.append(length & 0x7F | 0x80)
        length >>= 7
    return bytes((*head, length))


def _map(entries: Mapping[str, bytes]) -> bytes:
    return b"".join(
        [_field(1, _key(k) + _field(2, entries[k])) for k in sorted(entries)]
    )


@functools.cache
def _key(name: str) -> bytes:
    return _field(1, name.encode())


@functools.lru_cache(maxsize=4096)
def _head_of_step(kind: int, size: int) -> bytes:
    """Returns what comes before a step's `size` bytes of packed values."""
    head = _head(1, size) if size else b""
    for number in (kind, 1):
        head = _head(number, len(head) + size) + head
    return head


def _steps(values: np.ndarray, bounds: np.ndarray) -> bytes:
    """Cuts values at these bounds, and makes a FeatureList of the runs."""
    if values.dtype.kind == "f":
        kind, data, bounds = _FLOATS, values.astype("<f4").tobytes(), bounds * 4
    else:
        kind, (data, used) = _INTEGERS, _varints(values)
        if used is not None:
            bounds = np.searchsorted(used.nonzero()[0], bounds)
    return b"".join(
        [
            _head_of_step(kind, end - start) + data[start:end]
            for start, end in itertools.pairwise(bounds.tolist())
        ]
    )


def _varints(values: np.ndarray) -> tuple[bytes, np.ndarray | None]:
    """Returns seven-bit groups, and which each value uses unless each has just one."""
    if not np.count_nonzero(values >> 7):
        return values.astype(np.uint8).tobytes(), None
    unsigned = values.astype(np.int64).view(np.uint64)
    shifts = np.arange(0, int(unsigned.max()).bit_length(), 7, dtype=np.uint64)
    rest = (unsigned >> shifts[:, None]).T  # NumPy is slow along a short last axis.
    groups = rest.astype(np.uint8) & 0x7F | (rest > 0x7F).view(np.uint8) << 7
    used = rest > 0
    used[:, 0] = True
    return groups[used].tobytes(), used
