"""Times generate_default_trace against the plain compile, and measures its memory.

    python -m scripts.build_corpus
    python -m benchmarks.collection_speed

Both compile the same modules on the same workers. Collection is the whole command,
start-up included, with its plugin already built. Memory is the peak of that one
process, without its compilers, on one project and on many copies of it.
"""

import json
import pathlib
import subprocess
import sys
import tempfile
import time
from collections.abc import Sequence

from absl import flags

from compiler_opt.base import processes, workers
from compiler_opt.clang import compiler as compiler_lib
from compiler_opt.clang import module
from compiler_opt.corpus import loading
from scripts import launching

_SOURCES = flags.DEFINE_string("sources", "corpus/sources", "A folder of projects.")
_PROJECTS = flags.DEFINE_list("projects", [], "Only these; the default is all.")
_COPIED = flags.DEFINE_string("copied", "lz4", "The project to measure memory on.")
_COPIES = (2, 32)
_SECONDS_A_MODULE = 1800
_COLLECT = """
import re, sys
from compiler_opt.cli import main
status = main.main(["generate_default_trace", *sys.argv[1:]])
print(re.search(r"VmHWM:\\s*(\\d+)", open("/proc/self/status").read())[1])
sys.exit(status)
"""


def _time_plain(clang: str, modules: Sequence[module.Module]) -> float:
    def build(item: module.Module, children: processes.Processes) -> None:
        with tempfile.NamedTemporaryFile() as output:
            command = [clang, *item.arguments(), "-w", "-o", output.name]
            result = children.run(command, _SECONDS_A_MODULE, {}, item.directory)
        if result.status:
            sys.exit(f"error: {item.name} does not compile:{result.excerpt()}")

    start = time.perf_counter()
    with workers.in_order(build, modules, workers.default_count()) as results:
        list(results)
    return time.perf_counter() - start


def _collect(modules: Sequence[module.Module], copies: int = 1) -> tuple[float, float]:
    """Returns the seconds, and the peak megabytes."""
    entries = [
        {
            "directory": str(item.directory),
            "file": item.arguments()[-1],
            "arguments": ["clang", f"-DCOPY={copy}", *item.arguments()],
        }
        for item in modules
        for copy in range(copies)
    ]
    with tempfile.TemporaryDirectory() as scratch:
        pathlib.Path(scratch, "compile_commands.json").write_text(json.dumps(entries))
        command = [sys.executable, "-c", _COLLECT, f"--data_path={scratch}"]
        command += [f"--output_path={scratch}/trace.tfrecord.gz"]
        start = time.perf_counter()
        output = subprocess.run(command, capture_output=True, text=True, check=True)
        seconds = time.perf_counter() - start
    *summary, kilobytes = output.stdout.splitlines()
    print(" ", summary[0].partition(" to ")[0] + ".", *summary[1:], flush=True)
    return seconds, int(kilobytes) / 1000


def main(_: list[str]) -> None:
    root = pathlib.Path(_SOURCES.value)
    names = _PROJECTS.value or sorted(path.name for path in root.iterdir())
    clang = compiler_lib.find(None, [], _SECONDS_A_MODULE).clang.path
    plain = collecting = worst = 0.0
    # In turns, in case the machine's pace drifts.
    for name in names:
        print(name)
        modules = loading.load(root / name).modules
        alone, seconds = _time_plain(clang, modules), _collect(modules)[0]
        print(
            f"  plain {alone:.1f} s, collecting {seconds:.1f} s: {seconds / alone:.2f}"
        )
        plain, collecting = plain + alone, collecting + seconds
        worst = max(worst, seconds / alone)
    print(
        f"Collecting takes {collecting / plain:.2f} times the plain compile "
        f"({collecting:.0f} s and {plain:.0f} s); {worst:.2f} on the worst project."
    )
    modules = loading.load(root / _COPIED.value).modules
    small, large = (_collect(modules, copies)[1] for copies in _COPIES)
    print(
        f"{_COPIES[1] // _COPIES[0]} times the corpus takes {large / small:.2f} times "
        f"the memory ({large:.0f} MB and {small:.0f} MB)."
    )


if __name__ == "__main__":
    launching.run(main)
