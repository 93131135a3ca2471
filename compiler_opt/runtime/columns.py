"""Brings instructions from any compiler into the form that an export expects.

That form is a float32 row an instruction, with a value for each of the export's
inputs. A column's bytes then identify it.
"""

from collections.abc import Collection, Iterator, Mapping

import numpy as np

from compiler_opt.base import errors
from compiler_opt.formats import export_files
from compiler_opt.schema import features, opcodes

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
    ) -> None:
        """Refuses a `source` whose opcodes or `offered` features do not suit."""
        _check(export, numbering, offered, source)
        self._inputs = list(export.inputs)
        self._opcode = self._inputs.index(features.OPCODE)
        self._limit = export.max_instructions
        self._table = None
        if numbering.names and export.numbering.has_names:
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
        rows = np.empty((len(numbers), len(self._inputs)), np.float32)
        for channel, name in enumerate(self._inputs):
            rows[:, channel] = instructions[name]
        rows[:, self._opcode] = self.opcodes(numbers)
        return rows

    def split(self, rows: np.ndarray, counts: np.ndarray) -> Iterator[bytes]:
        """Cuts rows that lie end to end into columns, as far as the export reads."""
        start = 0
        for count in counts.tolist():
            yield rows[start : start + min(count, self._limit)].tobytes()
            start += count


def _check(
    export: export_files.Export,
    numbering: opcodes.Numbering,
    offered: Collection[str],
    source: object,
) -> None:
    ours = export.numbering
    if missing := sorted(set(export.inputs) - set(offered)):
        raise errors.UserError(
            f"{export.folder} reads {', '.join(missing)}, which {source} lacks. Use an "
            "encoder that was trained without them (data.instruction_features)."
        )
    if ours.is_for_another_target(numbering):
        raise errors.UserError(
            f"{export.folder} is for {ours.target}, and {source} for "
            f"{numbering.target}. Use an encoder that was trained for that target."
        )
    by_name = numbering.names and ours.has_names
    says_what_it_is = bool(numbering.llvm_version)
    if not by_name and says_what_it_is and ours.llvm_version != numbering.llvm_version:
        raise errors.UserError(
            f"{export.folder} is for the opcode numbers of {ours}, and {source} has "
            f"those of {numbering}; one of them has no names to match them by. Use "
            "traces with opcode names, as generate_default_trace's have."
        )
