"""Checks that a build's profile and its counts tell of the same program."""

import collections
import dataclasses
import os
from collections.abc import Mapping, Sequence

from compiler_opt.base import symbols
from compiler_opt.clang import messages
from compiler_opt.measure import counting, tables

# A function is hot with this share of the instructions, if they are not few.
_HOT, _FEWEST = 0.05, 100_000
# LLVM's frequencies can be off by much, as after unrolling, but not by this factor.
_FAR = 100


@dataclasses.dataclass(frozen=True)
class Disagreement:
    """Hot functions that only the counts show, and those that only the profile does."""

    unprofiled: Sequence[str]
    uncounted: Sequence[str]

    def hidden_code(self) -> str | None:
        """Says that valgrind ran other code, given a profile of this very workload."""
        if not (self.unprofiled and self.uncounted):
            return None
        return (
            f"under valgrind the program runs {tables.some(self.unprofiled)} in place "
            f"of {tables.some(self.uncounted)}, as one does that looks for AVX-512, "
            "which valgrind hides"
        )

    def warnings(self, is_fresh: bool) -> list[str]:
        """`is_fresh` says that the profile was just made, with this workload."""
        found = []
        stale = "It may be of other sources or of another workload: make it again. Or"
        if self.unprofiled:
            found.append(
                f"the profile lacks the work of {tables.some(self.unprofiled)}, which "
                f"--run spends much of its time in, so that is compiled as cold code. "
                f"{'Most likely' if is_fresh else stale} a process ends by _exit(), by "
                "exec or by a signal, and writes no profile: let it call exit(), or "
                "__llvm_profile_dump() first."
            )
        if self.uncounted:
            found.append(
                f"valgrind counted nothing in {tables.some(self.uncounted)}, which the "
                "profile has as hot, so the counts do not show a change there. Use the "
                "profile's workload. If the program picks code by the CPU, trust only "
                "the time, since valgrind hides AVX-512."
            )
        return found


def check(
    functions: Sequence[messages.Record],
    counts: counting.Counts,
    is_fresh: bool,
    llvm: os.PathLike[str],
) -> Disagreement:
    # A constructor has two symbols, which only its readable name joins.
    built = [(counting.stable_name(f.name), f.results) for f in functions]
    expected: dict[str, float] = collections.defaultdict(float)
    for name, results in built:
        own = results["instructions"] * results.get("entry_count", 0)
        expected[name] = max(expected[name], own)
    ran = [name for name, count in expected.items() if count]
    readable = symbols.demangled({*ran, *counts}, llvm)
    profiled, counted = collections.Counter[str](), collections.Counter[str]()
    for name in ran:
        profiled[readable[name]] += round(expected[name])
    for name, count in counts.items():
        counted[readable[name]] += count.instructions
    ours = {readable[n]: counted[readable[n]] for n in expected if n in counts}

    # Another workload may be much smaller than this one.
    scale = 1.0
    if not is_fresh and (hottest := _hot(profiled)):
        scale = max(1, counted[hottest[0]] / profiled[hottest[0]])
    nameless = counted[counting.NAMELESS]  # As all of a stripped program is.
    return Disagreement(
        unprofiled=[n for n in _hot(ours) if profiled[n] * scale * _FAR < ours[n]],
        uncounted=[
            name
            for name in _hot(profiled)
            if not counted[name] and nameless * _FAR**0.5 < profiled[name]
        ],
    )


def _hot(instructions: Mapping[str, int]) -> list[str]:
    """Returns the hottest first."""
    least = max(_FEWEST, _HOT * sum(instructions.values()))
    ranked = sorted(instructions, key=lambda name: -instructions[name])
    return [name for name in ranked if instructions[name] >= least]
