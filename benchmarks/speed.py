"""Times training beside two plain models, and then each command and API call.

    python -m benchmarks.speed

The first table trains reference.gin on the bundled traces. plain_model.py describes
its rivals, which are given their batches ready-made and are not charged for tracing.

The second has the seconds of each call on a small and a large test project, and their
ratio to the least work that the call needs. It takes clang, and valgrind for `compare`.
"""

import collections
import json
import os
import pathlib
import shlex
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Sequence
from concurrent import futures

from absl import flags
from pyarrow import compute, csv

from benchmarks.suite import programs
from compiler_opt.base import errors, workers
from compiler_opt.clang import compiler as compiler_lib
from compiler_opt.corpus import loading
from scripts import launching, projects

_ONLY = flags.DEFINE_list("only", [], "Names of calls, or `training`. Default: all.")
_ROUNDS = flags.DEFINE_integer("rounds", 1, "Each figure is the median of so many.", 1)

_PROJECTS = "libdeflate", "libraw"
_TRACE, _LABELS = "my.tfrecord.gz", "labels.csv"
_UNPACK = f"import gzip, numpy; gzip.open('{_TRACE}').read()"
_API = "from compiler_opt import api; "
_ENCODER = "api.load_encoder('pretrained-general')"
_ENCODE = f"e.encode(f.padded(16)) for f in api.read_trace('{_TRACE}', ranges=True)"
_ONE_EPOCH = "--gin_bindings=train.epochs=1 --root_dir={out}"
_PRETRAINED = "--policy_path=pretrained"
_WORKLOAD = "--build={build} --run={run}"

# By the least work, each call: a command's flags, or Python's after -c.
_CALLS = {
    "starting Python": {
        "flags": _PRETRAINED,
        "api.load_encoder": f'-c "{_API}{_ENCODER}"',
    },
    "unpacking the trace": {
        "inspect_trace": f"--trace={_TRACE}",
        "generate_vocab": f"--input={_TRACE} --output_dir={{out}}",
        "embed --trace": f"--trace={_TRACE} --output={{out}}.parquet",
        "api.read_trace": f"-c \"{_API}[*api.read_trace('{_TRACE}')]\"",
        "api.Encoder.encode": f'-c "{_API}e = {_ENCODER}; [{_ENCODE}]"',
    },
    "importing TensorFlow": {
        "train_semisupervised": f"--trace={_TRACE} {_ONE_EPOCH}",
        "train_semisupervised --labels": f"--trace={_TRACE} --labels={_LABELS} "
        "--warm_start=pretrained-general --root_dir={out}",
        "evaluate": f"--root_dir=pretrained --trace={_TRACE}",
        "report": f"--root_dir=pretrained --trace={_TRACE} --output={{out}}.html",
        "export_encoder": "--root_dir=pretrained --output_dir={out}",
        "probe": f"--trace={_TRACE} --representation=encoder",
        "api.load_layer and export": f'-c "{_API}import sys; '
        "api.export(api.load_layer('pretrained'), sys.argv[1])\" {out}",
    },
    "compiling": {
        "generate_default_trace": "--data_path={code} --output_path={out}.tfrecord.gz",
        "embed --data_path": "--data_path={code} --output={out}.parquet",
        "api.embed": f'-c "{_API}import sys; api.embed(sys.argv[1])" {{code}}',
        "setup_mlgo": "--data_path={code} --output_dir={out}",
        "train_policy": "--warm_start=pretrained --data_path={code} --root_dir={out} "
        "--gin_bindings=improvement.rounds=1",
        "evaluate_policy": f"{_PRETRAINED} --data_path={{code}}",
        "explain": f"{_PRETRAINED} --data_path={{code}}",
        "compare": f"{_PRETRAINED} {_WORKLOAD} --rounds=10",
        "tune": f"{_WORKLOAD} --max_trials=100 --rounds=10 --root_dir={{out}}",
        "clang with flags": "",
        "cc": "",
    },
}
_LEAST = {
    "starting Python": "pass",
    "unpacking the trace": _UNPACK,
    "importing TensorFlow": f"{_UNPACK}; import tensorflow, keras",
}
_OURS = sys.executable, "-m", "compiler_opt"


def _run(command: Sequence[str], folder: pathlib.Path) -> tuple[str, float]:
    """Runs a command, and returns what it printed and its peak gigabytes."""
    with tempfile.TemporaryFile("w+") as output, tempfile.TemporaryFile("w+") as log:
        with subprocess.Popen(command, cwd=folder, stdout=output, stderr=log) as child:
            _, status, usage = os.wait4(child.pid, 0)
        output.seek(0), log.seek(0)
        if status:
            raise errors.UserError(f"{shlex.join(command)} failed: {log.read()}")
        unit = 1 if sys.platform == "darwin" else 1024
        return output.read(), usage.ru_maxrss * unit / 1e9


