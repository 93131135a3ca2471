"""Opcode numbers, names and the model's tokens.

LLVM's numbers shift between versions, so an opcode is known by its name. One
that no trace names gets a name made of its number, such as "#1913".
"""

import dataclasses
from collections.abc import Sequence

import numpy as np

from compiler_opt.schema import features

PADDING = 0
UNKNOWN = 1
MASK = 2
FIRST_OPCODE = 3
# Limits the table inside an export. X86 in LLVM 22 has 22,295 opcodes.
NUMBER_LIMIT = 2**18


def _numeric_name(number: int) -> str:
    return f"#{number}"


@dataclasses.dataclass(frozen=True)
class Numbering:
    """How one LLVM numbers opcodes, as far as traces tell. Any part may be empty."""

    target: str = ""
    llvm_version: str = ""
    names: dict[int, str] = dataclasses.field(default_factory=dict)

    @property
    def compiler(self) -> tuple[str, str]:
        """The architecture and the version, which are all that numbers depend on."""
        return self.target.partition("-")[0], self.llvm_version

    @property
    def has_names(self) -> bool:
        return any(not name.startswith("#") for name in self.names.values())

    def is_for_another_target(self, other: "Numbering") -> bool:
        ours, theirs = self.compiler[0], other.compiler[0]
        return bool(ours and theirs and ours != theirs)

    def name(self, number: int) -> str:
        return self.names.get(number) or _numeric_name(number)

    def is_known_to_differ(self, other: "Numbering") -> bool:
        pairs = zip(self.compiler, other.compiler, strict=True)
        if any(ours and theirs and ours != theirs for ours, theirs in pairs):
            return True
        numbers = {name: number for number, name in self.names.items()}
        return any(
            self.names.get(number, name) != name or numbers.get(name, number) != number
            for number, name in other.names.items()
        )

    def identify(self, numbers: Sequence[int], record: "Numbering") -> list[str]:
        """Names a record's opcodes; those that it does not name are read in `self`."""
        return [record.names.get(number) or self.name(number) for number in numbers]

    def __str__(self) -> str:
        version = (
            f"LLVM {self.llvm_version}" if self.llvm_version else "an unnamed LLVM"
        )
        return f"{version} for {self.target}" if self.target else version


class OpcodeVocabulary:
    """Gives each opcode that training saw a token, and all others UNKNOWN."""

    def __init__(self, names: Sequence[str], numbering: Numbering) -> None:
        """Takes the names in token order, and the run's own numbering."""
        self.names = tuple(names)
        self.numbering = numbering
        self._tokens = {name: FIRST_OPCODE + i for i, name in enumerate(self.names)}
        self._numeric = {
            int(name[1:]): token
            for name, token in self._tokens.items()
            if name[0] == "#" and name[1:].isdecimal()
        }

    @property
    def size(self) -> int:
        """The number of tokens, the special ones included."""
        return FIRST_OPCODE + len(self.names)

    def token(self, name: str) -> int:
        return self._tokens.get(name, UNKNOWN)

    def tokenize(self, numbers: np.ndarray, record: Numbering) -> np.ndarray:
        """Returns int32 tokens for the opcode numbers of one record."""
        distinct, inverse = np.unique(numbers, return_inverse=True)
        names = self.numbering.identify(distinct.tolist(), record)
        tokens = np.array([self.token(name) for name in names], np.int32)
        if self._numeric and not self.numbering.is_known_to_differ(record):
            # Training saw these without names, so only the number can match.
            by_number = [self._numeric.get(n, UNKNOWN) for n in distinct.tolist()]
            tokens = np.where(tokens == UNKNOWN, by_number, tokens).astype(np.int32)
        return tokens[inverse]

    def renumbered(self, numbering: Numbering) -> "OpcodeVocabulary":
        """Returns the same tokens, for the numbers of another compiler."""
        other = OpcodeVocabulary(self.names, numbering)
        if numbering.compiler != self.numbering.compiler:
            other._numeric = {}  # A bare number means nothing to another compiler.
        return other

    def tokens_by_number(self) -> dict[int, int]:
        """Returns the token of each number that is known in the run's numbering."""
        named = {n: self.token(name) for n, name in self.numbering.names.items()}
        tokens = self._numeric | {n: t for n, t in named.items() if t != UNKNOWN}
        return {
            number: tokens[number]
            for number in sorted(tokens)
            if features.PADDING_OPCODE < number < NUMBER_LIMIT
        }
