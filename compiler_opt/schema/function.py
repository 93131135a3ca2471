"""One function's decisions or live ranges as arrays, whichever layout they came in."""

import dataclasses
import hashlib
from collections.abc import Iterable, Mapping

import numpy as np

from compiler_opt.schema import features, opcode_arrays, opcodes


def pad(values: np.ndarray, counts: np.ndarray, length: int) -> np.ndarray:
    """Lays out columns that lie end to end as [*counts.shape, length]."""
    present = np.arange(length) < counts[..., None]
    result = np.zeros(present.shape, values.dtype)
    result[present] = values
    return result


def with_context(
    instructions: Mapping[str, np.ndarray], wanted: Iterable[str]
) -> dict[str, np.ndarray]:
    """Adds zeros for any wanted feature of the context that is absent."""
    absent = [n for n in wanted if n in features.CONTEXT and n not in instructions]
    shape = np.shape(instructions[features.OPCODE])
    return {**instructions, **{name: np.zeros(shape, np.float32) for name in absent}}


@dataclasses.dataclass(frozen=True)
class LiveRanges:
    """What a record says of a function's R live ranges, beside their instructions.

    Attributes:
        fingerprint: Changes with the function's machine code and its profile.
        opcodes: int64, all of the function's instructions in program order.
        register_classes: [R].
        variables: [R], each empty where debug information names none; likewise `files`.
        lines: [R], 0 where there is none.
        inlined_at: [R], the calls through which each range's place was inlined.
        demangled: The function's name as in the source; empty if the record lacks it.
        optimization: The level that it was compiled at, such as "O2", or empty.
    """

    fingerprint: str
    opcodes: np.ndarray
    register_classes: list[str]
    variables: list[str]
    files: list[str]
    lines: list[int]
    optimization: str = ""
    inlined_at: list[str] = dataclasses.field(default_factory=list)
    demangled: str = ""


@dataclasses.dataclass(frozen=True)
class Function:
    """A record of a trace: T decisions of C columns, with N instructions in all.

    A record of live ranges has the shape of one decision, with a column for each.

    Attributes:
        legal: bool [T, C].
        actions: int32 [T]; NO_LABEL where there is none.
        state: Each state feature or other list of the columns, float32 [T, C].
        counts: int32 [T, C], the instructions of each column; 0 if it is illegal.
        instructions: Each per-instruction feature, [N], column after column.
        numbering: The record's target, LLVM version and opcode names.
        project: From the context, or empty; so are `module` and `name`.
        layout: "dense" or "compact".
        unread: Feature lists that are of no shape that a model could use.
        stray_instructions: How many were dropped because their column is illegal.
        digest: A hash of the record as it is stored.
        results: Those of features.RESULTS that the record has.
        ranges: None in a record of decisions.
    """

    legal: np.ndarray
    actions: np.ndarray
    state: Mapping[str, np.ndarray]
    counts: np.ndarray
    instructions: Mapping[str, np.ndarray]
    numbering: opcodes.Numbering
    project: str
    module: str
    name: str
    layout: str
    unread: tuple[str, ...]
    stray_instructions: int
    digest: bytes
    results: Mapping[str, float] = dataclasses.field(default_factory=dict)
    ranges: LiveRanges | None = None

    @property
    def decisions(self) -> int:
        return self.legal.shape[0]

    @property
    def columns(self) -> int:
        return self.legal.shape[1]

    def positions(self) -> np.ndarray:
        """Returns each instruction's position in its column, [N]."""
        counts = self.counts.ravel()
        return np.arange(counts.sum()) - np.repeat(counts.cumsum() - counts, counts)

    def owners(self) -> np.ndarray:
        """Returns each instruction's column, as decision * C + column, [N]."""
        return np.repeat(np.arange(self.counts.size), self.counts.ravel())

    def truncated(self, limit: int) -> "Function":
        """Returns the function with the first `limit` instructions of each column."""
        if self.counts.max(initial=0) <= limit:
            return self
        kept = self.positions() < limit
        return dataclasses.replace(
            self,
            counts=np.minimum(self.counts, limit),
            instructions={name: v[kept] for name, v in self.instructions.items()},
        )

    def padded(self, length: int) -> dict[str, np.ndarray]:
        """Returns each per-instruction feature in the dense layout, [T, C, length].

        The array of opcodes carries their numbering, for an encoder to check.
        """
        instructions = self.truncated(length).instructions
        dense = {
            n: pad(values, self.counts, length) for n, values in instructions.items()
        }
        origin = opcode_arrays.Origin((self.numbering,), bool(self.ranges))
        dense[features.OPCODE] = opcode_arrays.marked(dense[features.OPCODE], origin)
        return dense

    def by_example(self) -> "Function":
        """Gives each live range a row of one column, as each decision has a row."""
        if not self.ranges:
            return self
        return dataclasses.replace(
            self,
            legal=self.legal.T,
            actions=np.full(self.columns, features.NO_LABEL, np.int32),
            state={name: values.T for name, values in self.state.items()},
            counts=self.counts.T,
        )

    def fingerprint(self) -> int:
        """Returns 63 bits that identify these decisions, however they were stored.

        Splits, order and masks derive from it. It leaves out all that differs
        between copies: context, labels, opcode numbers and extra features.
        """
        digest = hashlib.blake2b(digest_size=8)
        if self.ranges:  # Many small functions differ only in their names.
            digest.update(ascii((self.ranges.fingerprint, self.name)).encode())
        digest.update(self.legal.tobytes())
        digest.update(np.minimum(self.counts, features.MAX_INSTRUCTIONS).astype("<i4"))
        for name in features.STATE:
            if name in self.state:
                digest.update(np.nan_to_num(self.state[name][self.legal]).astype("<f4"))
        return int.from_bytes(digest.digest(), "little") >> 1
