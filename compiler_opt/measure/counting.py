"""Counts what a workload executes, with valgrind's cachegrind."""

import collections
import os
import pathlib
import shutil
import uuid
from collections.abc import Iterable
from typing import NamedTuple

from compiler_opt.measure import workspace

# Cachegrind slows a program down about fiftyfold.
_SLOWDOWN = 200
# What it calls code without a symbol.
NAMELESS = "???"
_EVENTS = (b"Ir", b"Dr", b"Dw")


class UncountableError(Exception):
    """Says why there are no counts."""


class Count(NamedTuple):
    instructions: int = 0
    reads: int = 0
    writes: int = 0

    @property
    def cost(self) -> float:
        """What the plugin's cost is an estimate of."""
        return self.instructions + (self.reads + self.writes) / 2


# By symbol.
Counts = dict[str, Count]


def total(counts: Iterable[Count]) -> Count:
    return Count(*map(sum, zip(*counts, strict=True)))


def count(
    space: workspace.Workspace,
    variant: workspace.Variant,
    native: workspace.Execution | None = None,
) -> Counts:
    """Follows child processes. Raises UncountableError unless all of them ran.

    `native` is a run of the build without valgrind, if one has been made.
    """
    valgrind = shutil.which("valgrind")
    if not valgrind:
        raise UncountableError("valgrind is not installed")
    (folder := space.folder / uuid.uuid4().hex).mkdir()
    pattern = str(folder).replace("%", "%%")
    # The first keeps the user's VALGRIND_OPTS and .valgrindrc out.
    tool = [valgrind, "--command-line-only=yes"]
    tool += ["--tool=cachegrind", "--cache-sim=yes", "--trace-children=yes"]
    tool += ["--demangle=no", "--vgdb=no", f"--log-file={pattern}/%p.log"]
    tool += [f"--cachegrind-out-file={pattern}/%p.counts"]
    native = native or space.run(variant)
    seconds = space.commands.run_timeout + _SLOWDOWN * native.result.cpu_seconds
    done = space.run_under(tool, variant, seconds)
    result = done.result
    if result.timed_out:
        raise UncountableError(f"--run took over {seconds:.0f} s under valgrind")
    # In a pipeline, the exit status may be another program's.
    logs = {log: log.read_bytes() for log in folder.glob("*.log")}
    if any(b"(SIGILL)" in text for text in logs.values()):
        raise UncountableError(
            "the program has instructions that valgrind lacks, as with AVX-512"
        )
    if any(
        b"debuginfo reader" in text and b"Giving up" in text for text in logs.values()
    ):
        raise UncountableError(
            "valgrind cannot read the program's debug information; build it with "
            "-gdwarf-4, or without -g"
        )
    counts = read(folder.glob("*.counts"))
    if result.status or not counts:
        raise UncountableError(f"--run fails under valgrind (status {result.status})")
    if not all(log.with_suffix(".counts").exists() for log in logs):
        raise UncountableError(
            "a process of --run was killed under valgrind or outlived the command, and "
            "left no counts; let every process end by itself"
        )
    if done.printed != native.printed:
        raise UncountableError(
            "--run prints something else under valgrind, so a process failed there or "
            "ran other code; build without sanitizers, and print no features of the CPU"
        )
    return counts


def read(paths: Iterable[pathlib.Path]) -> Counts:
    """Adds up cachegrind's files, of which there is one for each process."""
    sums: dict[bytes, list[int]] = collections.defaultdict(lambda: [0, 0, 0])
    for path in paths:
        columns: list[int] = []
        function = b""
        for line in path.read_bytes().splitlines():
            if line.startswith(b"events:"):
                columns = [line.split().index(event) for event in _EVENTS]
            elif line.startswith(b"fn="):
                function = line.removeprefix(b"fn=")
            elif line[:1].isdigit():
                fields, own = line.split(), sums[function]
                for place, column in enumerate(columns):
                    own[place] += int(fields[column]) if column < len(fields) else 0
    merged = collections.defaultdict(list)
    for symbol, values in sums.items():
        merged[stable_name(symbol)].append(Count(*values))
    return {name: total(parts) for name, parts in merged.items()}


def stable_name(symbol: bytes) -> str:
    """Drops the hash that ThinLTO may add, as Ranges.h does, and a symbol's version."""
    return os.fsdecode(symbol.partition(b".llvm.")[0].partition(b"@")[0])
