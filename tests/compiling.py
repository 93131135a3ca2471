"""Helpers for the tests that run a real clang."""

import json
import pathlib
import shlex
import subprocess

from compiler_opt.llvm import corpus, processes
from tests import helpers

SOURCES = helpers.ROOT / "tests" / "sources"
PRESSURE = SOURCES / "pressure.c"
VECTORS = SOURCES / "vectors.cpp"
# Apart, as it needs headers, and SOURCES is compiled for every target.
ROUND_TRIP = helpers.ROOT / "tests" / "programs" / "round_trip.c"


def run(compiler, *arguments, **options):
    """Runs the plain clang."""
    command = [compiler.clang.path, *map(str, arguments)]
    subprocess.run(command, check=True, timeout=120, **options)


def put(path, content=None):
    """Writes text, JSON, or by default the source with register pressure."""
    path.parent.mkdir(parents=True, exist_ok=True)
    content = PRESSURE.read_text() if content is None else content
    path.write_text(content if isinstance(content, str) else json.dumps(content))
    return path


def script(path, body):
    put(path, f"#!/bin/sh\n{body}\n").chmod(0o755)
    return path


def fake_clang(path, version, folder, otherwise="exit 1"):
    """A program that describes itself as a clang."""
    banner = shlex.quote(f"clang version {version}\nInstalledDir: {folder}")
    return script(path, f'[ "$1" = --version ] && echo {banner} && exit\n{otherwise}')


def text(example, name):
    value = example.context.feature[name].bytes_list.value[0]
    return value.decode(errors="surrogateescape")


def modules(examples):
    return list(dict.fromkeys(text(example, "module") for example in examples))


def decisions(examples):
    return [example.feature_lists for example in examples]


def snapshot(folder):
    return {
        path: path.is_file() and (path.read_bytes(), path.stat().st_mtime_ns)
        for path in folder.rglob("*")
    }


def processes_naming(path):
    """Returns the running processes that have `path` on their command line."""
    found = []
    for file in pathlib.Path("/proc").glob("[0-9]*/cmdline"):
        try:
            found += [file.parent.name] if bytes(path) in file.read_bytes() else []
        except OSError:
            continue
    return found


def build(compiler, folder, advisor, source=PRESSURE, **options):
    """Compiles one source, with `advisor` deciding."""
    (module,) = corpus.load(source).modules
    folder.mkdir(exist_ok=True)
    return compiler.compile(module, folder, processes.Processes(), advisor, **options)
