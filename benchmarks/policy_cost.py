"""Measures the CPU time that a policy adds to compiling, start-up included.

    make corpus
    python -m benchmarks.policy_cost

There are four parts: whole builds of the corpus's test projects, the same with their
profiles, a file without decisions, and one huge function. Each file is compiled plainly
and with the output of `compiler-opt flags`, in turns and one at a time, and the medians
are compared.
"""

import os
import pathlib
import random
import shlex
import statistics
import subprocess
import sys
import tempfile
from collections.abc import Callable, Sequence

from absl import flags

from compiler_opt.base import errors
from compiler_opt.clang import compiler as compiler_lib
from compiler_opt.corpus import loading
from scripts import launching, projects

_POLICY = flags.DEFINE_string("policy_path", "pretrained", "The policy.")
_CLANG = flags.DEFINE_string("clang_path", None, "The compiler.")
_PARTS = flags.DEFINE_list("parts", "builds,profiled,easy,huge", "What to measure.")
_PROJECTS = flags.DEFINE_list("projects", [], "The default is the test projects.")
_REPEATS = flags.DEFINE_integer("repeats", 3, "How often to compile each file.")

_SECONDS = 600
_EASY = "int twice(int x) { return 2 * x; }\n"
_STATEMENTS = 5000


def huge_function(statements: int, variables: int = 40) -> str:
    """Returns C that keeps more values alive than there are registers, throughout."""
    draw = random.Random(0)
    names = [f"x{number}" for number in range(variables)]
    lines = ["void note(unsigned long);", "unsigned long huge(unsigned long *in) {"]
    lines += [f"unsigned long {name} = in[{i}];" for i, name in enumerate(names)]
    for number in range(statements):
        changed, first, second = draw.sample(names, 3)
        factor, shift = 2 * draw.randrange(2, 5000) + 1, draw.randrange(1, 32)
        lines.append(f"{changed} = {factor} * ({changed} ^ {first});")
        lines[-1] += f" {changed} += {second} >> {shift};"
        if number % 20 == 0:
            lines.append(f"if ({changed} % 2) note({first});")
    return "\n".join([*lines, f"return {' ^ '.join(names)};", "}", ""])


def _cpu_seconds(command: Sequence[str], directory: pathlib.Path) -> float:
    with subprocess.Popen(command, cwd=directory) as process:
        _, status, usage = os.wait4(process.pid, 0)
    if status:
        raise errors.UserError(f"{shlex.join(command)} failed.")
    return usage.ru_utime + usage.ru_stime


class _Timer:
    def __init__(self, scratch: pathlib.Path) -> None:
        self._scratch = scratch
        self._clang = compiler_lib.find(_CLANG.value, [], _SECONDS).clang.path
        command = [sys.executable, "-m", "compiler_opt", "flags"]
        command += [f"--policy_path={_POLICY.value}", f"--clang_path={self._clang}"]
        printed = subprocess.run(command, stdout=subprocess.PIPE, text=True, check=True)
        self._flags = shlex.split(printed.stdout)

    def both_ways(
        self, arguments: Sequence[str], directory: pathlib.Path, repeats: int
    ) -> tuple[float, float]:
        """Returns the median seconds without the policy, and with it."""
        plain = [self._clang, *arguments, "-w", "-c", "-o", str(self._scratch / "a.o")]
        commands = plain, [*plain, *self._flags]
        times = [[_cpu_seconds(c, directory) for c in commands] for _ in range(repeats)]
        before, after = map(statistics.median, zip(*times, strict=True))
        return before, after

    def text(self, source: str, repeats: int) -> tuple[float, float]:
        (self._scratch / "a.c").write_text(source)
        return self.both_ways(["-O2", "a.c"], self._scratch, repeats)


def _builds(timer: _Timer, profiled: bool = False) -> None:
    totals = []
    for project in projects.load():
        if project.name in _PROJECTS.value or (
            not _PROJECTS.value and project.split == "test"
        ):
            folder = project.sources(pathlib.Path("corpus"))
            if profiled:
                folder = projects.profiled(folder, project.split, "O2")
            times = [
                timer.both_ways(module.arguments(), module.directory, _REPEATS.value)
                for module in loading.load(folder).modules
            ]
            totals += times
            _report(f"{project.name}, {len(times)} files", times)
    _report("all, with profiles" if profiled else "all", totals)


def _report(name: str, times: Sequence[tuple[float, float]]) -> None:
    before, after = map(sum, zip(*times, strict=True))
    print(
        f"{name}: {before:.2f} s, with the policy {after:.2f} s: {after / before:.3f}",
        flush=True,
    )


def _easy(timer: _Timer) -> None:
    before, after = timer.text(_EASY, 33 * _REPEATS.value)
    print(
        f"a file without decisions: {1000 * before:.1f} ms, and "
        f"{1000 * (after - before):.1f} ms more with the policy"
    )


def _huge(timer: _Timer) -> None:
    times = timer.text(huge_function(_STATEMENTS), _REPEATS.value)
    _report(f"a function of {_STATEMENTS:,} statements", [times])


def main(_: list[str]) -> None:
    parts: dict[str, Callable[[_Timer], None]] = {
        "builds": _builds,
        "profiled": lambda timer: _builds(timer, profiled=True),
        "easy": _easy,
        "huge": _huge,
    }
    if not set(_PARTS.value) <= set(parts):
        raise errors.UserError(f"--parts takes {', '.join(parts)}.")
    with tempfile.TemporaryDirectory() as scratch:
        timer = _Timer(pathlib.Path(scratch))
        for name in _PARTS.value:
            parts[name](timer)


if __name__ == "__main__":
    launching.run(main)
