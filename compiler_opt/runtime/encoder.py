"""Runs an exported encoder on single columns, and remembers the results."""

import copy
from collections.abc import Callable, Mapping

import numpy as np

from compiler_opt.formats import export_files
from compiler_opt.runtime import columns, tflite
from compiler_opt.schema import features, opcodes

_REMEMBERED = 2**16
_SHORTEST = 8


class ExportedEncoder:
    """An exported encoder, run by LiteRT. Give each thread a `copy()`.

    Attributes:
        encoding_size: The length of an encoding.
        inputs: The names of the per-instruction features that it reads.
        opcode_numbers: The number under which it knows each opcode's name.
    """

    def __init__(self, export: export_files.Export) -> None:
        self.encoding_size = export.encoding_size
        self.inputs = tuple(export.inputs)
        self.opcode_numbers = dict(export.opcode_numbers)
        self._export = export
        self._content = tflite.read(export.folder / export_files.COLUMNS_MODEL)
        self._runners: dict[int, Callable[[np.ndarray], np.ndarray]] = {}
        self._known: dict[bytes, np.ndarray] = {}

    def copy(self) -> "ExportedEncoder":
        other = copy.copy(self)
        other._runners, other._known = {}, {}
        return other

    def encode(
        self,
        instructions: Mapping[str, np.ndarray],
        numbering: opcodes.Numbering | None = None,
    ) -> np.ndarray:
        """Encodes any number of columns.

        Args:
            instructions: Each of `inputs` as [..., instructions], with opcode 0
                after a column's last instruction.
            numbering: That of the opcodes, if it may not be the export's own.

        Returns:
            float32 [..., encoding_size], zero for an empty column.
        """
        translator = self._translator(instructions, numbering)
        present = np.asarray(instructions[features.OPCODE]) != features.PADDING_OPCODE
        rows = translator.rows(
            {name: np.asarray(instructions[name])[present] for name in self.inputs}
        )
        counts = present.sum(axis=-1)
        encodings = [*map(self.column, translator.split(rows, counts.ravel()))]
        return np.array(encodings, np.float32).reshape(
            *counts.shape, self.encoding_size
        )

    def renumber(
        self, instructions: Mapping[str, np.ndarray], numbering: opcodes.Numbering
    ) -> dict[str, np.ndarray]:
        """Returns just the `inputs`, with opcodes as the export numbers them."""
        translator = self._translator(instructions, numbering)
        inputs = {name: np.asarray(instructions[name]) for name in self.inputs}
        inputs[features.OPCODE] = translator.opcodes(inputs[features.OPCODE])
        return {name: v.astype(self._export.inputs[name]) for name, v in inputs.items()}

    def _translator(
        self, offered: Mapping[str, np.ndarray], numbering: opcodes.Numbering | None
    ) -> columns.Translator:
        numbering = numbering or opcodes.Numbering()
        return columns.Translator(self._export, numbering, offered, "the input")

    def column(self, column: bytes) -> np.ndarray:
        """Encodes one column from a Translator."""
        encoding = self._known.get(column)
        if encoding is None:
            if len(self._known) >= _REMEMBERED:
                self._known.clear()
            encoding = self._known[column] = self._compute(column)
        return encoding

    def _compute(self, column: bytes) -> np.ndarray:
        rows = np.frombuffer(column, np.float32).reshape(-1, len(self.inputs))
        if not len(rows):
            return np.zeros(self.encoding_size, np.float32)
        # Resizing costs more than running, so each of a few lengths has its own
        # interpreter. Run alone, a column also gets the same bits in any company.
        length = max(1 << (len(rows) - 1).bit_length(), _SHORTEST)
        if length not in self._runners:
            self._runners[length] = self._runner(length)
        return self._runners[length](rows)

    def _runner(self, length: int) -> Callable[[np.ndarray], np.ndarray]:
        interpreter = tflite.start(self._content, [1, length])
        # The names in a signature are the features'; raw names have a prefix.
        inputs = interpreter.get_signature_runner().get_input_details()
        places = [(inputs[n]["index"], inputs[n]["dtype"]) for n in self.inputs]
        (output,) = interpreter.get_output_details()

        def run(rows: np.ndarray) -> np.ndarray:
            padded = np.zeros((len(places), 1, length), np.float32)
            padded[:, 0, : len(rows)] = rows.T
            with np.errstate(invalid="ignore"):  # A frequency may be infinite.
                integers = padded.astype(np.int64)
            for channel, (index, dtype) in enumerate(places):
                values = integers if dtype == np.int64 else padded
                interpreter.set_tensor(index, values[channel])
            interpreter.invoke()
            return interpreter.get_tensor(output["index"])[0]

        return run
