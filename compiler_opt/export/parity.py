"""Compares exported files, run by their own runtimes, with the Keras encoder."""

from collections.abc import Callable, Mapping

import numpy as np

from compiler_opt.data import normalization, packing
from compiler_opt.data import sample as sample_lib
from compiler_opt.data import vocabulary as vocabulary_lib
from compiler_opt.formats import export_files
from compiler_opt.model import encoder as encoder_lib
from compiler_opt.model import label_heads, layouts
from compiler_opt.schema import features, opcodes

TOLERANCE = 1e-4

Runner = Callable[[Mapping[str, np.ndarray]], Mapping[str, np.ndarray]]

_OUT_OF_RANGE = (-1, -(2**63), opcodes.NUMBER_LIMIT, 2**32 + 1, 2**63 - 1)


class Check:
    """Uses a sample's decisions, and one more with impossible values."""

    def __init__(
        self,
        sample: sample_lib.Sample,
        vocabulary: vocabulary_lib.Vocabulary,
        normalizer: normalization.Normalizer,
    ) -> None:
        self._vocabulary = vocabulary
        self._normalizer = normalizer
        # [decisions, columns, instructions]
        self._inputs = {n: np.concatenate([v, v[:1]]) for n, v in sample.items()}
        for values in self._inputs.values():
            is_float = values.dtype.kind == "f"
            extremes = (np.nan, np.inf, -1.0) if is_float else _OUT_OF_RANGE
            values[-1, :, 0] = np.resize(extremes, values.shape[1])

    def largest_difference(
        self, encoder: encoder_lib.Encoder, columns: Runner, whole: Runner | None = None
    ) -> float:
        """Returns how far either file is from Keras; NaN if any output is."""
        differences = []
        for i, expected in enumerate(self._expected(encoder)):
            decision = {name: values[i] for name, values in self._inputs.items()}
            if whole:
                outputs = whole({name: v[None] for name, v in decision.items()})
                differences.append(outputs[export_files.OUTPUT][0] - expected)

            present = decision[features.OPCODE] != features.PADDING_OPCODE
            if (rows := present.any(axis=1)).any():
                length = present.sum(axis=1).max()
                part = columns({n: v[rows, :length] for n, v in decision.items()})
                differences.append(part[export_files.OUTPUT] - expected[rows])
        return float(np.abs(np.concatenate(differences)).max())

    def of_labels(
        self,
        encoder: encoder_lib.Encoder,
        heads: Mapping[str, label_heads.LabelHead],
        model: Runner,
    ) -> float:
        """The same for the heads of labels. A number's is a share of its size."""
        encodings = self._expected(encoder).reshape(-1, encoder.encoding_size)
        sizes = np.arange(len(encodings), dtype=np.float32)
        outputs = model({export_files.OUTPUT: encodings, "ranges": sizes})
        differences = []
        for name, head in heads.items():
            expected = head.answer(encodings, sizes).numpy()
            differences.append(
                np.abs(outputs[name] - expected).max() / np.abs(expected).max()
            )
        return float(np.max(differences))

    def largest_value(self, encoder: encoder_lib.Encoder) -> float:
        return float(np.abs(self._expected(encoder)).max())

    def _expected(self, encoder: encoder_lib.Encoder) -> np.ndarray:
        """Encodes as training does: tokens by name, and the packed layout."""
        numbers = self._inputs[features.OPCODE]
        rows = numbers.reshape(-1, numbers.shape[2])
        present = rows != features.PADDING_OPCODE
        vocabulary = self._vocabulary.opcodes
        tokens = vocabulary.tokenize(rows[present], vocabulary.numbering)
        if not encoder_lib.spells(encoder):
            tokens = vocabulary.unspelled(tokens)
        owners, positions = present.nonzero()
        starts, (count,) = packing.pack(present.sum(axis=1), [rows.shape[1]])

        def packed(values: np.ndarray, dtype: type, filler: int = 0) -> np.ndarray:
            result: np.ndarray = np.full(count * rows.shape[1], filler, dtype)
            result[starts[owners] + positions] = values
            return result

        raw = [
            packed(self._inputs[name].reshape(rows.shape)[present], np.float32)
            for name in self._vocabulary.schema.instruction
        ]
        _, encodings = encoder(
            packed(tokens, np.int32),
            self._normalizer.instructions.from_list(raw) if raw else None,
            layout=layouts.Packed(
                [packed(owners, np.int32, len(rows)).reshape(count, -1)],
                packed(positions, np.int32),
                len(rows),
            ),
        )
        return encodings.numpy().reshape(*numbers.shape[:2], -1)
