"""Decodes a tf.train.SequenceExample with protobuf alone, without TensorFlow.

The messages below read the same bytes as TensorFlow's, but leave each step encoded.
Messages that are joined decode as one, so a whole feature list takes a single call,
with a mark after each step. A call for each step makes reading a trace twice as slow.
"""

import random
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from google.protobuf import (
    descriptor_pb2,
    descriptor_pool,
    message,
    message_factory,
)

DecodeError = message.DecodeError

_Field = descriptor_pb2.FieldDescriptorProto
# Each message's fields from number 1: a name, a type, and whether it is repeated.
_MESSAGES: dict[str, list[tuple[str, Any, bool]]] = {
    "Texts": [("value", _Field.TYPE_BYTES, True)],
    "Floats": [("value", _Field.TYPE_FLOAT, True)],
    "Integers": [("value", _Field.TYPE_INT64, True)],
    "Feature": [
        ("texts", "Texts", False),
        ("floats", "Floats", False),
        ("integers", "Integers", False),
    ],
    "Named": [("name", _Field.TYPE_STRING, False), ("feature", "Feature", False)],
    "Context": [("entries", "Named", True)],
    "NamedSteps": [("name", _Field.TYPE_STRING, False), ("steps", "Texts", False)],
    "Lists": [("entries", "NamedSteps", True)],
    "Example": [("context", "Context", False), ("lists", "Lists", False)],
}
_STARTS_FLOATS = b"\x12"


def _classes(*names: str) -> list[Any]:
    file = descriptor_pb2.FileDescriptorProto(name="example.proto", syntax="proto3")
    for name, fields in _MESSAGES.items():
        described = file.message_type.add(name=name)
        for number, (field, kind, repeats) in enumerate(fields, start=1):
            described.field.add(
                name=field,
                number=number,
                label=_Field.LABEL_REPEATED if repeats else _Field.LABEL_OPTIONAL,
                **{"type_name" if isinstance(kind, str) else "type": kind},
            )
    (pool := descriptor_pool.DescriptorPool()).Add(file)
    return [
        message_factory.GetMessageClass(pool.FindMessageTypeByName(n)) for n in names
    ]


_Example, _Feature = _classes("Example", "Feature")


def _new_end() -> tuple[int, bytes]:
    """Returns a number to mark the end of a step, and a Feature of both types of it."""
    mark = -(random.SystemRandom().randrange(2**23, 2**24) << 16)
    end = _Feature(floats={"value": [mark]}, integers={"value": [mark]})
    return mark, end.SerializeToString()


_USUAL_END = _new_end()


class MixedTypesError(Exception):
    """A feature list has values of two types."""


class FlatList(NamedTuple):
    """A feature list: all its values end to end, and how many each step has."""

    values: np.ndarray
    lengths: np.ndarray


class SequenceExample:
    """A decoded record. Making one raises DecodeError.

    Attributes:
        steps: Each feature list's steps, for `flatten`.
    """

    def __init__(self, payload: bytes) -> None:
        example = _Example.FromString(payload)
        self._context = {one.name: one.feature for one in example.context.entries}
        self.steps = {one.name: one.steps.value for one in example.lists.entries}

    def texts(self, name: str) -> list[str]:
        """Returns a context feature, or nothing if it is absent or of another type."""
        values = self._context[name].texts.value if name in self._context else []
        return [value.decode("utf-8", "backslashreplace") for value in values]

    def text(self, name: str) -> str:
        return "".join(self.texts(name)[:1])

    def integers(self, name: str) -> list[int]:
        return list(self._context[name].integers.value) if name in self._context else []

    def floats(self, name: str) -> list[float]:
        return list(self._context[name].floats.value) if name in self._context else []


def flatten(steps: Sequence[bytes]) -> FlatList:
    """Returns int64, float32 or, for text, no values of type object.

    Raises:
        DecodeError: A step is not a Feature.
        MixedTypesError: The steps differ in their type.
    """
    if len(steps) == 1:
        values = _values(_Feature.FromString(steps[0]), steps[0], marks=0)
        return FlatList(values, np.array([values.size]))
    mark, end = _USUAL_END
    while True:
        merged = _Feature.FromString(end.join([*steps, b""]))
        values = _values(merged, steps[0], marks=len(steps))
        if values.dtype == object:
            return FlatList(values, np.zeros(len(steps), np.int64))
        is_value = values != mark
        (ends,) = (~is_value).nonzero()
        if ends.size < len(steps):  # A step that is cut short took in the next.
            raise DecodeError
        if ends.size == len(steps):
            ends[1:] -= ends[:-1] + 1
            return FlatList(values[is_value], ends)
        mark, end = _new_end()  # The list has that number too.


def _values(feature: Any, first_step: bytes, marks: int) -> np.ndarray:
    """Both kinds of number have that many `marks`, which do not tell the type."""
    floats, integers = feature.floats.value, feature.integers.value
    has_floats, has_integers = len(floats) > marks, len(integers) > marks
    if (has_texts := bool(feature.texts.value)) + has_floats + has_integers > 1:
        raise MixedTypesError
    if has_texts:
        return np.zeros(0, object)
    if has_floats or (not has_integers and first_step.startswith(_STARTS_FLOATS)):
        return np.array(floats, np.float32)
    return np.array(integers, np.int64)
