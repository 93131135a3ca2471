"""The launcher, as a build runs it."""

import hashlib
import json
import os
import shlex
import shutil
import signal
import subprocess
import sys

import pytest

from compiler_opt.runtime import policy_files
from tests import compiling, helpers


@pytest.fixture
def launcher(compiler):
    def words(policy=helpers.POLICY):
        ours = [sys.executable, "-m", "compiler_opt", "cc", f"--policy_path={policy}"]
        return [*ours, "--", compiler.clang.path]

    return words


@pytest.fixture
def run(tmp_path):
    def run(*command, **options):
        return subprocess.run(
            list(map(str, command)),
            capture_output=True,
            timeout=120,
            cwd=tmp_path,
            **options,
        )

    return run


def one_error(result, *parts):
    lines = result.stderr.decode().splitlines()
    assert result.returncode
    assert len(lines) == 1 and lines[0].startswith("error: "), lines
    assert all(str(part) in lines[0] for part in parts), lines


@pytest.mark.parametrize("policy", ["pretrained", "random"])
def test_a_program_built_with_a_policy_is_correct(compiler, launcher, run, policy):
    flags = "-O2", "-mllvm", "-verify-machineinstrs", compiling.ROUND_TRIP
    built = run(*launcher(policy), *flags, "-w", "-lm", "-o", "program")
    assert (built.returncode, built.stdout, built.stderr) == (0, b"", b"")
    data = (helpers.ROOT / "LICENSE").read_bytes()
    size, digest = run("./program", input=data, check=True).stdout.decode().split()
    assert digest == hashlib.sha256(data).hexdigest()
    assert int(size) < 0.7 * len(data)
    ours, plain = (
        run(*words, *flags, "-S", "-o-", check=True).stdout
        for words in (launcher(policy), [compiler.clang.path])
    )
    assert ours != plain


def test_make_in_parallel_gives_the_same_object_each_time(launcher, run, tmp_path):
    compiling.put(tmp_path / "a.c")
    rules = "all: 1.o 2.o 3.o\n1.o 2.o 3.o:\n\t$(CC) -O2 -Werror -MMD -c a.c -o $@\n"
    compiling.put(tmp_path / "Makefile", rules)
    result = run("make", "-j3", f"CC={shlex.join(launcher())}")
    assert (result.returncode, result.stderr) == (0, b"")
    assert len({(tmp_path / f"{n}.o").read_bytes() for n in "123"}) == 1
    assert (tmp_path / "1.d").read_text() == "1.o: a.c\n"


@pytest.mark.parametrize(
    "arguments",
    [
        ["-O2", "-E", "a.c"],
        ["-O2", "-O0", "-S", "-o-", "a.c"],
        ["-O2", "-S", "-emit-llvm", "-o-", "a.c"],
        ["-O2", "-S", "-o-", "-Wall", "-x", "c", "-"],
        ["-O2", "-c", "broken.c"],
        ["-O2", "-Werror", "missing.o"],
        ["--help"],
    ],
    ids=" ".join,
)
def test_what_has_no_decisions_passes_through(
    compiler, launcher, run, tmp_path, arguments
):
    compiling.put(tmp_path / "a.c")
    compiling.put(tmp_path / "broken.c", "int f(void) { return x; }")
    ours, plain = (
        run(*words, *arguments, input=b"int f(void) { int unused; return 1; }")
        for words in (launcher(), [compiler.clang.path])
    )
    assert plain.stdout or plain.stderr
    assert vars(ours) | {"args": None} == vars(plain) | {"args": None}


def test_flags_that_only_the_real_command_can_read_keep_the_policy(launcher, run):
    def assembly(*flags, **options):
        rest = "-S", "-o-", "-w", compiling.ROUND_TRIP
        return run(*launcher("random"), *flags, *rest, check=True, **options).stdout

    reading, writing = os.pipe()
    os.write(writing, b"-O2")
    os.close(writing)
    with open(reading):
        assert assembly(f"@/dev/fd/{reading}", pass_fds=[reading]) == assembly("-O2")


