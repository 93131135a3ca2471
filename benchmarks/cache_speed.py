"""Times a run's start, and its input pipeline alone, with a full cache and without.

python -m benchmarks.cache_speed
"""

import pathlib
import tempfile
import time

from absl import app, flags

from compiler_opt.cli import shared
from compiler_opt.runs import folders

_TRACE = flags.DEFINE_multi_string("trace", ["traces/*.tfrecord.gz"], "The traces.")


def _time(cache_dir: str | None) -> tuple[float, float, int]:
    """Returns the seconds of the start and of a streamed pass, and the decisions."""
    from compiler_opt.training import configuration, devices, setup

    bindings = [f"train.cache_dir = {cache_dir!r}", "data.shuffle_buffer = 8192"]
    configuration.parse(["reference.gin"], bindings)
    unused_folder = folders.RunFolder(pathlib.Path())
    began = time.perf_counter()
    data = setup.prepare(
        setup.Traces(_TRACE.value), unused_folder, devices.local()
    ).pipeline
    data.prepare()
    started = time.perf_counter()
    decisions = sum(int(one.decisions) for one in data.inputs(seed=1))
    return started - began, time.perf_counter() - started, decisions


def main(_: list[str]) -> None:
    shared.start_tensorflow()
    with tempfile.TemporaryDirectory() as folder:
        _time(folder)
        size = sum(path.stat().st_size for path in pathlib.Path(folder).iterdir())
        for name, cache_dir in 2 * [("without", None), ("with", folder)]:
            start, one_pass, decisions = _time(cache_dir)
            speed = decisions / one_pass
            print(f"{name:8}start {start:5.1f} s, {speed:7,.0f} decisions/s")
    print(f"The cache takes {size / decisions / 1000:.1f} kB a decision.")


if __name__ == "__main__":
    app.run(main)
