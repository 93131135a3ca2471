import pytest

pytest_plugins = ["tests.skipping"]


def pytest_configure(config):
    # The process that only hands out tests need not wait for TensorFlow.
    if not config.getoption("numprocesses"):
        config.pluginmanager.import_plugin("tests.preparing")


def pytest_addoption(parser):
    parser.addoption(
        "--sanitize",
        choices=["address"],
        help="Build the plugin with this sanitizer, and run clang under it.",
    )


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    for item in items:
        if {"trained", "lean_run"} & set(item.fixturenames):
            item.add_marker(pytest.mark.slow)
    # Each worker takes a half, so one has work while the other builds the plugin.
    items.sort(key=lambda item: "compiler" not in item.fixturenames)
