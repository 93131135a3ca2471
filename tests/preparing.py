"""Starts TensorFlow, and has the fixtures that every test may use."""

import functools
import gc
import json
import math
import os
import shlex
import shutil
import subprocess

import gin
import hypothesis
import psutil
import pytest

from compiler_opt.base import files
from compiler_opt.clang import compiler as compiler_lib
from tests import hurrying

hurrying.start_tensorflow()

import tensorflow as tf  # noqa: E402

pytest.register_assert_rewrite("tests.compiling", "tests.helpers")

from compiler_opt.export import exporter  # noqa: E402
from compiler_opt.trace import reading  # noqa: E402
from tests import compiling, helpers, sharing  # noqa: E402

# Two devices stand in for the replicas of a TPU.
tf.config.set_visible_devices([], "GPU")
tf.config.set_logical_device_configuration(
    tf.config.list_physical_devices("CPU")[0],
    [tf.config.LogicalDeviceConfiguration()] * 2,
)

hypothesis.settings.register_profile(
    "seeded", derandomize=True, database=None, deadline=None, max_examples=60
)
hypothesis.settings.load_profile("seeded")


def pytest_sessionfinish():
    gc.freeze()  # Or pytest and Python would search all the graphs for garbage.


@pytest.fixture(scope="session")
def common(tmp_path_factory):
    """A folder that all the workers of one pytest run have in common."""
    own = tmp_path_factory.getbasetemp()
    return own.parent if "PYTEST_XDIST_WORKER" in os.environ else own


@pytest.fixture(autouse=True)
def _no_settings_from_other_tests():
    gin.clear_config()


@pytest.fixture(scope="session", autouse=True)
def _no_lines_that_depend_on_the_clock():
    """Any pause would make a reader show its progress, beside what a test expects."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(reading, "QUIET_SECONDS", math.inf)
        yield


@pytest.fixture
def sketched_exports(monkeypatch):
    """For a test that trains, and never runs what is exported."""
    monkeypatch.setattr(exporter, "Exporter", sharing.SketchingExporter)


@pytest.fixture
def examples():
    """The real compact fixture, for a test to change."""
    return helpers.read(helpers.COMPACT)


@pytest.fixture(scope="session")
def training():
    """A tiny untrained run on the compact fixture. Do not train it."""
    return helpers.prepare(helpers.COMPACT)


@pytest.fixture(scope="session")
def batch(training):
    return next(training.pipeline.batches(seed=1))


@pytest.fixture(scope="session")
def trained(common):
    """A run that the command made in a process of its own: its folder and output."""
    root, printed = common / "trained" / "a rün [1]", common / "trained.json"
    with files.locked(common / "trained.lock", wait=True):
        if not printed.exists():
            result = helpers.python(
                helpers.ROOT / "train_semisupervised.py",
                "--gin_files=gin_configs/tiny.gin",
                *helpers.bind(*helpers.TRAINED),
                f"--trace={helpers.COMPACT}",
                f"--root_dir={root}",
            )
            printed.write_text(json.dumps(vars(result)))
    result = subprocess.CompletedProcess(**json.loads(printed.read_text()))
    assert result.returncode == 0, result.stderr
    return root, result


@pytest.fixture(scope="session")
def lean_run(common):
    """A run of helpers.LEAN that nothing stopped, with sketched exports."""
    root = common / "lean"
    with (
        files.locked(common / "lean.lock", wait=True),
        pytest.MonkeyPatch.context() as patch,
    ):
        patch.setattr(exporter, "Exporter", sharing.SketchingExporter)
        if not root.exists():
            flags = helpers.bind(*helpers.TRAINED, *helpers.LEAN)
            assert helpers.train(helpers.COMPACT, root, *flags) == 0
    return root


@pytest.fixture
def export(trained, tmp_path):
    """A copy of that run's best export, for a test to change."""
    return shutil.copytree(trained[0] / "encoder" / "best", tmp_path / "export")


@pytest.fixture(scope="session")
def compiler(newest_clang, common, tmp_path_factory, pytestconfig):
    """The newest clang, with a plugin built once a run, outside the user's cache."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("XDG_CACHE_HOME", str(common / "cache"))
        path = newest_clang.path
        if sanitizer := pytestconfig.getoption("sanitize"):
            folder = tmp_path_factory.mktemp("sanitizing")
            path = str(compiling.sanitizing(newest_clang, sanitizer, folder))
        yield compiler_lib.find(path, [], 120)


@pytest.fixture(scope="session")
def valgrind(tmp_path_factory):
    """Hides glibc's debug files from it, since reading them is half of each run."""
    real, folder = compiling.needs("valgrind"), tmp_path_factory.mktemp("valgrind")
    for library in psutil.Process().memory_maps():
        if (name := os.path.basename(library.path)) in ("libc.so.6", "libm.so.6"):
            unnamed = "--remove-section=.note.gnu.build-id", library.path, folder / name
            subprocess.run(["objcopy", *unnamed], check=True)
    words = shlex.quote(str(folder)), shlex.quote(real)
    compiling.script(
        folder / "valgrind", 'LD_LIBRARY_PATH={} exec {} "$@"'.format(*words)
    )
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("PATH", str(folder), prepend=os.pathsep)
        yield


@pytest.fixture(scope="session")
def flags(compiler):
    """Runs `compiler-opt flags`, and returns the words that it printed."""

    @functools.cache
    def run(policy="pretrained", *further):
        result = compiling.flags(
            policy, f"--clang_path={compiler.clang.path}", *further
        )
        assert result.returncode == 0, result.stderr
        return shlex.split(result.stdout)

    return run


@pytest.fixture
def run(tmp_path):
    """Runs a command in the test's folder, and keeps what it prints."""

    def run(*command, **options):
        return subprocess.run(
            list(map(str, command)),
            capture_output=True,
            timeout=120,
            cwd=tmp_path,
            **options,
        )

    return run


@pytest.fixture
def guided(compiler, run, tmp_path):
    """The command that builds a real program with its profile."""
    command = compiler.clang.path, "-O2", "-w", compiling.ROUND_TRIP, "-lm"
    run(*command, "-fprofile-generate", check=True)
    run("./a.out", input=(helpers.ROOT / "LICENSE").read_bytes(), check=True)
    merger = compiler.clang.tool("llvm-profdata")
    run(merger, "merge", *tmp_path.glob("*.profraw"), "-o", "p", check=True)
    return *command, "-fprofile-use=p"


@pytest.fixture
def collect(compiler, tmp_path_factory):
    """Runs generate_default_trace, and returns the records, or None if it failed."""

    def run(data_path, *flags):
        run.path = tmp_path_factory.mktemp("collected") / "trace.tfrecord.gz"
        status = helpers.command(
            "generate_default_trace",
            f"--data_path={data_path}",
            f"--output_path={run.path}",
            f"--clang_path={compiler.clang.path}",
            *flags,
        )
        assert list(run.path.parent.iterdir()) == ([] if status else [run.path])
        return None if status else helpers.read(run.path)

    return run
