"""Measures what a Dask cluster costs, with a scheduler and two workers on loopback.

    python -m benchmarks.cluster_speed

First it times generate_default_trace on two local threads and on the two workers, in
turns. Then it collects many modules whose work is trivial, which shows how many one
command can hand out. All but their compile is real: each is packed, has its source
checked on the worker, and is kept as a part.
"""

import functools
import pathlib
import sys
import time

import psutil
from absl import flags

from benchmarks import measuring, trivial_work
from compiler_opt.base import errors, files, processes
from compiler_opt.clang import compiler as compiler_lib
from compiler_opt.clang import module
from compiler_opt.cluster import client
from compiler_opt.collect import collection
from compiler_opt.corpus import loading
from scripts import launching, local_cluster

_PROJECTS = flags.DEFINE_list(
    "projects",
    "zstd,libdeflate,lcms,quickjs,world,charls,astcenc,libraw",
    "Of corpus/sources.",
)
_ROUNDS = flags.DEFINE_integer("rounds", 2, "How often it is collected each way.", 0)
_MODULES = flags.DEFINE_integer("modules", 50_000, "How many trivial ones.", 10)

_SECONDS = 3600


def _compare(address: str, folder: pathlib.Path) -> None:
    corpora = [loading.load(pathlib.Path("corpus/sources", n)) for n in _PROJECTS.value]
    measuring.write_database(folder, [m for c in corpora for m in c.modules])
    ways = {"two threads": "--num_workers=2", "two workers": f"--scheduler={address}"}
    seconds, traces = dict.fromkeys(ways, 0.0), set()
    for name in [*ways] * _ROUNDS.value:
        command = [sys.executable, "-m", "compiler_opt", "generate_default_trace"]
        command += [
            f"--data_path={folder}",
            f"--output_path={folder / 'trace.gz'}",
        ]
        started = time.perf_counter()
        if (result := processes.run([*command, ways[name]], _SECONDS)).status:
            raise errors.UserError(f"{name} failed:{result.ending()}")
        seconds[name] += (taken := time.perf_counter() - started)
        traces.add((folder / "trace.gz").read_bytes())
        print(f"{name}: {taken:.1f} s", flush=True)
    if len(traces) > 1:
        raise errors.UserError("the traces differ.")
    if traces:
        ratio = seconds["two workers"] / seconds["two threads"]
        print(f"The workers take {ratio:.3f} times as long.")


def _hand_out(cluster: local_cluster.Started, folder: pathlib.Path) -> None:
    files.write_text(source := folder / "a.c", "")
    command = functools.partial(module.Translated, ["-O2", f"-I{folder}", str(source)])
    modules = [module.Module(f"{n}.c", folder, command) for n in range(_MODULES.value)]
    recorder = trivial_work.TrivialRecorder(
        compiler_lib.find(None, [], _SECONDS), "trivial"
    )
    pool, summary = client.Cluster(cluster.address, 60), collection.Summary("decisions")
    own, scheduler = psutil.Process(), psutil.Process(cluster.scheduler.pid)
    before = [sum(one.cpu_times()[:2]) for one in (own, scheduler)]
    started, megabytes = time.perf_counter(), []
    with collection.in_parts(modules, recorder, folder, pool, summary) as parts:
        for number, _ in enumerate(parts, start=1):
            if not number % (len(modules) // 10):
                megabytes.append(f"{own.memory_info().rss / 1e6:.0f}")
    rate = len(modules) / (time.perf_counter() - started)
    ours, theirs = (
        1000 * (sum(one.cpu_times()[:2]) - earlier) / len(modules)
        for one, earlier in zip((own, scheduler), before, strict=True)
    )
    print(f"{summary.modules()}; {rate:,.0f} a second.")
    print(f"CPU for a module: {ours:.2f} ms here, and {theirs:.2f} in the scheduler.")
    print(f"The command's megabytes after each tenth: {', '.join(megabytes)}.")


def main(_: list[str]) -> None:
    compiler_lib.find(
        None, [], _SECONDS
    )  # The plugin is built before any clock starts.
    with (
        local_cluster.running(2, PYTHONPATH=str(pathlib.Path.cwd())) as cluster,
        files.scratch() as folder,
    ):
        _compare(cluster.address, folder)
        _hand_out(cluster, folder)


if __name__ == "__main__":
    launching.run(main)
