"""Times collecting and `embed` against the plain compile, and measures their memory.

    python -m scripts.build_corpus
    python -m benchmarks.collection_speed

All compile the same modules on the same workers. A command is timed whole, start-up
included, with its plugin already built. Memory is the peak of that one process,
without its compilers, on some copies of one project and on ten times as many. It
also checks that recording decisions and live ranges changes no object.
"""

import collections
import hashlib
import pathlib
import subprocess
import sys
import tempfile
import time
from collections.abc import Sequence

from absl import flags

from benchmarks import measuring
from compiler_opt.base import errors, files, processes, workers
from compiler_opt.clang import compiler as compiler_lib
from compiler_opt.clang import module
from compiler_opt.corpus import loading
from scripts import launching

_SOURCES = flags.DEFINE_string("sources", "corpus/sources", "A folder of projects.")
_PROJECTS = flags.DEFINE_list("projects", [], "Only these; the default is all.")
_COPIED = flags.DEFINE_string("copied", "lz4", "The project to measure memory on.")
_COPIES = (2, 20)
_SECONDS_A_MODULE = 1800
_TRACE = "generate_default_trace", "--output_path=trace.tfrecord.gz"
_COMMANDS = {
    "collecting": _TRACE,
    "with --ranges": (*_TRACE, "--ranges"),
    "embed": ("embed", "--output=ranges.parquet"),
}
_MEASURED = """
import os, re, sys
from compiler_opt.cli import main
os.chdir(sys.argv[1])
status = main.main([*sys.argv[2:], "--data_path=."])
print(re.search(r"VmHWM:\\s*(\\d+)", open("/proc/self/status").read())[1])
sys.exit(status)
"""


def _objects(
    compiler: compiler_lib.Compiler,
    modules: Sequence[module.Module],
    log: compiler_lib.Detail | None,
) -> tuple[list[bytes], float]:
    """Returns a hash of each, and the seconds."""

    def build(item: module.Module, children: processes.Processes) -> bytes:
        with files.scratch() as folder:
            try:
                done = compiler.compile(item, folder, children, log=log)
            except module.ModuleError as error:
                raise errors.UserError(f"{item.name}: {error}") from error
            return hashlib.sha256(done.object_file.read_bytes()).digest()

    start = time.perf_counter()
    with workers.EVERY_CORE.in_order(build, modules) as results:
        return list(results), time.perf_counter() - start


def _run(
    command: Sequence[str], modules: Sequence[module.Module], copies: int = 1
) -> tuple[float, float]:
    """Returns the seconds, and the peak megabytes."""
    with tempfile.TemporaryDirectory() as scratch:
        measuring.write_database(pathlib.Path(scratch), modules, copies)
        words = [sys.executable, "-c", _MEASURED, scratch, *command]
        start = time.perf_counter()
        output = subprocess.run(words, capture_output=True, text=True, check=True)
        seconds = time.perf_counter() - start
    *summary, kilobytes = output.stdout.splitlines()
    print(f"  {seconds:.1f} s: {summary[0]}", flush=True)
    return seconds, int(kilobytes) / 1000


def main(_: list[str]) -> None:
    root = pathlib.Path(_SOURCES.value)
    names = _PROJECTS.value or sorted(path.name for path in root.iterdir())
    compiler = compiler_lib.find(None, [], _SECONDS_A_MODULE)
    seconds: dict[str, list[float]] = collections.defaultdict(list)
    equal = total = 0
    # In turns, in case the machine's pace drifts.
    for name in names:
        modules = loading.load(root / name).modules
        recorded, _seconds = _objects(compiler, modules, "decisions and ranges")
        objects, alone = _objects(compiler.plain(), modules, None)
        equal += sum(a == b for a, b in zip(objects, recorded, strict=True))
        total += len(objects)
        print(f"{name}: {alone:.1f} s plain", flush=True)
        seconds["plain"].append(alone)
        for title, command in _COMMANDS.items():
            seconds[title].append(_run(command, modules)[0])
    plain = seconds.pop("plain")
    print(f"{equal} of {total} objects are the same with the plugin recording.")
    print(f"Beside {sum(plain):.0f} s for the plain compile:")
    for title, own in seconds.items():
        worst = max(a / b for a, b in zip(own, plain, strict=True))
        print(
            f"  {title}: {sum(own) / sum(plain):.2f}; {worst:.2f} on the worst project"
        )
    modules = loading.load(root / _COPIED.value).modules
    for title in ("with --ranges", "embed"):
        small, large = (_run(_COMMANDS[title], modules, n)[1] for n in _COPIES)
        print(f"{title}: {small:.0f} MB, and {large:.0f} MB on ten times the corpus.")


if __name__ == "__main__":
    launching.run(main)