def test_lto_is_warned_of_even_in_a_response_file(launcher, run, tmp_path):
    compiling.put(tmp_path / "flags", "-O2 -flto=thin")
    result = run(*launcher(), "@flags", "-c", compiling.PRESSURE, "-o", "a.o")
    assert result.returncode == 0
    assert result.stderr.startswith(b"warning: with -flto")
    assert (tmp_path / "a.o").read_bytes().startswith(b"BC")
    undone = run(*launcher(), "@flags", "-fno-lto", "-c", compiling.PRESSURE)
    assert (undone.returncode, undone.stderr) == (0, b"")


def test_it_imports_no_tensorflow(launcher, run):
    python, *rest = launcher()
    result = run(python, "-X", "importtime", *rest, "-O2", "-c", compiling.PRESSURE)
    assert result.returncode == 0
    imported = {line.split()[-1] for line in result.stderr.decode().splitlines()}
    assert "ai_edge_litert" in imported
    assert not imported & {"tensorflow", "keras", "gin"}


def test_another_target_is_refused(launcher, run, tmp_path):
    arm = "--target=aarch64-linux-gnu", "-O2", "-c", compiling.PRESSURE
    one_error(run(*launcher(), *arm, compiling.VECTORS), "x86_64", "aarch64")
    assert list(tmp_path.iterdir()) == []


def test_another_llvms_numbers_are_matched_by_name(launcher, run, tmp_path):
    """The encoder's own numbers are kept, so any other name must change the code."""
    arguments = "-O2", "-S", "-o-", compiling.ROUND_TRIP, "-w"
    expected = run(*launcher(), *arguments, check=True).stdout

    def changed(edit):
        folder = shutil.copytree(helpers.POLICY, tmp_path / "p", dirs_exist_ok=True)
        for path in (folder / "encoder/metadata.json", folder / "metadata.json"):
            stored = json.loads(path.read_text()) | {"llvm_version": "19.1.7"}
            if "opcode_numbers" in stored:
                stored["opcode_numbers"] = edit(stored["opcode_numbers"])
            else:
                stored["sha256"] = policy_files.checksums(folder)
            path.write_text(json.dumps(stored))
        return run(*launcher(folder), *arguments)

    assert changed(dict).stdout == expected
    swapped = changed(lambda old: dict(zip(reversed(old), old.values(), strict=True)))
    assert swapped.returncode == 0 and swapped.stdout != expected
    one_error(
        changed(lambda old: {f"#{n}": n for n in old.values()}), "19.1.7", "names"
    )


@pytest.mark.parametrize("name", ["model.tflite", "encoder/columns.tflite"])
def test_a_damaged_policy_is_refused(launcher, run, tmp_path, name):
    folder = shutil.copytree(helpers.POLICY, tmp_path / "policy")
    (folder / name).write_bytes((folder / name).read_bytes()[:-9])
    one_error(run(*launcher(folder), "-E", compiling.PRESSURE), folder / name)


def test_misuse_gets_one_message(launcher, run):
    *ours, _, clang = launcher()
    one_error(run(*ours), "no compiler")
    one_error(run(*ours, clang, "-O2"), "-- CLANG")
    one_error(run(*ours, "--", "no-such-clang"), "no-such-clang")
    one_error(run(*ours, "--", "ccache", clang), "ccache")
    one_error(run(*launcher("nowhere"), "--version"), "nowhere", "not a policy")
    one_error(run(*launcher(helpers.ENCODER), "--version"), "train_policy --encoder")


def test_a_signal_reaches_the_compiler_and_shows_in_the_status(launcher, tmp_path):
    command = [*launcher(), "-O2", "-v", "-c", "-x", "c", "-", "-o", tmp_path / "a.o"]
    pipes = {"stdin": subprocess.PIPE, "stderr": subprocess.PIPE}
    with subprocess.Popen(command, **pipes) as process:
        assert any(b"End of search list" in line for line in process.stderr)
        process.terminate()
        assert process.wait(60) in (-signal.SIGTERM, 128 + signal.SIGTERM)
    assert compiling.processes_naming(tmp_path) == []
