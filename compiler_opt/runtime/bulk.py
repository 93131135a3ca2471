"""Runs an exported encoder on many columns at once, and the heads of its labels."""

import copy
from collections.abc import Callable, Iterable, Sequence

import numpy as np

from compiler_opt.base import native_logs
from compiler_opt.formats import export_files
from compiler_opt.runtime import tflite
from compiler_opt.schema import labels

# Most live ranges have two or three instructions.
_LENGTHS = (2, 3, 4, 6, 8, 16, 32)


class BulkEncoder:
    """Pads each column to one of a few lengths, which have an interpreter each.

    Resizing one would cost more than running it. A column's length alone decides the
    shape that it is run in, so it gets the same bits in any company.
    """

    def __init__(self, export: export_files.Export, places: int = 256) -> None:
        """A call takes so many instructions. More would leave the processor's cache."""
        self._export, self._places = export, places
        self._content = tflite.read(export.folder / export_files.COLUMNS_MODEL)
        limit = export.max_instructions
        self._lengths = [length for length in _LENGTHS if length < limit] + [limit]
        self._runners: dict[int, Callable[[np.ndarray], np.ndarray]] = {}

    def copy(self) -> "BulkEncoder":
        other = copy.copy(self)
        other._runners = {}
        return other

    def encode(self, rows: np.ndarray, counts: np.ndarray) -> np.ndarray:
        """Takes a Translator's rows, of columns that lie end to end."""
        encodings = np.zeros((counts.size, self._export.encoding_size), np.float32)
        starts, counts = counts.cumsum() - counts, np.minimum(counts, self._lengths[-1])
        kinds = np.where(counts > 0, np.searchsorted(self._lengths, counts), -1)
        for kind, length in enumerate(self._lengths):
            (members,) = (kinds == kind).nonzero()
            size = max(self._places // length, 1)
            if members.size and length not in self._runners:
                inputs = self._export.inputs
                self._runners[length] = _runner(self._content, inputs, size, length)
            for first in range(0, members.size, size):
                some = members[first : first + size]
                present = np.arange(length) < counts[some, None]
                padded = np.zeros((size, length, rows.shape[1]), np.float32)
                sources = starts[some, None] + np.arange(length)
                padded[: some.size][present] = rows[sources[present]]
                encodings[some] = self._runners[length](padded)[: some.size]
        return encodings


def _runner(
    content: bytes, inputs: Iterable[str], columns: int, length: int
) -> Callable[[np.ndarray], np.ndarray]:
    """Returns columns.tflite as a function of float32 [columns, length, inputs]."""
    interpreter = tflite.start(content, [columns, length])
    # The names in a signature are the features'; raw names have a prefix.
    details = interpreter.get_signature_runner().get_input_details()
    places = [(details[name]["index"], details[name]["dtype"]) for name in inputs]
    (output,) = interpreter.get_output_details()

    def run(padded: np.ndarray) -> np.ndarray:
        floats = np.ascontiguousarray(padded.transpose(2, 0, 1))
        with np.errstate(invalid="ignore"):  # A frequency may be infinite.
            integers = floats.astype(np.int64)
        for channel, (index, dtype) in enumerate(places):
            values = integers if dtype == np.int64 else floats
            interpreter.set_tensor(index, values[channel])
        interpreter.invoke()
        return interpreter.get_tensor(output["index"])

    return run


class LabelPredictor:
    """Runs labels.tflite."""

    def __init__(self, export: export_files.Export) -> None:
        self._labels: Sequence[labels.Label] = export.labels
        path = export.folder / export_files.LABELS_MODEL
        tflite.read(path)
        self._model = tflite.Model(path)

    def __call__(self, encodings: np.ndarray, ranges: np.ndarray) -> list[np.ndarray]:
        """Returns [N, outputs] for each label: probabilities, or a number.

        Args:
            encodings: [N, D], of live ranges or of functions.
            ranges: [N], how many live ranges each is the mean of.
        """
        if not len(encodings):
            return [np.zeros((0, label.outputs), np.float32) for label in self._labels]
        with native_logs.silenced():
            outputs = self._model(
                {export_files.OUTPUT: encodings, "ranges": ranges.astype(np.float32)}
            )
        return [outputs[label.head] for label in self._labels]
