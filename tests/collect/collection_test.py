import os
import re
import shlex
import signal
import subprocess
import sys

import pytest

from compiler_opt.base import hashing, workers
from compiler_opt.trace import index, records
from tests import compiling, helpers


@pytest.fixture
def project(tmp_path):
    # The first is the slowest, so it finishes out of turn.
    compiling.put(tmp_path / "a.cpp", compiling.VECTORS.read_text())
    for name in "bcd":
        compiling.put(tmp_path / f"{name}.c")
    compiling.put(tmp_path / "empty.c", "")
    return tmp_path


@pytest.mark.slow
def test_the_same_bytes_whatever_the_worker_count(collect, project, capsys):
    examples = collect(project, "--num_workers=1")
    first = collect.path.read_bytes()
    assert compiling.modules(examples) == ["a.cpp", "b.c", "c.c", "d.c"]
    assert capsys.readouterr().out == (
        f"Wrote {helpers.count_decisions(examples):,} decisions of 7 function(s) to "
        f"{collect.path}.\n5 module(s): 4 with decisions, 1 without, 0 failed.\n"
    )
    collect(project, "--num_workers=5")
    assert collect.path.read_bytes() == first


@pytest.mark.slow
def test_filters_shards_and_the_project(collect, project, capsys):
    assert compiling.modules(collect(project, "--shard=1/2")) == ["b.c", "d.c"]
    examples = collect(
        project, "--module_filter=[ab]", "--key_filter=mix_d", "--project=p"
    )
    assert [
        [compiling.text(e, name) for name in ("project", "module", "function")]
        for e in examples
    ] == [["p", "b.c", "mix_doubles"]]
    assert "2 function(s) with decisions did not match" in capsys.readouterr().out
    flags = "--module_filter=[bcd]", "--sampling_rate=0.5"
    assert len(compiling.modules(collect(project, *flags))) == 2


def test_a_name_without_gz_is_not_compressed(collect, tmp_path):
    path = tmp_path / "new" / "plain.tfrecord"
    flags = f"--data_path={compiling.PRESSURE}", f"--output_path={path}"
    assert helpers.command("generate_default_trace", *flags) == 0
    assert records.compression(path) == "plain"
    collect(compiling.PRESSURE)
    assert list(records.read(path)) == list(records.read(collect.path))


@pytest.mark.slow
def test_modules_that_fail_crash_or_hang_do_not_stop_the_rest(
    collect, tmp_path, capsys
):
    compiling.put(tmp_path / "broken.c", "int f() { return nowhere; }")
    compiling.put(tmp_path / "crash.c", "#pragma clang __debug crash\n")
    compiling.hang(tmp_path / "hang.c")
    compiling.put(tmp_path / "sound.c")
    examples = collect(tmp_path, "--compilation_timeout=4", "--num_workers=4")
    assert compiling.modules(examples) == ["sound.c"]
    out, err = capsys.readouterr()
    assert "1 with decisions, 0 without, 1 failed, 1 crashed, 1 timed out." in out
    assert re.search("broken.c: the compiler failed:\n.*undeclared.*'nowhere'", err)
    assert "crash.c: the compiler crashed" in err
    assert "hang.c: it took over 4 s. --compilation_timeout" in err
    assert compiling.processes_naming(tmp_path) == []


def test_no_decisions_is_an_error_that_keeps_the_old_trace(compiler, tmp_path, capsys):
    source = compiling.put(tmp_path / "easy.c", "int f(int x) { return x; }")
    old = compiling.put(tmp_path / "old.gz", "an earlier trace")
    flags = f"--data_path={source}", f"--output_path={old}", "--overwrite"
    assert helpers.command("generate_default_trace", *flags) == 1
    assert re.search("error: .*no decisions.*more code", capsys.readouterr().err)
    assert old.read_text() == "an earlier trace"


def test_a_mistake_in_cflags_is_not_dropped(collect, capsys):
    assert collect(compiling.PRESSURE, "--cflags=-fno-such-flag") is None
    assert "unknown argument: '-fno-such-flag'" in capsys.readouterr().err


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM])
def test_an_interrupt_leaves_only_the_finished_modules(compiler, tmp_path, number):
    sources, scratch = tmp_path / "sources", tmp_path / "scratch"
    compiling.put(sources / "a.c")
    compiling.hang(sources / "b.c")
    scratch.mkdir()
    parts = scratch / ".trace.gz.parts"
    command = [sys.executable, "-m", "compiler_opt", "generate_default_trace"]
    # Without the integrated -cc1, the compiler has a child of its own.
    command += [f"--data_path={sources}", "--cflags=-fno-integrated-cc1"]
    with subprocess.Popen(
        [*command, f"--output_path={scratch / 'trace.gz'}"],
        env=os.environ | {"TMPDIR": str(scratch)},
        cwd=helpers.ROOT,
        stderr=subprocess.PIPE,
        text=True,
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
    ) as process:
        try:
            assert any("collecting: 1/2" in line for line in process.stderr)
            assert compiling.eventually(
                lambda: len(compiling.processes_naming(sources / "b.c")) == 2
            )
        finally:
            process.send_signal(number)
        assert process.communicate(timeout=60)[1] == (
            f"The same command goes on from what is kept in {parts}.\n"
            "error: interrupted.\n"
        )
    assert process.returncode == 130
    assert compiling.eventually(lambda: not compiling.processes_naming(sources))
    assert list(scratch.iterdir()) == [parts] and len(list(parts.iterdir())) == 3


