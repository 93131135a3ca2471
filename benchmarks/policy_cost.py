"""Measures what `cc` adds to a compilation: once a process, and for each decision.

    python -m scripts.build_corpus
    python -m benchmarks.policy_cost --policy_path=runs/policy

The plain clang and `cc` take turns, and the medians are compared. A small source
gives the cost of a process, with its few decisions left in. What a large one adds
beyond that is shared among its decisions. Both are compiled from optimised bitcode,
which keeps the noise of the front end out.
"""

import pathlib
import statistics
import subprocess
import sys
import tempfile
import time

from absl import flags

from compiler_opt.driver import advisors
from compiler_opt.llvm import compiler as compiler_lib
from compiler_opt.llvm import corpus, processes
from scripts import launching

_POLICY = flags.DEFINE_string("policy_path", None, "The policy.", required=True)
_LARGE = flags.DEFINE_string(
    "source", "corpus/sources/lz4/lz4hc.c", "A source with many decisions."
)

_SMALL = """
void observe(void);
long sum(volatile long *p) {
  long a = *p, b = *p, c = *p, d = *p, e = *p, f = *p, g = *p;
  observe();
  return a / b / c / d / e / f / g;
}
"""
_SECONDS = 600


def _seconds(command: list[str]) -> float:
    started = time.perf_counter()
    subprocess.run(command, check=True)
    return time.perf_counter() - started


def _added(
    source: pathlib.Path, folder: pathlib.Path, repeats: int
) -> tuple[float, int]:
    """Returns the seconds that `cc` adds, and the decisions that it makes."""
    unchanged = ["-Xclang", "-disable-llvm-passes"]
    compiler = compiler_lib.find(None, unchanged, _SECONDS)
    clang, bitcode = compiler.clang.path, folder / "module.bc"
    subprocess.run(
        [clang, "-O2", "-c", "-emit-llvm", source, "-o", bitcode], check=True
    )
    (module,) = corpus.load(bitcode).modules
    advisor = advisors.load(_POLICY.value).new()
    done = compiler.compile(module, folder, processes.Processes(), advisor)
    decisions = sum(function.decisions for function in done.allocations)

    plain = [clang, "-O2", *unchanged, "-c", str(bitcode), "-o", str(folder / "a.o")]
    launcher = [sys.executable, "-m", "compiler_opt", "cc"]
    launched = [*launcher, f"--policy_path={_POLICY.value}", "--", *plain]
    pairs = [(_seconds(plain), _seconds(launched)) for _ in range(repeats)]
    before, after = map(statistics.median, zip(*pairs, strict=True))
    print(
        f"{source.name}: {decisions:,} decisions, {before:.3f} s, with cc {after:.3f} s"
    )
    return after - before, decisions


def main(_: list[str]) -> None:
    with tempfile.TemporaryDirectory() as scratch:
        folder = pathlib.Path(scratch)
        (folder / "small.c").write_text(_SMALL)
        process, few = _added(folder / "small.c", folder, repeats=11)
        total, many = _added(pathlib.Path(_LARGE.value), folder, repeats=5)
    if not 0 < few < many:
        sys.exit("error: --source must make more decisions than the small source.")
    each = (total - process) / (many - few)
    print(f"cc adds {process:.2f} s a process, and {1000 * each:.2f} ms a decision.")


if __name__ == "__main__":
    launching.run(main)
