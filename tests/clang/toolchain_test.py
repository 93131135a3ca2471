import os
import shlex
import shutil
import subprocess
import sys

import pytest

from compiler_opt.base import errors
from compiler_opt.clang import compiler as compiler_lib
from compiler_opt.clang import opcode_table, plugin, plugin_cache, toolchain
from tests import compiling, helpers

INSTALL = "apt-get install clang-22 llvm-22-dev"
# The least that -fpass-plugin takes.
STUB = """
#if __has_include("llvm/Plugins/PassPlugin.h")
#include "llvm/Plugins/PassPlugin.h"
#else
#include "llvm/Passes/PassPlugin.h"
#endif
extern "C" [[gnu::visibility("default")]] llvm::PassPluginLibraryInfo
llvmGetPassPluginInfo() {
  return {LLVM_PLUGIN_API_VERSION, "", "", [](llvm::PassBuilder &) {}};
}
"""


def find(path=None):
    return compiler_lib.find(path and str(path), [], 60)


def test_no_clang(tmp_path, monkeypatch):
    monkeypatch.setenv("PATH", str(tmp_path))
    with pytest.raises(errors.UserError, match=f"no clang on PATH.*{INSTALL}"):
        find()
    with pytest.raises(errors.UserError, match=f"no program clang-99.*{INSTALL}"):
        find("clang-99")
    with pytest.raises(
        errors.UserError, match=f"gcc is not a working clang.*{INSTALL}"
    ):
        find(compiling.script(tmp_path / "gcc", "echo gcc 12.2.0"))


def test_an_old_clang_and_one_without_headers(tmp_path, monkeypatch):
    monkeypatch.setenv("PATH", str(tmp_path))
    compiling.fake_clang(tmp_path / "clang", "19.1.7", tmp_path)
    with pytest.raises(errors.UserError, match=f"19, which is too old.*{INSTALL}"):
        find()
    compiling.fake_clang(tmp_path / "clang-23", "23.1.0", tmp_path)
    with pytest.raises(errors.UserError, match=r"headers.*apt-get install llvm-23-dev"):
        find()


def test_the_newest_suitable_clang_is_chosen(compiler, tmp_path, monkeypatch, caplog):
    caplog.set_level("INFO")
    compiling.fake_clang(tmp_path / "clang", "9.0.1", tmp_path)
    compiling.fake_clang(tmp_path / "clang-99", "99.0.0", tmp_path)
    (tmp_path / "clang-22").symlink_to(compiler.clang.path)
    monkeypatch.setenv("PATH", str(tmp_path))
    found = find()
    assert (found.clang.path, found.plugin) == (
        str(tmp_path / "clang-22"),
        compiler.plugin,
    )
    assert "clang-99 is unsuitable" in caplog.text
    assert "Building" not in caplog.text


@pytest.fixture
def sources(compiler, tmp_path, monkeypatch):
    """An empty cache, and plugin sources for a test to change."""
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
    copy = shutil.copytree(plugin_cache.SOURCES, tmp_path / "sources")
    monkeypatch.setattr(plugin_cache, "SOURCES", copy)
    return copy


@pytest.mark.parametrize(
    ("source", "message"),
    [
        ("void hidden(); void f() { hidden(); }", r"does not export.*\(_Z6hiddenv\)"),
        ("#error broken", "cannot build"),
        ("", "does not run the plugin"),
        pytest.param(STUB, "does not run the plugin", marks=pytest.mark.slow),
    ],
    ids=["unexported", "broken", "empty", "hook never runs"],
)
def test_a_clang_that_cannot_use_the_plugin(compiler, sources, source, message):
    (sources / "Plugin.cpp").write_text(source)
    with pytest.raises(errors.UserError, match=f"{message}.*{INSTALL}"):
        find(compiler.clang.path)