def _train(name: str, scratch: pathlib.Path) -> tuple[float, float]:
    """Returns the decisions a second and the peak gigabytes of one implementation."""
    here = pathlib.Path()
    if name != "ours":
        speed, peak = _run([sys.executable, "-m", "benchmarks.plain_model", name], here)
        return float(speed), peak
    root = pathlib.Path(tempfile.mkdtemp(dir=scratch))
    words = "--gin_files=reference.gin", "--trace=traces", f"--root_dir={root}"
    bindings = [f"--gin_bindings={b}" for b in ("train.epochs=3", "data.ranges=False")]
    _, peak = _run([*_OURS, "train_semisupervised", *words, *bindings], here)
    _, *epochs = map(json.loads, (root / "metrics.jsonl").read_text().splitlines())
    return statistics.harmonic_mean([e["decisions_per_second"] for e in epochs]), peak


def _compare_training(scratch: pathlib.Path) -> None:
    runs = collections.defaultdict(list)
    # The rivals run before and after, in case the machine's pace drifts.
    for name in ("dense", "padded", "ours", "padded", "dense") * _ROUNDS.value:
        runs[name].append(_train(name, scratch))
    speeds = {name: statistics.median(s for s, _ in runs[name]) for name in runs}
    print(f"{'':7}decisions/s  peak memory  times padded")
    for name, speed in speeds.items():
        peak, ratio = max(peak for _, peak in runs[name]), speed / speeds["padded"]
        print(f"{name:7}{speed:>11.1f}{peak:>10.1f} GB{ratio:>14.2f}")


class _Project:
    """A project's code, workload, trace and labels, to time calls on."""

    def __init__(self, program: programs.Program, folder: pathlib.Path) -> None:
        self._program, self._folder = program, folder
        [listed] = [one for one in projects.load() if one.name == program.name]
        listed.configure(program.sources)
        self._clang = compiler_lib.find(None, [], 600).clang.path
        self._flags = shlex.split(self._ours("flags", _PRETRAINED))
        code = f"--data_path={program.sources}"
        self._ours(
            "generate_default_trace", code, "--ranges", f"--output_path={_TRACE}"
        )
        self._ours(
            "embed", f"--trace={_TRACE}", "--columns=line", f"--output={_LABELS}"
        )
        rows = csv.read_csv(folder / _LABELS)
        is_early = compute.less(rows["range"], 20)
        csv.write_csv(rows.append_column("is_early", is_early), folder / _LABELS)

    def _ours(self, *words: str) -> str:
        return _run([*_OURS, *words], self._folder)[0]

    def _compile(self, *compiler: str) -> None:
        modules = loading.load(self._program.sources).modules
        ending = "-w", "-c", "-o", os.devnull
        commands = [[*compiler, *module.arguments(), *ending] for module in modules]
        with futures.ThreadPoolExecutor(workers.default_count()) as pool:
            [*pool.map(_run, commands, [module.directory for module in modules])]

    def seconds(self, name: str, arguments: str = "") -> float:
        """Times a call, or a piece of least work."""
        started = time.perf_counter()
        if name in _LEAST:
            _run([sys.executable, "-c", _LEAST[name]], self._folder)
        elif name == "compiling":
            self._compile(self._clang)
        elif name == "clang with flags":
            self._compile(self._clang, *self._flags)
        elif name == "cc":
            self._compile(*_OURS, "cc", _PRETRAINED, "--", self._clang)
        else:
            places = vars(self._program.commands("profile")) | {
                "code": self._program.sources,
                "out": pathlib.Path(tempfile.mkdtemp(dir=self._folder), "out"),
            }
            words = [word.format_map(places) for word in shlex.split(arguments)]
            start = [sys.executable] if words[0] == "-c" else [*_OURS, name.split()[0]]
            _run([*start, *words], self._folder)
        return time.perf_counter() - started


def _time_calls(calls: dict[str, dict[str, str]], scratch: pathlib.Path) -> None:
    found = {
        program.name: _Project(program, pathlib.Path(tempfile.mkdtemp(dir=scratch)))
        for program in programs.load(_PROJECTS)
    }
    print(f"\n{'':32}{''.join(f'{name:>18}' for name in found)}{'together':>10}")
    for least, own in calls.items():
        times = collections.defaultdict(list)
        rows = {least: ""} | own
        for project in [*found.values()] * _ROUNDS.value:
            for name, arguments in rows.items():
                times[name, project].append(project.seconds(name, arguments))
        medians = {
            name: [statistics.median(times[name, one]) for one in found.values()]
            for name in rows
        }
        for name, seconds in medians.items():
            pairs = zip(seconds, medians[least], strict=True)
            cells = "".join(f"{s:>8.2f} s{s / floor:>7.2f}x" for s, floor in pairs)
            title = name if name == least else f"  {name}"
            together = sum(seconds) / sum(medians[least])
            print(f"{title:32}{cells}{together:>9.3f}x", flush=True)


def main(_: list[str]) -> None:
    names = ["training", *(name for own in _CALLS.values() for name in own)]
    if not (wanted := set(_ONLY.value or names)) <= set(names):
        raise errors.UserError(f"--only takes some of {', '.join(names)}.")
    calls = {
        least: kept
        for least, own in _CALLS.items()
        if (kept := {name: own[name] for name in own if name in wanted})
    }
    with tempfile.TemporaryDirectory() as scratch:
        if "training" in wanted:
            _compare_training(pathlib.Path(scratch))
        if calls:
            _time_calls(calls, pathlib.Path(scratch))


if __name__ == "__main__":
    launching.run(main)
