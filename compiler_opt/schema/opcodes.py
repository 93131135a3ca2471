"""Opcode numbers, names and the model's tokens.

LLVM's numbers shift between versions, so an opcode is known by its name. One
that no trace names gets a name made of its number, such as "#1913".
"""

import functools
from collections.abc import Sequence

import numpy as np

from compiler_opt.schema import features, name_parts
from compiler_opt.schema.numberings import Numbering

PADDING = 0
UNKNOWN = 1
MASK = 2
FIRST_OPCODE = 3
# Limits the table inside an export. X86 in LLVM 22 has 22,295 opcodes.
NUMBER_LIMIT = 2**18


class OpcodeVocabulary:
    """Gives each opcode that training saw a token.

    Any other is *spelled*: its token is `size` plus the code of its name's parts, or
    UNKNOWN if none of them is known.
    """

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

    @functools.cached_property
    def parts(self) -> name_parts.NameParts:
        return name_parts.NameParts(self.names)

    def token(self, name: str) -> int:
        """Returns UNKNOWN for any name outside the vocabulary."""
        return self._tokens.get(name, UNKNOWN)

    def portable_names(self) -> list[object]:
        """Returns the names, for matching: a bare number is only this compiler's."""
        compiler = self.numbering.compiler
        return [(n, compiler) if n.startswith("#") else n for n in self.names]

    def _spell(self, name: str, shared_only: bool = False) -> int:
        code = self.parts.code(name, shared_only)
        return self.size + code if code else UNKNOWN

    def as_if_unseen(self) -> np.ndarray:
        """Returns what each token would be, had training not seen its opcode."""
        spelled = [self._spell(name, shared_only=True) for name in self.names]
        return np.array([*range(FIRST_OPCODE), *spelled], np.int32)

    def unspelled(self, tokens: np.ndarray) -> np.ndarray:
        return np.where(tokens < self.size, tokens, UNKNOWN)

    def tokenize(self, numbers: np.ndarray, record: Numbering) -> np.ndarray:
        """Returns int32 tokens for the opcode numbers of one record."""
        distinct, inverse = np.unique(numbers, return_inverse=True)
        names = self.numbering.identify(distinct.tolist(), record)
        tokens = np.array([self.token(name) for name in names], np.int32)
        if self._numeric and not self.numbering.is_known_to_differ(record):
            # Training saw these without names, so only the number can match.
            by_number = [self._numeric.get(n, UNKNOWN) for n in distinct.tolist()]
            tokens = np.where(tokens == UNKNOWN, by_number, tokens).astype(np.int32)
        for place in np.flatnonzero(tokens == UNKNOWN):
            tokens[place] = self._spell(names[place])
        return tokens[inverse]

    def renumbered(self, numbering: Numbering) -> "OpcodeVocabulary":
        """Returns the same tokens, for the numbers of another compiler."""
        other = OpcodeVocabulary(self.names, numbering)
        if numbering.compiler != self.numbering.compiler:
            other._numeric = {}  # A bare number means nothing to another compiler.
        return other

    def tokens_by_number(self, spelled: bool = False) -> dict[int, int]:
        """Returns the token of each number that is known in the run's numbering."""
        numbers = np.array(sorted({*self._numeric, *self.numbering.names}), np.int64)
        numbers = numbers[
            (numbers > features.PADDING_OPCODE) & (numbers < NUMBER_LIMIT)
        ]
        tokens = self.tokenize(numbers, self.numbering)
        tokens = tokens if spelled else self.unspelled(tokens)
        known = tokens != UNKNOWN
        return dict(zip(numbers[known].tolist(), tokens[known].tolist(), strict=True))
