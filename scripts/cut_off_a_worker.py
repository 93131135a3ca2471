"""Collects on two workers that share no folder with the command, and cuts one off.

    sudo .venv/bin/python -m scripts.cut_off_a_worker --data_path=corpus/sources/lua

The command and each worker have a network namespace, joined by a bridge. A worker has
an empty folder in place of the corpus, and a cache of its own, so it builds the plugin.
The sources must be refused there, and their bitcode must give the trace of one machine.
"""

import os
import pathlib
import subprocess
import sys
import time
from collections.abc import Sequence

from absl import flags

from compiler_opt.base import errors, files, processes, workers
from compiler_opt.clang import compiler as compiler_lib
from compiler_opt.clang import module
from compiler_opt.corpus import loading
from scripts import launching, local_cluster

_DATA = flags.DEFINE_string("data_path", "corpus/sources/lua", "What to compile.")
_INSIDE = flags.DEFINE_boolean("inside", False, "Set by the script, in its namespace.")

_NETWORK = "10.77.0"
_SECONDS = 900


def _run(*words: object) -> None:
    subprocess.run(list(map(str, words)), check=True)


def _make_bitcode(folder: pathlib.Path) -> None:
    compiler = compiler_lib.find(None, ["-emit-llvm"], _SECONDS).plain()

    def emit(one: module.Module, children: processes.Processes) -> None:
        with files.scratch() as scratch:
            done = compiler.compile(one, scratch, children, log=None)
            files.write_bytes(folder / f"{one.name}.bc", done.object_file.read_bytes())

    with workers.EVERY_CORE.in_order(
        emit, loading.load(pathlib.Path(_DATA.value)).modules
    ) as done:
        list(done)


def _add_worker(
    cluster: local_cluster.Started, number: int, hidden: pathlib.Path
) -> None:
    name, host = f"worker{number}", f"{_NETWORK}.{number + 1}"
    _run("ip", "netns", "add", name)
    _run("ip", "link", "add", name, "type", "veth", "peer", "eth0", "netns", name)
    _run("ip", "link", "set", name, "master", "bridge0", "up")
    _run("ip", "-n", name, "address", "add", f"{host}/24", "dev", "eth0")
    for link in ("lo", "eth0"):
        _run("ip", "-n", name, "link", "set", link, "up")
    # `ip netns exec` makes a mount namespace too.
    hiding = "sh", "-c", 'mount -t tmpfs none "$0" && exec "$@"', str(hidden)
    cluster.add_worker(
        host=host,
        launcher=["ip", "netns", "exec", name, *hiding],
        TMPDIR=str(hidden),
        XDG_CACHE_HOME=str(hidden / "cache"),
    )


def _collecting(data: pathlib.Path, trace: pathlib.Path, *more: str) -> Sequence[str]:
    command = [sys.executable, "-m", "compiler_opt", "generate_default_trace", *more]
    return [*command, "--trials=4", f"--data_path={data}", f"--output_path={trace}"]


def _try(folder: pathlib.Path) -> None:
    bitcode, alone, spread = (
        folder / "bitcode",
        folder / "alone.gz",
        folder / "spread.gz",
    )
    _make_bitcode(bitcode)
    files.write_text(source := folder / "source.c", "int f(int x) { return x; }\n")
    _run(*_collecting(bitcode, alone))
    with local_cluster.running(
        0, host=f"{_NETWORK}.1", DASK_DISTRIBUTED__SCHEDULER__WORKER_TTL="10s"
    ) as cluster:
        for number in (1, 2):
            _add_worker(cluster, number, folder)
        flag = f"--scheduler={cluster.address}"
        refused = processes.run(_collecting(source, spread, flag), _SECONDS)
        print(refused.output, end="")
        if refused.output.count(f"cannot read {source}") != 2:
            raise errors.UserError("the workers without the sources were not named.")
        parts = spread.with_name(f".{spread.name}.parts")
        with subprocess.Popen(_collecting(bitcode, spread, flag)) as command:
            while len([*parts.glob("*.json")]) < 3 and command.poll() is None:
                time.sleep(0.05)
            _run("ip", "link", "set", "worker2", "down")
            print("Cut the second worker off.", flush=True)
        log = files.read_text(cluster.folder / "scheduler0.log")
    if "Worker failed to heartbeat" not in log:
        raise errors.UserError("the scheduler never missed the worker. Use more code.")
    if command.returncode or spread.read_bytes() != alone.read_bytes():
        raise errors.UserError("the cluster did not give the trace of one machine.")
    print(f"The two traces have the same {alone.stat().st_size:,} bytes.")


def main(_: list[str]) -> None:
    if not _INSIDE.value:
        own = [
            sys.executable,
            "-m",
            "scripts.cut_off_a_worker",
            *sys.argv[1:],
            "--inside",
        ]
        os.execvp("unshare", ["unshare", "--net", "--mount", *own])
    _run("mount", "-t", "tmpfs", "none", "/run")  # The namespaces' names go with it.
    _run("ip", "link", "add", "bridge0", "type", "bridge")
    _run("ip", "address", "add", f"{_NETWORK}.1/24", "dev", "bridge0")
    for link in ("lo", "bridge0"):
        _run("ip", "link", "set", link, "up")
    with files.scratch() as folder:
        _try(folder)


if __name__ == "__main__":
    launching.run(main)