def test_a_changed_source_or_a_damaged_plugin_is_built_again(
    compiler, sources, tmp_path
):
    def names():
        return opcode_table.read(compiler.clang, "any").names

    for name in ("OLD", "NEW"):
        (sources / "OpcodeTable.cpp").write_text(
            f'extern "C" int puts(const char *); int done = puts("LLVM 1\\n{name}");'
        )
        assert names() == {0: name}
    for library in tmp_path.rglob("*.so"):
        library.write_bytes(library.read_bytes()[:2000])
    assert names() == {0: "NEW"}


def test_a_cache_that_cannot_be_written(compiler, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", os.devnull)
    with pytest.raises(errors.UserError, match="Set XDG_CACHE_HOME"):
        find(compiler.clang.path)


@pytest.mark.slow
def test_processes_that_start_at_once_build_once(compiler, tmp_path):
    calls = tmp_path / "calls"
    wrapper = compiling.script(
        tmp_path / "clang",
        f'echo "$1" >> {shlex.quote(str(calls))}\n'
        f'exec {shlex.quote(compiler.clang.path)} "$@"',
    )
    program = (
        "import sys\n"
        "from compiler_opt.clang import opcode_table, toolchain\n"
        "print(opcode_table.read(toolchain.inspect(sys.argv[1]), 'x86_64').names[0])"
    )
    rivals = [
        subprocess.Popen(
            [sys.executable, "-c", program, wrapper],
            env=os.environ | {"XDG_CACHE_HOME": str(tmp_path)},
            cwd=helpers.ROOT,
            stdout=subprocess.PIPE,
        )
        for _ in range(4)
    ]
    assert [rival.communicate(timeout=120)[0] for rival in rivals] == [b"PHI\n"] * 4
    assert calls.read_text().count("--driver-mode=g++") == 1


@pytest.mark.slow
def test_a_plugin_that_once_worked_is_tried_again_if_it_changes(compiler, sources):
    (sources / "Plugin.cpp").write_text(
        f"""#include <fcntl.h>
        #include <stdio.h>
        #include <stdlib.h>
        int Logs = open(getenv("COMPILER_OPT_LOG"), O_RDONLY);
        int Done = dprintf(openat(Logs, "0", O_CREAT | O_WRONLY, 0600),
                           R"("decisions":1)");
        {STUB}"""
    )
    built = find(compiler.clang.path).plugin
    whole = built.read_bytes()
    built.write_bytes(whole[:2000])
    assert len(find(compiler.clang.path).plugin.read_bytes()) == len(whole)


def test_a_newer_llvm_is_warned_of(compiler, monkeypatch, caplog):
    find(compiler.clang.path)
    assert not caplog.records
    monkeypatch.setattr(plugin, "NEWEST_TESTED", compiler.clang.version[0] - 1)
    assert find(compiler.clang.path).plugin == compiler.plugin
    [record] = caplog.records
    assert record.levelname == "WARNING" and "tested only with" in record.getMessage()


def test_a_newer_llvm_that_cannot_build_the_plugin(compiler, sources, monkeypatch):
    monkeypatch.setattr(plugin, "NEWEST_TESTED", compiler.clang.version[0] - 1)
    (sources / "Plugin.cpp").write_text("#error changed")
    with pytest.raises(errors.UserError, match=r"tested only with.*cannot build"):
        find(compiler.clang.path)


def test_a_relative_path_is_not_looked_for_on_path(tmp_path, monkeypatch):
    for folder, version in ((tmp_path, "22.0.1"), (tmp_path / "bin", "22.0.2")):
        compiling.fake_clang(folder / "clang-22", version, folder)
    monkeypatch.setenv("PATH", str(tmp_path / "bin"))
    monkeypatch.chdir(tmp_path)
    assert toolchain.inspect("./clang-22").version == (22, 0, 1)
    assert toolchain.inspect("clang-22").version == (22, 0, 2)


def test_clang_cl_is_refused_by_name_for_a_corpus(compiler, tmp_path):
    (tmp_path / "clang-cl-22").symlink_to(compiler.clang.path)
    with pytest.raises(errors.UserError, match="is clang-cl, which only"):
        find(tmp_path / "clang-cl-22")
