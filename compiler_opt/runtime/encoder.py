"""Runs an exported encoder on columns, and remembers the results.

An export expects a float32 row an instruction, with a value for each of its inputs.
In that form, a column's bytes identify it.
"""

import copy
from collections.abc import Collection, Iterator, Mapping, Sequence

import numpy as np

from compiler_opt.base import errors
from compiler_opt.formats import export_files
from compiler_opt.runtime import bulk
from compiler_opt.schema import features, function, opcode_arrays, opcodes

CONTEXT_REMEDY = (
    "Give it all the features of a new trace from generate_default_trace --ranges, or "
    "use an encoder that reads no context, such as pretrained."
)

_REMEMBERED = 2**16
# The instructions in one call of the model. Most callers have only one function.
_PLACES = 64
# Exports read any number that is out of range as an unknown opcode.
_UNKNOWN = -1


class Translator:
    """Renumbers opcodes by name, or where names are lacking, keeps their numbers."""

    def __init__(
        self,
        export: export_files.Export,
        numbering: opcodes.Numbering,
        offered: Collection[str],
        source: object,
        needs_context: bool = False,
    ) -> None:
        check(export, numbering, offered, source, needs_context)
        self._inputs = list(export.inputs)
        self._absent = set(export.inputs) - set(offered)
        self._opcode = self._inputs.index(features.OPCODE)
        self._limit = export.max_instructions
        self._table = None
        if (
            numbering.names
            and export.numbering.has_names
            and not _agree(export, numbering)
        ):
            ours = export.opcode_numbers
            names = {
                number: name
                for number, name in numbering.names.items()
                if 0 <= number < opcodes.NUMBER_LIMIT
            }
            # The last entry stands for every number that has no name.
            self._table = np.full(max(names, default=0) + 2, _UNKNOWN, np.float32)
            self._table[list(names)] = [
                ours.get(name, _UNKNOWN) for name in names.values()
            ]
            self._table[features.PADDING_OPCODE] = features.PADDING_OPCODE

    def opcodes(self, numbers: np.ndarray) -> np.ndarray:
        if self._table is None:
            return numbers
        places = np.where(numbers < 0, self._table.size, numbers).astype(np.int64)
        return self._table.take(places, mode="clip")

    def rows(self, instructions: Mapping[str, np.ndarray] | np.ndarray) -> np.ndarray:
        """Maps each feature's [N] values to [N, inputs]."""
        numbers = instructions[features.OPCODE]
        rows = np.zeros((len(numbers), len(self._inputs)), np.float32)
        for channel, name in enumerate(self._inputs):
            if name not in self._absent:
                rows[:, channel] = instructions[name]
        rows[:, self._opcode] = self.opcodes(numbers)
        return rows

    def split(self, rows: np.ndarray, counts: np.ndarray) -> Iterator[bytes]:
        """Cuts rows that lie end to end into columns, as far as the export reads."""
        start = 0
        for count in counts.tolist():
            yield rows[start : start + min(count, self._limit)].tobytes()
            start += count


def _agree(export: export_files.Export, numbering: opcodes.Numbering) -> bool:
    """Tells whether the numbers are the export's own, even those without a name."""
    ours, numbers = export.numbering, export.opcode_numbers
    return (
        bool(ours.llvm_version)
        and ours.compiler == numbering.compiler
        and all(
            ours.names.get(number, name) == name and numbers.get(name, number) == number
            for number, name in numbering.names.items()
        )
    )


def check(
    export: export_files.Export,
    numbering: opcodes.Numbering,
    offered: Collection[str],
    source: object,
    needs_context: bool = False,
) -> None:
    """Refuses a `source` whose opcodes or `offered` features do not suit.

    Live ranges have `needs_context`. Decisions have no context, and get zeros for it.
    """
    ours = export.numbering
    if missing := sorted(set(export.inputs) - {*offered, *features.CONTEXT}):
        raise errors.UserError(
            f"{export.folder} reads {', '.join(missing)}, which {source} lacks. Use an "
            "encoder that was trained without them (data.instruction_features)."
        )
    if ours.is_for_another_target(numbering):
        raise errors.UserError(
            f"{export.folder} is for {ours.target}, and {source} for "
            f"{numbering.target}. Use an encoder that was trained for that target."
        )
    if needs_context and (missing := sorted(set(export.inputs) - set(offered))):
        raise errors.UserError(
            f"{export.folder} was trained with the context of live ranges, and "
            f"{source} lacks {', '.join(missing)}. {CONTEXT_REMEDY}"
        )
    by_name = numbering.names and ours.has_names
    says_what_it_is = bool(numbering.llvm_version)
    if not by_name and says_what_it_is and ours.llvm_version != numbering.llvm_version:
        raise errors.UserError(
            f"{export.folder} is for the opcode numbers of {ours}, and {source} has "
            f"those of {numbering}; one of them has no names to match them by. Use "
            "traces with opcode names, as generate_default_trace's have."
        )


