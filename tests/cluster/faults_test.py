"""Workers that die, hang, join late or do not suit, and commands that are stopped."""

import shlex
import shutil
import signal
import socket
import subprocess
import sys
import time

import pytest

from compiler_opt.cluster import client
from tests import compiling, helpers, local_cluster

SCHEDULER = "DASK_DISTRIBUTED__SCHEDULER__"


@pytest.fixture
def sources(tmp_path):
    """The compile of b.c waits until `release` is called."""
    for name in "acd":
        compiling.put(tmp_path / "sources" / f"{name}.c")
    compiling.hang(tmp_path / "sources" / "b.c")
    return tmp_path / "sources"


def release(sources):
    compiling.put(sources / "empty", "").replace(sources / "pipe")


def start(cluster, sources, trace):
    command = [sys.executable, "-m", "compiler_opt", "generate_default_trace"]
    command += [f"--data_path={sources}", f"--output_path={trace}"]
    return subprocess.Popen(
        [*command, f"--scheduler={cluster.address}"],
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        text=True,
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
    )


def compiler_of(path, worker=None):
    """Waits until a worker that this test started has one."""
    found = compiling.eventually(
        lambda: compiling.descendants_naming(path, worker), 120
    )
    assert found
    return found[0]


@pytest.mark.slow
def test_a_worker_is_killed_one_hangs_and_one_joins_late(collect, sources, tmp_path):
    with local_cluster.running(0, **{f"{SCHEDULER}WORKER_TTL": "2s"}) as cluster:
        worker = cluster.add_worker("--no-nanny")
        command = start(cluster, sources, trace := tmp_path / "trace.gz")
        compiler_of(sources / "b.c", worker).terminate()  # In this order, as Slurm may.
        time.sleep(0.1)
        worker.kill()
        compiler_of(sources / "b.c", worker := cluster.add_worker("--no-nanny"))
        worker.send_signal(signal.SIGSTOP)
        release(sources)
        cluster.add_worker("--no-nanny")
        said, _ = command.communicate(timeout=120)
    assert command.returncode == 0 and "warning" not in said, said
    collect(sources)
    assert trace.read_bytes() == collect.path.read_bytes()


@pytest.mark.slow
def test_ctrl_c_a_kill_and_a_dead_scheduler_leave_no_compiler_and_resume(
    collect, compiler, sources, tmp_path
):
    trace = tmp_path / "trace.gz"
    with local_cluster.running(2) as cluster:
        for stop, status, words in (
            (lambda own: own.send_signal(signal.SIGINT), 130, "error: interrupted."),
            (lambda own: own.kill(), -signal.SIGKILL, ""),
            (lambda _: cluster.scheduler.kill(), 1, "has stopped answering"),
        ):
            command = start(cluster, sources, trace)
            compiler_of(sources / "b.c")
            assert compiling.eventually(lambda: list(tmp_path.glob(".*.parts/*.json")))
            stop(command)
            said, _ = command.communicate(timeout=120)
            assert command.returncode == status and words in said, said
            assert "Traceback" not in said and said.count("error") == bool(words), said
            assert compiling.eventually(lambda: not compiling.processes_naming(sources))
    release(sources)
    with local_cluster.running(1, XDG_CACHE_HOME=str(tmp_path)) as cluster:
        # This worker has no plugin yet, and its build would never end by itself.
        command, cache = start(cluster, sources, trace), tmp_path / "compiler-opt"
        compiler_of(cache).suspend()
        command.send_signal(signal.SIGINT)
        command.communicate(timeout=120)
        assert compiling.eventually(lambda: not compiling.processes_naming(cache))
        shutil.copy(compiler.plugin, cache)
        said, _ = start(cluster, sources, trace).communicate(timeout=120)
    assert "were not compiled again" in said
    collect(sources)
    assert trace.read_bytes() == collect.path.read_bytes()


@pytest.mark.slow
def test_only_the_module_that_kills_its_workers_fails(
    collect, compiler, tmp_path, capsys
):
    for name in ("a", "fatal", "g", "h"):
        compiling.put(tmp_path / "sources" / f"{name}.c")
    real = shlex.quote(compiler.clang.path)
    # Only this test's worker has the mark. Had it died, the parent would be init.
    fatal = f"grep -qzxF {shlex.quote(f'MARK={tmp_path}')} /proc/$PPID/environ"
    body = f'case "$*" in *fatal.c*) {fatal} && kill -9 $PPID; exit;; esac'
    body += f'; exec {real} "$@"'
    flag = f"--clang_path={compiling.script(tmp_path / 'clang', body)}"
    # The one worker has the next module too when it dies.
    variables = {f"{SCHEDULER}ALLOWED_FAILURES": "0", "MARK": str(tmp_path)}
    with local_cluster.running(1, **variables) as cluster:
        found = collect(tmp_path / "sources", flag, f"--scheduler={cluster.address}")
    assert compiling.modules(found) == ["a.c", "g.c", "h.c"]
    said = capsys.readouterr()
    assert "fatal.c: every worker that was given it died" in said.err
    assert "3 with decisions, 0 without, 1 failed" in said.out


@pytest.mark.slow
def test_workers_of_another_release_are_named_and_so_is_a_lack_of_workers(
    collect, tmp_path, capsys
):
    edited = tmp_path / "edited" / "compiler_opt"
    shutil.copytree(
        helpers.ROOT / "compiler_opt",
        edited,
        ignore=shutil.ignore_patterns("pretrained"),
    )
    (edited / "api.py").write_text("")
    compiling.put(tmp_path / "older" / "compiler_opt" / "__init__.py", "")
    with local_cluster.running(0) as cluster:
        flags = f"--scheduler={cluster.address}", "--join_timeout=1"
        assert collect(compiling.PRESSURE, *flags) is None
        assert "has had no worker for 1 s" in capsys.readouterr().err
        for name in ("edited", "older"):
            cluster.add_worker("--no-nanny", PYTHONPATH=str(tmp_path / name))
        assert collect(compiling.PRESSURE, *flags) is None
    said = capsys.readouterr().err
    assert said.count("the worker tcp://127.0.0.1:") == 2 and "collecting" not in said
    assert "cannot take part: it has compiler-opt" in said
    assert "cannot take part: it lacks compiler-opt" in said


@pytest.mark.parametrize(
    "address", ["tcp://127.0.0.1:{}", "127.0.0.1:x", "web://127.0.0.1:{}"]
)
@pytest.mark.parametrize("listens", [False, True])
def test_an_address_without_a_scheduler(collect, capsys, monkeypatch, address, listens):
    monkeypatch.setattr(client, "_CONNECT_SECONDS", 0.3)
    with socket.socket() as other:
        other.bind(("127.0.0.1", 0))
        if listens:
            other.listen()
        flag = f"--scheduler={address.format(other.getsockname()[1])}"
        assert collect(compiling.PRESSURE, flag) is None
    [line] = capsys.readouterr().err.splitlines()
    assert line.startswith(f"error: {flag}: no Dask scheduler answers there")
