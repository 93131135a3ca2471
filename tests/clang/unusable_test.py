import shlex

import pytest

from compiler_opt.clang import arguments
from compiler_opt.corpus import loading
from tests import compiling


def database(folder, flags):
    command = f"gcc -O2 {flags} -c {shlex.quote(str(compiling.PRESSURE))}"
    entry = {"directory": ".", "file": str(compiling.PRESSURE), "command": command}
    return compiling.put(folder / "compile_commands.json", [entry])


@pytest.mark.slow
@pytest.mark.parametrize(
    ("kept", "unusable"),
    [
        ("--target=aarch64-linux-gnu", "-mabi=lp64"),
        ("-march=haswell", "-mtune=intel"),
        ("-ftabstop=8", "-flto=8"),
        ("-mllvm -inline-threshold=9", "-mllvm -gone=9"),
        ("-Xclang -fno-pch-timestamp", "-Xclang -gone"),
        ("", "-fprofile-use"),
        ("", "-fauto-profile=compile_commands.json"),
        ("", "-include-pch gone.pch"),
        ("", "-ivfsoverlay gone.yaml"),
        ("", "--specs nano.specs"),
        ("", "-fsanitize=bounds-strict"),
    ],
)
def test_only_the_flag_at_fault_is_left_out(compiler, tmp_path, caplog, kept, unusable):
    done = compiling.build(
        compiler, tmp_path, source=database(tmp_path, f"{kept} {unusable}")
    )
    assert done.dropped_flags == (unusable,)
    assert done.allocations()
    assert ("cannot read that profile" in caplog.text) == ("profile" in unusable)


@pytest.mark.parametrize("flags", ["--target=z80-none", "-include gone.h"])
def test_what_makes_the_compilation_is_never_left_out(collect, tmp_path, capsys, flags):
    assert collect(database(tmp_path, flags)) is None
    assert "Leaving out" not in capsys.readouterr().err


def test_clangs_headers_stand_in_for_gccs_own(compiler, tmp_path):
    compiling.put(tmp_path / "gcc/x86_64-linux-gnu/12/include/stddef.h", "#error gcc")
    compiling.put(tmp_path / "h.h", "#include <stddef.h>")
    private = "-isystem gcc/x86_64-linux-gnu/12/include"
    path = database(tmp_path, f"-nostdinc {private} -include h.h")
    assert compiling.build(compiler, tmp_path, source=path).dropped_flags == (private,)


@pytest.mark.parametrize(
    ("unwanted", "gone"),
    [
        ("-fa", "-fa=1"),
        ("-fab", "-fab"),
        ("-mllvm -b", "-mllvm -b"),
        ("-c-option", "-mllvm -c-option=2"),
        ("-split-file", "-split-file x"),
        ("-D A", "-D A"),
    ],
)
def test_a_deleted_flag_takes_its_value_along(unwanted, gone):
    given = "-fa=1 -mllvm -b -mllvm -c-option=2 -split-file x -D A -D B -fab a.c"
    flags = arguments.flags(unwanted.split(), guess=True)
    assert arguments.deleted(given.split(), flags) == given.replace(gone, "").split()


def test_delete_flags(collect, tmp_path, capsys):
    path = database(tmp_path, "-include gone.h")
    assert collect(path, "--delete_flags=-include", "--delete_flags=-fnowhere")
    assert "warning: --delete_flags: no module has -fnowhere" in capsys.readouterr().err
    assert "gone.h" in loading.load(path).modules[0].arguments()
