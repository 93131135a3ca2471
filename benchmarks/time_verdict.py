"""Counts how often code layout fools `compare`, and how often it sees a slowdown.

    python -m benchmarks.time_verdict --programs=lz4

Each comparison is of a program of the suite with itself: the same objects, linked in
another order and behind some padding. In a second series, that copy also spins at its
exit until it has taken 5% more CPU time. Run it on an idle machine.
"""

import collections
import dataclasses
import pathlib
import random
import shlex

from absl import flags

from benchmarks.suite import programs
from compiler_opt.base import files
from compiler_opt.clang import plugin, policies
from compiler_opt.measure import comparison, tables, timing, workspace
from scripts import launching

_COMPARISONS = flags.DEFINE_integer("comparisons", 20, "In each series.", 1)
_ROUNDS = flags.DEFINE_integer("rounds", 30, "As for compare.", timing.MIN_ROUNDS)
_LAYOUTS = flags.DEFINE_integer("layouts", None, "As for compare.", 1)

_SLOWDOWNS = 0.0, 0.05
_PLANTED = """\
#include <time.h>
__asm__(".text; .skip {padding}");
__attribute__((destructor)) static void spin(void) {{
  for (clock_t end = clock() * (1 + {slowdown}); clock() < end;) {{}}
}}
"""


def _relinked(
    space: workspace.Workspace, objects: list[pathlib.Path], seed: int, slowdown: float
) -> workspace.Commands:
    draw, source = random.Random(seed), space.folder / "planted.c"
    padding = 16 * draw.randrange(256)
    files.write_text(source, _PLANTED.format(padding=padding, slowdown=slowdown))
    words = shlex.join(map(str, draw.sample(objects, len(objects))))
    compiles = f"$CC -O2 $CFLAGS -c {shlex.quote(str(source))}"
    links = f"$CXX planted.o {words} $LDFLAGS -o program"
    return dataclasses.replace(space.commands, build=f"{compiles} && {links}")


def _series(
    program: programs.Program, space: workspace.Workspace, built: pathlib.Path
) -> list[list[str]]:
    heuristic = policies.HEURISTIC.install(space.clang, built)
    baseline = comparison.Baseline(space, space.build("default", heuristic))
    objects = sorted(space.copy(baseline.default).folder.glob("*.o"))
    effort, rows = timing.Effort(_ROUNDS.value, _LAYOUTS.value), []
    for slowdown in _SLOWDOWNS:
        found: collections.Counter[int] = collections.Counter()
        for seed in range(_COMPARISONS.value):
            space.commands = _relinked(space, objects, seed, slowdown)
            metrics = baseline.compare_times(space.build("other", heuristic), effort)
            found[timing.direction(metrics)] += 1
            print(
                f"{program.name}, {slowdown:.0%}: {metrics['time_ratio']:.4f}",
                flush=True,
            )
        rows.append(
            [program.name, f"{slowdown:.0%}", *(str(found[d]) for d in (-1, 0, 1))]
        )
    return rows


def main(_: list[str]) -> None:
    clang, built = plugin.find(None)
    rows = [["", "slowdown", "faster", "no difference", "slower"]]
    for program in programs.load(["lz4"]):
        with workspace.opened(program.commands("measure"), clang) as space:
            rows += _series(program, space, built)
    print(tables.aligned(rows))


if __name__ == "__main__":
    launching.run(main)
