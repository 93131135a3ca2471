"""Checks the corpus that build_corpus.py made, and the plugin on it.

    python -m scripts.check_corpus

split    The corpus's size and balance, and functions that stand in two splits.
ranges   The same for live ranges, where a near-copy has the same opcodes in any order.
lz4      Our decisions equal those of the fixture, which another producer wrote.
objects  Every module compiles to the same bytes with the plugin as without.
"""

import collections
import os
import pathlib
import subprocess
import sys
import tempfile

import numpy as np
from absl import app, flags

from compiler_opt.base import processes, workers
from compiler_opt.clang import compiler as compiler_lib
from compiler_opt.clang import module
from compiler_opt.collect import collection, recording
from compiler_opt.corpus import loading
from compiler_opt.schema import function
from compiler_opt.trace import index, reading
from scripts import launching, projects

_ROOT = flags.DEFINE_string("corpus_dir", "corpus", "build_corpus's --output_dir.")
_CHECKS = flags.DEFINE_list(
    "checks", ["split", "ranges", "lz4", "objects"], "Which to run."
)
_REFERENCE = flags.DEFINE_string(
    "lz4_trace", "tests/fixtures/trace_v1/compact.tfrecord.gz", "Another producer's."
)

_SECONDS_A_MODULE = 1800
# C++'s library is instantiated in any project, so a few copies are unavoidable.
_MOST_COPIED = 0.01
# Smaller functions are alike by chance.
_SMALLEST_COPY = 30


def _check_split(root: pathlib.Path) -> bool:
    splits = {name: index.build([str(root / name)]) for name in projects.SPLITS}
    sizes: collections.Counter[str] = collections.Counter()
    sound = True
    for name, entries in splits.items():
        for entry in entries:
            sizes[entry.project] += entry.decisions
        elsewhere = {e.fingerprint for o in splits if o != name for e in splits[o]}
        copied = index.count_decisions(e for e in entries if e.fingerprint in elsewhere)
        total = index.count_decisions(entries)
        print(f"{name}: {total:,} decisions, {copied:,} of them in another split too.")
        sound &= copied <= _MOST_COPIED * total
    [(largest, size)] = sizes.most_common(1)
    print(
        f"{len(sizes)} projects, {sizes.total():,} decisions; {largest} has "
        f"{size / sizes.total():.0%} of them."
    )
    return sound and size <= sizes.total() / 4


def _check_ranges(root: pathlib.Path) -> bool:
    """Compares the splits at -Oz, which is the level that they all have."""
    found: dict[str, collections.Counter[bytes]] = {}
    for name in projects.SPLITS:
        found[name] = collections.Counter()
        paths = sorted((root / "ranges" / "Oz" / name).glob("*.tfrecord.gz"))
        for one in reading.of_kind(paths, True, skip_bad_records=False, quiet=True):
            assert one.ranges
            is_large = one.ranges.opcodes.size >= _SMALLEST_COPY
            found[name][np.sort(one.ranges.opcodes).tobytes() * is_large] += one.columns
    sound = True
    for name, own in found.items():
        elsewhere = {key for o in found if o != name for key in found[o] if key}
        copied = sum(count for key, count in own.items() if key in elsewhere)
        print(f"{name}: {own.total():,} live ranges, {copied:,} in another split too.")
        sound &= copied <= _MOST_COPIED * own.total()
    return sound


def _arrays(parsed: function.Function) -> dict[str, np.ndarray]:
    fixed = {"mask": parsed.legal, "label": parsed.actions, "counts": parsed.counts}
    return {**fixed, **parsed.state, **parsed.instructions}


def _check_lz4(root: pathlib.Path) -> bool:
    cflags = ["-O2", "-fno-pic", "-Xclang", "-disable-llvm-passes"]
    compiler = compiler_lib.find(None, cflags, _SECONDS_A_MODULE)
    with tempfile.TemporaryDirectory() as scratch:
        folder = pathlib.Path(scratch)
        sources = sorted((root / "sources" / "lz4").absolute().glob("*.c"))
        command = [compiler.clang.path, "-O2", "-emit-llvm", "-c", *map(str, sources)]
        subprocess.run(command, cwd=folder, check=True)
        recorder = recording.Recorder(compiler, "lz4")
        collection.collect(loading.load(folder).modules, recorder, folder / "trace")
        ours = {
            f.name: _arrays(f) for f in index.read(index.build([f"{folder}/trace"]))
        }
    theirs = list(index.read(index.build([_REFERENCE.value])))
    equal = [
        parsed
        for parsed in theirs
        if parsed.name in ours
        and all(
            np.array_equal(values, ours[parsed.name][name], equal_nan=True)
            for name, values in _arrays(parsed).items()
        )
    ]
    print(
        f"lz4: {len(equal)} of {len(theirs)} functions, with "
        f"{sum(f.decisions for f in equal):,} decisions, are equal in every feature."
    )
    return len(equal) == len(theirs)


def _check_objects(root: pathlib.Path) -> bool:
    os.environ["SOURCE_DATE_EPOCH"] = "0"  # Else __TIME__ would differ.
    compiler = compiler_lib.find(None, [], _SECONDS_A_MODULE)

    def is_same(item: module.Module, children: processes.Processes) -> bool:
        objects = set()
        for one in (compiler, compiler.plain()):
            with tempfile.TemporaryDirectory() as scratch:
                done = one.compile(
                    item, pathlib.Path(scratch), children, log="decisions"
                )
                assert bool(done.logs) == bool(one.plugin)
                objects.add(done.object_file.read_bytes())
        if len(objects) > 1:
            print(f"{item.directory / item.name} differs.")
        return len(objects) == 1

    modules = [
        m for p in projects.load() for m in loading.load(p.sources(root)).modules
    ]
    with workers.EVERY_CORE.in_order(is_same, modules) as results:
        same = sum(results)
    print(f"{same} of {len(modules)} objects are byte-identical.")
    return same == len(modules)


def main(_: list[str]) -> None:
    checks = {
        "split": _check_split,
        "ranges": _check_ranges,
        "lz4": _check_lz4,
        "objects": _check_objects,
    }
    if not set(_CHECKS.value) <= set(checks):
        raise app.UsageError(f"--checks takes {', '.join(checks)}.")
    if failed := [n for n in _CHECKS.value if not checks[n](pathlib.Path(_ROOT.value))]:
        sys.exit(f"error: these checks failed: {', '.join(failed)}.")


if __name__ == "__main__":
    launching.run(main)
