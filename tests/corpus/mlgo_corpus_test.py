import subprocess

import pytest

from compiler_opt.base import errors
from compiler_opt.corpus import loading
from tests import compiling

DESCRIPTION = "corpus_description.json"
CC1 = ["-cc1", "-triple", "x86_64-linux-gnu", "-emit-obj", "-O2"]
TARGET = "--target=x86_64-linux-gnu"


@pytest.fixture
def folder(compiler, tmp_path):
    """Has the module lib/a.o, whose command names outputs and is not UTF-8."""
    (tmp_path / "lib").mkdir()
    flags = [TARGET, "-O2", "-flto=thin", "-c", compiling.PRESSURE]
    compiling.run(compiler, *flags, "-o", tmp_path / "lib/a.o.bc")
    outputs = "-split-dwarf-file a.dwo -split-dwarf-output a.dwo -dependency-file a.d"
    words = [*CC1, *outputs.split(), "-MT", "a.o", "-main-file-name"]
    (tmp_path / "lib/a.o.cmd").write_bytes("\0".join(words).encode() + b"\0\xff.c\0")
    return tmp_path


def test_commands_and_the_override(collect, folder, capsys):
    described = {"modules": ["lib/a.o", "gone.o"], "has_thinlto": False}
    compiling.put(folder / DESCRIPTION, described)
    before = compiling.snapshot(folder)
    examples = collect(folder)
    assert compiling.snapshot(folder) == before
    assert compiling.modules(examples) == ["lib/a.o"]
    assert "gone.o.cmd: No such file" in capsys.readouterr().err

    (folder / "lib/a.o.cmd").unlink()
    for override, same in ((CC1, True), ([TARGET, "-O2", "-c", "-fPIC"], False)):
        compiling.put(
            folder / DESCRIPTION, described | {"global_command_override": override}
        )
        overridden = collect(folder / DESCRIPTION)
        assert len(overridden) == 2
        assert overridden == examples or not same


def test_flags_of_an_older_llvm_and_of_files_that_are_gone(collect, folder, capsys):
    compiling.put(folder / DESCRIPTION, {"modules": ["lib/a.o"]})
    expected = collect(folder)
    stale = "-mllvm -gone", "-gone-option /value", "-fprofile-sample-use=gone.prof"
    stale += "-fprofile-instrument-use=llvm", "-fprofile-instrument-use-path=gone"
    stale += "-fbasic-block-sections=list=gone", "-mllvm -enable-ml-inliner=release"
    stale += ("-mllvm -regalloc-enable-advisor=release",)
    compiling.put(folder / "lib/a.o.cmd", "\0".join([*CC1, *" ".join(stale).split()]))
    assert collect(folder) == expected
    out, err = capsys.readouterr()
    assert all(flag in out for flag in stale)
    assert "warning: -fprofile-sample-use=gone.prof is left out" in err


def test_thinlto(compiler, collect, folder, capsys):
    compiling.put(folder / DESCRIPTION, {"modules": ["lib/a.o"], "has_thinlto": True})
    assert collect(folder) is None
    assert "a.o.thinlto.bc" in capsys.readouterr().err

    bitcode = folder / "lib/a.o.bc"
    link = [compiler.clang.folder / "llvm-lto2", "run", bitcode, "-o", folder / "out"]
    # Only mix_doubles is used, so the index marks the other functions dead.
    uses = {"mix_integers": "pl", "observe": "", "mix_doubles": "plx", "easy": "pl"}
    link += [f"-r={bitcode},{name},{use}" for name, use in uses.items()]
    subprocess.run([*link, "-thinlto-distributed-indexes"], check=True, timeout=60)
    (folder / "lib/a.o.bc.thinlto.bc").rename(folder / "lib/a.o.thinlto.bc")
    assert "-thinlto-assume-merged" in loading.load(folder).modules[0].arguments()
    examples = collect(folder)
    assert "mix_doubles" in [compiling.text(e, "function") for e in examples]


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ({"modules": []}, 'needs "modules"'),
        ([], 'needs "modules"'),
        ({"modules": ["a"], "has_thinlto": "no"}, "true or false"),
        ({"modules": ["a"], "global_command_override": []}, "not filled in"),
        (
            {"modules": ["a"], "global_command_override": ["<UNSPECIFIED>"]},
            "not filled in",
        ),
        ({"modules": ["a\ud800"]}, "file names"),
    ],
)
def test_a_bad_description(tmp_path, content, message):
    compiling.put(tmp_path / DESCRIPTION, content)
    with pytest.raises(errors.UserError, match=f"{DESCRIPTION}.*{message}"):
        loading.load(tmp_path)
