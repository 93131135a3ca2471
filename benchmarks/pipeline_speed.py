"""Times the streamed input pipeline alone, and prints decisions a second as JSON.

    python -m benchmarks.pipeline_speed [THREADS]

It uses reference.gin and a shuffle buffer smaller than the bundled traces. The first
pass, and the preparation of shards before it, are timed apart. against_release.py
also runs this file on an earlier release's package.
"""

import importlib
import json
import pathlib
import sys
import time
from typing import Any

from compiler_opt.cli import shared

_TRACES = [str(pathlib.Path(__file__).parent.parent / "traces" / "*.tfrecord.gz")]
_CONFIG = ["reference.gin"], ["data.shuffle_buffer = 8192"]
_PASSES = 7  # With the first, the epochs of reference.gin.


def _pipeline() -> Any:
    def module(name: str) -> Any:
        return importlib.import_module(f"compiler_opt.{name}")

    devices = module("training.devices").local()
    try:
        prepare, traces = (
            module("pretraining.setup").Training,
            module("data.split").Traces,
        )
        parse, folders = module("pretraining.run").parse_config, module("runs.folders")
    except ModuleNotFoundError:  # Release 0.2.0.
        setup = module("training.setup")
        prepare, traces = setup.prepare, setup.Traces
        parse, folders = (
            module("training.configuration").parse,
            module("base.run_folder"),
        )
    parse(*_CONFIG)
    unused_folder = folders.RunFolder(pathlib.Path())
    return prepare(traces(_TRACES), unused_folder, devices).pipeline


def main(threads: str = "") -> None:
    shared.start_tensorflow()
    pipeline = _pipeline()
    if threads:
        pipeline.threads = int(threads)
    began = time.perf_counter()
    pipeline.prepare()
    speeds = {"preparing": pipeline.decisions / (time.perf_counter() - began)}
    for name, seeds in (("first_pass", [1]), ("later", range(2, 2 + _PASSES))):
        wall, cpu = time.perf_counter(), time.process_time()
        # As each release's loop asks for them: all at once, or one by one.
        calls: Any = [list(seeds)] if hasattr(pipeline, "threads") else seeds
        done = sum(int(one.decisions) for c in calls for one in pipeline.inputs(c))
        speeds[f"{name}_wall"] = done / (time.perf_counter() - wall)
        speeds[f"{name}_cpu"] = done / (time.process_time() - cpu)
    print(json.dumps(speeds))


if __name__ == "__main__":
    main(*sys.argv[1:])