def translator_for(
    export: export_files.Export,
    instructions: Mapping[str, np.ndarray],
    numbering: opcodes.Numbering | None = None,
    needs_context: bool = True,
) -> Translator:
    """Returns the one for a user's arrays, whose opcodes may know their origin."""
    numbers = instructions.get(features.OPCODE, np.zeros(0))
    origin = opcode_arrays.origin_of(numbers)
    if origin and len(origin.numberings) > 1:
        raise errors.UserError(
            "the input joins opcodes of {} and of {}. Encode or renumber each part "
            "before you join them.".format(*origin.numberings)
        )
    own = origin.numberings[0] if origin else opcodes.Numbering()
    has_ranges = (
        origin.has_ranges if origin else may_be_ranges(export, np.shape(numbers))
    )
    return Translator(
        export,
        numbering or own,
        instructions,
        "the input",
        needs_context and has_ranges,
    )


def may_be_ranges(export: export_files.Export, shape: Sequence[int | None]) -> bool:
    """Is true for any array of unknown origin that is not shaped like decisions."""
    return tuple(shape[-2:-1]) != (export.columns,)


def renumber(
    export: export_files.Export,
    instructions: Mapping[str, np.ndarray],
    numbering: opcodes.Numbering | None = None,
    needs_context: bool = True,
) -> dict[str, np.ndarray]:
    """Returns just the export's inputs, with opcodes as it numbers them."""
    translator = translator_for(export, instructions, numbering, needs_context)
    whole = function.with_context(instructions, export.inputs)
    inputs = {name: np.asarray(whole[name]) for name in export.inputs}
    inputs[features.OPCODE] = translator.opcodes(inputs[features.OPCODE])
    inputs = {name: v.astype(export.inputs[name]) for name, v in inputs.items()}
    before = opcode_arrays.origin_of(instructions[features.OPCODE])
    origin = opcode_arrays.Origin((export.numbering,), not before or before.has_ranges)
    inputs[features.OPCODE] = opcode_arrays.marked(inputs[features.OPCODE], origin)
    return inputs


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
        self._bulk = bulk.BulkEncoder(export, _PLACES)
        self._known: dict[bytes, np.ndarray] = {}

    def copy(self) -> "ExportedEncoder":
        other = copy.copy(self)
        other._bulk, other._known = self._bulk.copy(), {}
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
            numbering: That of the opcodes. By default it is the one that arrays from
                a trace carry, or else the export's own.

        Returns:
            float32 [..., encoding_size], zero for an empty column.
        """
        translator = translator_for(self._export, instructions, numbering)
        present = np.asarray(instructions[features.OPCODE]) != features.PADDING_OPCODE
        given = instructions.keys() & set(self.inputs)
        rows = translator.rows({n: np.asarray(instructions[n])[present] for n in given})
        counts = present.sum(axis=-1)
        encodings = self.columns([*translator.split(rows, counts.ravel())])
        return encodings.reshape(*counts.shape, self.encoding_size)

    def renumber(
        self,
        instructions: Mapping[str, np.ndarray],
        numbering: opcodes.Numbering | None = None,
    ) -> dict[str, np.ndarray]:
        """Returns just the `inputs`, with opcodes as the export numbers them."""
        return renumber(self._export, instructions, numbering)

    def columns(self, columns: Sequence[bytes]) -> np.ndarray:
        """Encodes columns from a Translator, and each distinct one only once."""
        if len(self._known) >= _REMEMBERED:
            self._known.clear()
        if new := [one for one in dict.fromkeys(columns) if one not in self._known]:
            width = len(self.inputs)
            rows = np.frombuffer(b"".join(new), np.float32).reshape(-1, width)
            counts = np.array([*map(len, new)]) // (width * rows.itemsize)
            self._known.update(zip(new, self._bulk.encode(rows, counts), strict=True))
        found = np.array([*map(self._known.__getitem__, columns)], np.float32)
        return found.reshape(-1, self.encoding_size)
