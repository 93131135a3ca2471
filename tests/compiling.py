"""Helpers for the tests that run a real clang."""

import contextlib
import ctypes
import hashlib
import io
import json
import os
import pathlib
import platform
import shlex
import shutil
import subprocess
import time

import numpy as np
import psutil
import pytest

from compiler_opt import api
from compiler_opt.base import processes
from compiler_opt.clang import bundle, host, messages, policies
from compiler_opt.corpus import loading
from compiler_opt.runtime import tflite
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


def hang(path):
    """Writes a source that blocks the compiler for ever."""
    put(path, '#include "pipe"')
    os.mkfifo(path.with_name("pipe"))


def eventually(condition, seconds=30):
    deadline = time.monotonic() + seconds
    while not condition() and time.monotonic() < deadline:
        time.sleep(0.02)
    return condition()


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
    """Returns the command lines that have `path` in them, of all running processes."""
    lines = (
        " ".join(p.info["cmdline"] or ()) for p in psutil.process_iter(["cmdline"])
    )
    return [line for line in lines if str(path) in line]


def descendants_naming(path, ancestor=None):
    """Returns those of `ancestor`, or else of this test. Only they may be signalled."""
    found = []
    for process in psutil.Process(ancestor and ancestor.pid).children(recursive=True):
        with contextlib.suppress(psutil.NoSuchProcess):
            found += [process] * (str(path) in " ".join(process.cmdline()))
    return found


@contextlib.contextmanager
def adopting_orphans():
    """Keeps what outlives its parent among the descendants of this test."""
    set_child_subreaper, prctl = 36, ctypes.CDLL(None).prctl
    assert prctl(set_child_subreaper, 1, 0, 0, 0) == 0
    try:
        yield
    finally:
        prctl(set_child_subreaper, 0, 0, 0, 0)


def build(compiler, folder, advisor=None, source=PRESSURE, **options):
    """Compiles one source, with `advisor` having the last word."""
    (module,) = loading.load(source).modules
    folder.mkdir(exist_ok=True)
    return compiler.compile(module, folder, processes.Processes(), advisor, **options)


def with_policy(compiler, policy):
    return policies.load(str(policy)).applied_by(compiler)


class Scripted:
    """An advisor that gives the answers in `script`, by function and step."""

    def __init__(self, script=None):
        self.script = script or {}
        self.questions = []

    def __call__(self, question):
        self.questions.append(question)
        key = question.function, question.step
        return self.script.get(key, host.Answer(question.proposal))


class Reference:
    """Runs a policy with LiteRT's Python interpreter, as the plugin should."""

    def __init__(self, folder):
        self._run = tflite.start((folder / "model.tflite").read_bytes())
        self._run = self._run.get_signature_runner()
        self._encoder = api.load_encoder(folder / "encoder")

    def decide(self, lists, numbering):
        """Returns the column and the logits."""
        present = np.arange(64) < lists["instruction_count"][:, None]
        padded = {name: np.zeros(present.shape) for name in self._encoder.inputs}
        for name, values in padded.items():
            values[present] = lists[name][: present.sum()]
        encoding = self._encoder.encode(padded, numbering)
        outputs = self._run(
            **{
                name: np.resize(
                    encoding if name == "encoding" else lists[name], spec["shape"]
                ).astype(spec["dtype"])
                for name, spec in self._run.get_input_details().items()
            }
        )
        return outputs["index_to_evict"][0], outputs["logits"][0]


def flags(policy, *further, **options):
    command = "-m", "compiler_opt", "flags", f"--policy_path={policy}"
    return helpers.python(*command, *further, **options)


def bundle_of(words):
    """Returns the folder that a compiler's or a linker's flags name."""
    [path] = {word.partition("=")[2] for word in words if word.endswith(bundle.LOADER)}
    return pathlib.Path(path).parent


def one_error(result, *parts):
    lines = os.fsdecode(result.stderr).splitlines()
    assert result.returncode in (1, 2)
    assert len(lines) == 1 and lines[0].startswith("error: "), lines
    assert all(str(part) in lines[0] for part in parts), lines


def check_round_trip(*command):
    """Runs a build of ROUND_TRIP."""
    data = (helpers.ROOT / "LICENSE").read_bytes()
    size, digest = subprocess.check_output(command, input=data, timeout=60).split()
    assert digest.decode() == hashlib.sha256(data).hexdigest()
    assert int(size) < 0.7 * len(data)


def needs(program):
    return shutil.which(program) or pytest.skip(f"{program} is not installed.")


def ccache_hits(variables):
    printed = subprocess.check_output(["ccache", "--print-stats"], env=variables)
    counts = dict(line.split() for line in printed.decode().splitlines())
    return int(counts["direct_cache_hit"]) + int(counts["preprocessed_cache_hit"])


def logs(folder):
    """Returns the readers of the logs in a folder, with the functions that decided."""
    readers = [messages.Log(io.BytesIO(p.read_bytes())) for p in folder.iterdir()]
    return [(log, [f for f in log if f.results["decisions"]]) for log in readers]


def sanitizing(clang, sanitizer, folder):
    """Returns a clang that builds the plugin with a sanitizer, and runs under it."""
    name = {"address": "asan", "thread": "tsan"}[sanitizer]
    asking = f"-print-file-name=libclang_rt.{name}-{platform.machine()}.so"
    runtime = subprocess.check_output([clang.path, asking], text=True).strip()
    if not os.path.isabs(runtime):
        pytest.skip(f"{clang.path} lacks {runtime}: install libclang-rt-22-dev.")
    real, runtime = shlex.quote(clang.path), shlex.quote(runtime)
    return script(
        folder / "clang",
        f"""case "$*" in
  --version) {real} --version; echo Sanitizer: {sanitizer}; exit ;;
  */Loader.cpp*|*/OpcodeTable.cpp*) exec {real} "$@" ;;
  */Plugin.cpp*) exec {real} "$@" -O0 -gline-tables-only -fsanitize={sanitizer} ;;
esac
# Clang frees nothing at its end, and LLVM's own libraries are not instrumented.
export ASAN_OPTIONS=detect_leaks=0 TSAN_OPTIONS=ignore_noninstrumented_modules=1
LD_PRELOAD={runtime} exec {real} "$@"
""",
    )
