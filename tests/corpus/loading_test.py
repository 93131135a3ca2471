import pathlib
import re

import pytest

from compiler_opt.base import errors
from compiler_opt.clang import module
from compiler_opt.corpus import loading
from tests import compiling

MODULES = [module.Module(f"m{n:03}.c", pathlib.Path(), list) for n in range(100)]


def names(path):
    return [module.name for module in loading.load(path).modules]


def test_a_file_a_folder_and_a_glob(tmp_path):
    for name in ("b.cpp", "[x].c", "sub/a.ll", "sub/a.h", ".git/c.c"):
        compiling.put(tmp_path / name, "")
    (tmp_path / "sub" / "loop").symlink_to(tmp_path)
    assert names(tmp_path) == ["[x].c", "b.cpp", "sub/a.ll"]
    assert names(tmp_path / "[x].c") == ["[x].c"]
    assert names(tmp_path / "*.c*") == ["[x].c", "b.cpp"]
    with pytest.raises(errors.UserError, match=r"no file matches .*\*\.bc"):
        names(tmp_path / "*.bc")
    with pytest.raises(errors.UserError, match=r"there is no \.c, .* in .*a\.h"):
        names(tmp_path / "sub/a.h")


def test_shards_divide_a_sample_and_a_larger_sample_holds_a_smaller():
    sample = loading.Selection(sampling_rate=0.07).apply(MODULES)
    assert len(sample) == 7
    assert sample != MODULES[:7]
    assert set(sample) < set(loading.Selection(sampling_rate=0.5).apply(MODULES))
    shards = [loading.Selection(None, 0.07, i, 3).apply(MODULES) for i in range(3)]
    assert list(map(len, shards)) == [3, 2, 2]
    assert set().union(*shards) == set(sample)
    assert len(loading.Selection(sampling_rate=1e-12).apply(MODULES)) == 1


def test_an_empty_selection_is_an_error():
    assert loading.Selection(re.compile("m00")).apply(MODULES) == MODULES[:10]
    with pytest.raises(errors.UserError, match=r"matches no module.*m000\.c"):
        loading.Selection(re.compile("00")).apply(MODULES)
    with pytest.raises(errors.UserError, match="--shard=2/3 is empty"):
        loading.Selection(shard=2, shards=3).apply(MODULES[:2])


def test_bitcode_and_ir(compiler, collect, tmp_path, capsys):
    expected = compiling.decisions(collect(compiling.PRESSURE))
    for flags, name in (("-O2 -c", "a.bc"), ("-O2 -S", "b.ll"), ("-O0 -c", "c.bc")):
        flags = [*flags.split(), "-emit-llvm", compiling.PRESSURE]
        compiling.run(compiler, *flags, "-o", tmp_path / name)
    examples = collect(tmp_path, "--cflags=-Xclang -disable-llvm-passes")
    assert compiling.modules(examples) == ["a.bc", "b.ll"]
    assert compiling.decisions(examples)[:2] == expected
    assert "c.bc, gave no decisions because of -O0" in capsys.readouterr().out
