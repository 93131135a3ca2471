"""Reads an opcode's name as parts, so that one never seen still means something.

VADDPSYrm is the operation ADD, of width PS, in VY registers, with operand form rm.
The rules are x86's. Elsewhere they find at least a stem and a lower-case form.
Stored weights depend on them, so they must never change.
"""

import collections
import re
from collections.abc import Sequence

import numpy as np

KINDS = ("operation", "width", "registers", "form")
# The commonest parts of each kind are kept, so that a code fits in 30 bits.
_MOST = (2047, 63, 15, 511)
_NAME = re.compile(
    r"""(?P<prefix>V(?=[A-Z]{2}))?
    (?P<operation>[A-Z][A-Z0-9_]*?)
    (?P<width>(?<=[A-Z0-9]{2})[PS][SDH] | (?<![0-9])(?:8|16|32|64))?
    (?P<vector>Y | Z(?:128|256)?)?
    (?P<form>[a-z].*)""",
    re.VERBOSE,
)
_PACKED_INTEGER = re.compile(r"(P(?!AND$)[A-Z]{2,})([BWDQ])")


def split(name: str) -> tuple[str, str, str, str]:
    """Returns a part for each of KINDS, empty where the name has none."""
    if name.startswith("#"):
        return "", "", "", ""
    if not (match := _NAME.fullmatch(name)):
        return name, "", "", ""
    parts = match.groupdict("")
    operation, width = parts["operation"], parts["width"]
    if not width and (packed := _PACKED_INTEGER.fullmatch(operation)):
        operation, width = packed.groups()
    return operation, width, parts["prefix"] + parts["vector"], parts["form"]


class NameParts:
    """The parts of a vocabulary's names. A *code* has a digit for each of KINDS.

    Attributes:
        labels: A (kind, part) for each row of a table of parts. Each kind's first
            row is for digit 0: a part that is absent or unknown.
        sizes: int32 [kinds], the base of each digit.
        strides: int32 [kinds], its value in a code.
        offsets: int32 [kinds], the first row of each kind.
    """

    def __init__(self, names: Sequence[str]) -> None:
        columns = zip(*map(split, names), strict=True) if names else [()] * len(KINDS)
        self._uses = [collections.Counter(filter(None, parts)) for parts in columns]
        self._digits = [
            {part: digit for digit, (part, _) in enumerate(uses.most_common(most), 1)}
            for uses, most in zip(self._uses, _MOST, strict=True)
        ]
        self.labels = [
            (kind, part)
            for kind, digits in zip(KINDS, self._digits, strict=True)
            for part in ("", *digits)
        ]
        self.sizes = np.array([len(digits) + 1 for digits in self._digits], np.int32)
        self.strides = self.sizes.cumprod(dtype=np.int32) // self.sizes
        self.offsets = self.sizes.cumsum(dtype=np.int32) - self.sizes
        self._strides: list[int] = self.strides.tolist()

    def code(self, name: str, shared_only: bool = False) -> int:
        """With `shared_only`, a part that just one name has counts as unknown."""
        return sum(
            self._digits[kind].get(part, 0) * self._strides[kind]
            for kind, part in enumerate(split(name))
            if self._uses[kind][part] > shared_only
        )

    def rows(self, names: Sequence[str]) -> np.ndarray:
        """Returns int32 [names, kinds]: where each name's parts are in the table."""
        codes = np.array([self.code(name) for name in names], np.int32)
        return codes[:, None] // self.strides % self.sizes + self.offsets