@pytest.mark.slow
def test_a_killed_collection_ends_its_compilers_and_the_next_tidies_up(
    compiler, tmp_path
):
    sources, scratch = tmp_path / "sources", tmp_path / "scratch"
    compiling.hang(sources / "b.c")
    scratch.mkdir()
    command = [sys.executable, "-m", "compiler_opt", "generate_default_trace"]
    options = {"env": os.environ | {"TMPDIR": str(scratch)}, "cwd": helpers.ROOT}

    def flags(data, name):
        return [*command, f"--data_path={data}", f"--output_path={scratch / name}"]

    killed = [*flags(sources, "first.gz"), "--cflags=-fno-integrated-cc1"]
    with subprocess.Popen(killed, **options) as process:
        try:
            assert compiling.eventually(
                lambda: len(compiling.processes_naming(sources / "b.c")) == 2
            )
            rival = flags(compiling.PRESSURE, "first.gz")
            refused = subprocess.run(rival, capture_output=True, text=True, **options)
            assert "another process is writing" in refused.stderr
        finally:
            process.kill()
    assert compiling.eventually(lambda: not compiling.processes_naming(sources))
    assert len(list(scratch.iterdir())) > 1
    subprocess.run(flags(compiling.PRESSURE, "next.gz"), check=True, **options)
    assert list(scratch.iterdir()) == [scratch / "next.gz"]


@pytest.mark.slow
def test_a_killed_collection_resumes_and_ends_with_the_same_bytes(
    collect, tmp_path, capsys
):
    sources, trace = tmp_path / "sources", tmp_path / "out" / "trace.gz"
    header = compiling.put(sources / 'a "\\" folder' / "size.h", "#define SIZE 1")
    compiling.hang(sources / "a.c")  # So the others finish out of turn.
    for name in ("kept", "edited", "damaged"):
        compiling.put(sources / f"{name}.c", f"int {name}(int x) {{ return x * 3; }}")
    compiling.put(sources / "includes.c", "#include <size.h>\nint f() { return SIZE; }")
    flags = "--ranges", f"--cflags=-I{shlex.quote(str(header.parent))}"
    command = "generate_default_trace", f"--data_path={sources}", *flags
    command += f"--output_path={trace}", "--num_workers=2"
    parts = trace.with_name(".trace.gz.parts")
    with subprocess.Popen([sys.executable, "-m", "compiler_opt", *command]) as process:
        finished = compiling.eventually(
            lambda: sum(p.stat().st_size > 0 for p in parts.glob("*.json")) == 4
        )
        process.kill()
    assert finished and not trace.exists()

    compiling.put(sources / "a.c")
    compiling.put(sources / "edited.c", "int edited(int x) { return x * x; }")
    header.write_text("#define SIZE 22")
    (parts / hashing.name("damaged.c")).write_bytes(b"")
    assert helpers.command(*command) == 0
    assert "1 module(s) were not compiled again" in capsys.readouterr().out
    collect(sources, *flags)
    assert trace.read_bytes() == collect.path.read_bytes()
    assert list(trace.parent.iterdir()) == [trace]


@pytest.mark.slow
@pytest.mark.parametrize(
    ("command", "name", "compiles"),
    [
        (["embed"], "out.csv", 1),
        (["evaluate_policy", "--policy_path=random"], "out.json", 3),
    ],
)
def test_other_commands_resume_too(
    compiler, tmp_path, monkeypatch, command, name, compiles
):
    sources, output = tmp_path / "sources", tmp_path / "out" / name
    header = compiling.put(sources / "size.h", "#define SIZE 1")
    compiling.put(sources / "a.c")
    compiling.put(
        sources / "b.c", '#include "size.h"\nint f(int x) { return x + SIZE; }'
    )
    compiling.put(sources / "c.c", "int g(int x) { return x; }")
    command = (
        *command,
        f"--data_path={sources}",
        f"--output={output}",
        "--num_workers=1",
    )
    real, seen, fatal = type(compiler).compile, [], {"c.c"}

    def compile_(self, module, *rest, **options):
        if module.name in fatal:
            raise KeyboardInterrupt
        seen.append(module.name)
        return real(self, module, *rest, **options)

    monkeypatch.setattr(type(compiler), "compile", compile_)
    assert helpers.command(*command) == 130 and not output.exists()
    header.write_text("#define SIZE 22")
    seen.clear()
    fatal.clear()
    assert helpers.command(*command) == 0
    assert seen == ["b.c"] * compiles + ["c.c"] * compiles
    assert all(name in output.read_text() for name in ("a.c", "b.c", "c.c"))
    assert list(output.parent.iterdir()) == [output]


def test_a_shard_without_records_succeeds_unless_all_of_it_failed(collect, tmp_path):
    compiling.put(tmp_path / "broken.c", "int f(")
    compiling.put(tmp_path / "easy.c", "int f(int x) { return x; }")
    assert collect(tmp_path, "--shard=0/3") is None
    assert collect(tmp_path, "--shard=1/3") == collect(tmp_path, "--shard=2/3") == []
    again = f"--data_path={tmp_path}", "--shard=1/3", f"--output_path={collect.path}"
    assert helpers.command("generate_default_trace", *again) == 0
    assert len(index.build([str(collect.path), str(helpers.COMPACT)])) == 20


def test_workers_run_only_so_far_ahead():
    taken = iter(range(10**6))
    with workers.Local(2).in_order(lambda item, _: item, taken) as results:
        assert [next(results) for _ in range(600)] == list(range(600))
    assert next(taken) < 2000
