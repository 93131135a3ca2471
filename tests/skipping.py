"""When the tests of the compiler skip. It is apart, to be run without TensorFlow."""

import os

import pytest

from compiler_opt.base import errors
from compiler_opt.clang import plugin, toolchain


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport():
    report = yield
    if report.skipped and os.environ.get("CI"):
        report.outcome = "failed"
        report.longrepr = f"In CI a skip is a failure. {report.longrepr[-1]}"
    return report


@pytest.fixture(scope="session")
def newest_clang():
    """Only a missing toolchain skips. A plugin that does not build is a failure."""

    def usable(clang):
        if clang.version[0] < plugin.OLDEST:
            raise errors.UserError(f"{clang.path} is old. {toolchain.INSTALL}")
        clang.plugin_flags()
        return clang

    try:
        return toolchain.choose(None, usable)
    except errors.UserError as error:
        pytest.skip(error.message)
