import functools
import json
import os
import shlex
import shutil
import subprocess

import gin
import hypothesis
import pytest

from compiler_opt.base import errors, files
from compiler_opt.clang import compiler as compiler_lib
from compiler_opt.clang import plugin, toolchain
from compiler_opt.cli import shared

shared.start_tensorflow()

import tensorflow as tf  # noqa: E402

pytest.register_assert_rewrite("tests.compiling", "tests.helpers")

from tests import compiling, helpers  # noqa: E402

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


def pytest_addoption(parser):
    parser.addoption(
        "--sanitize",
        choices=["address"],
        help="Build the plugin with this sanitizer, and run clang under it.",
    )


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    for item in items:
        if "trained" in item.fixturenames:
            item.add_marker(pytest.mark.slow)


@pytest.fixture(scope="session")
def common(tmp_path_factory):
    """A folder that all the workers of one pytest run have in common."""
    own = tmp_path_factory.getbasetemp()
    return own.parent if "PYTEST_XDIST_WORKER" in os.environ else own


@pytest.fixture(autouse=True)
def _no_settings_from_other_tests():
    gin.clear_config()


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


@pytest.fixture
def export(trained, tmp_path):
    """A copy of that run's best export, for a test to change."""
    return shutil.copytree(trained[0] / "encoder" / "best", tmp_path / "export")


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport():
    report = yield
    if report.skipped and os.environ.get("CI"):
        report.outcome = "failed"
        report.longrepr = f"In CI a skip is a failure. {report.longrepr[-1]}"
    return report


@pytest.fixture(scope="session")
def compiler(common, tmp_path_factory, pytestconfig):
    """The newest clang, with a plugin built once a run, outside the user's cache."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("XDG_CACHE_HOME", str(common / "cache"))

        def usable(clang):
            if clang.version[0] < plugin.OLDEST:
                raise errors.UserError(f"{clang.path} is old. {toolchain.INSTALL}")
            clang.plugin_flags()
            return clang

        # Only a missing toolchain skips. A plugin that does not build is a failure.
        try:
            clang = toolchain.choose(None, usable)
        except errors.UserError as error:
            pytest.skip(error.message)
        path = clang.path
        if sanitizer := pytestconfig.getoption("sanitize"):
            folder = tmp_path_factory.mktemp("sanitizing")
            path = str(compiling.sanitizing(clang, sanitizer, folder))
        yield compiler_lib.find(path, [], 120)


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
