"""A compile's result holds only for as long as all that it read is the same."""

import dataclasses
import os
import threading

import pytest

from compiler_opt.clang import inputs, module
from tests import compiling

LAST = "la\\st"
SOURCE = """\
#include <stddef.h>
#include <sub/size.h>
#include "quoted.h"
#if __has_include(<optional.h>)
#endif
const char data[] = {
#embed "data.bin"
};
int f(void) { return SIZE + data[0]; }
"""


@pytest.fixture
def top(tmp_path):
    """A project whose path needs each of the escapes of clang's list."""
    top = tmp_path / 'a $#" folder'
    compiling.put(top / "a.c", SOURCE)
    compiling.put(top / "data.bin", "1")
    compiling.put(top / LAST / "sub" / "size.h", "#define SIZE 1")
    compiling.put(top / LAST / "quoted.h", "")
    (top / "first" / "sub").mkdir(parents=True)
    return top


def read_by(compiler, top):
    flags = [f"-I{top / name}" for name in ("absent", "first", LAST)]
    compiler = dataclasses.replace(compiler, cflags=flags)
    done = compiling.build(
        compiler, top.parent / "out", source=top / "a.c", notes_inputs=True
    )
    assert done.output == ""
    return done.inputs


@pytest.mark.parametrize(
    ("name", "difference"),
    [
        ("a.c", "differs"),
        ("data.bin", "differs"),
        (f"{LAST}/sub/size.h", "differs"),
        ("first/sub/size.h", "lacks"),
        ("absent/sub/size.h", "lacks"),
        ("first/stddef.h", "lacks"),
        ("quoted.h", "lacks"),
        (f"{LAST}/optional.h", "lacks"),
    ],
)
def test_an_edit_or_a_header_that_hides_another(compiler, top, name, difference):
    read = read_by(compiler, top)
    compiling.put(top / "first" / "unrelated.h", "")
    (top / "a.c").touch()
    assert read.are_current()
    path = top / name
    before = path.exists() and path.stat()
    compiling.put(path, "2" * (before.st_size if before else 1))
    if before:  # As `cp -p` and `tar` leave it.
        os.utime(path, ns=(before.st_atime_ns, before.st_mtime_ns))
    assert not read.are_current()
    assert str(path) in read.difference() and difference in read.difference()


def test_an_edit_when_clang_lists_no_files(compiler, top):
    (top / "data.bin").rename(top / LAST / "data.bin")
    source = SOURCE.replace('#embed "data.bin"', "#include <embeds.h>")
    compiling.put(top / "a.c", source)
    compiling.put(top / LAST / "embeds.h", '#embed "data.bin"\n')
    read = read_by(compiler, top)
    assert read.difference() is None
    compiling.put(top / LAST / "sub" / "size.h", "#define SIZE 2")
    assert not read.are_current()


def test_a_header_that_is_saved_during_the_compile(compiler, top):
    compiling.put(top / "a.c", '#include <sub/size.h>\n#include "pipe"')
    os.mkfifo(top / "pipe")

    def save():
        with open(top / "pipe", "w"):  # It opens once clang has read the header.
            compiling.put(top / LAST / "sub" / "size.h", "#define SIZE 2")
            compiling.put(top / "plain", "").replace(top / "pipe")

    threading.Thread(target=save, daemon=True).start()
    assert "size.h changed while" in read_by(compiler, top).difference()
    assert compiling.eventually(lambda: read_by(compiler, top).are_current())


def test_a_compile_that_lacks_a_header_says_so_to_a_machine_that_has_it(compiler, top):
    (header := top / LAST / "quoted.h").unlink()
    with inputs.witnessed() as seen, pytest.raises(module.ModuleError) as raised:
        read_by(compiler, top)
    assert "search starts here" not in str(raised.value)
    assert seen[0].difference() is None
    header.touch()
    assert seen[0].difference() == f"it lacks {header}"


def test_the_variables_are_those_that_the_command_had(compiler, tmp_path, monkeypatch):
    ours = compiling.put(tmp_path / "ours" / "x.h", "").parent
    theirs = compiling.put(tmp_path / "theirs" / "x.h", "#error theirs").parent
    source = compiling.put(tmp_path / "a.c", "#include <x.h>")
    own = compiler.environment | {"C_INCLUDE_PATH": str(ours)}
    changed = dataclasses.replace(compiler, environment=own)
    monkeypatch.setenv("CPATH", str(theirs))
    done = compiling.build(changed, tmp_path, source=source, notes_inputs=True)
    assert str(ours / "x.h") in done.inputs.checksums
    assert changed.identity != compiler.identity
