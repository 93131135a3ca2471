"""Times the streamed input pipeline alone, and prints decisions a second as JSON.

    python -m benchmarks.pipeline_speed [THREADS]

It uses reference.gin and a shuffle buffer smaller than the bundled traces. The first
pass, and the preparation of shards before it, are timed apart.
"""

import json
import pathlib
import sys
import time

from compiler_opt.cli import shared

_TRACES = [str(pathlib.Path(__file__).parent.parent / "traces" / "*.tfrecord.gz")]
_PASSES = 7  # With the first, the epochs of reference.gin.


def main(threads: str = "") -> None:
    shared.start_tensorflow()
    from compiler_opt.data import split
    from compiler_opt.pretraining import run, setup
    from compiler_opt.runs import folders
    from compiler_opt.training import devices

    run.parse_config(
        ["reference.gin"], ["data.shuffle_buffer = 8192", "data.ranges = False"]
    )
    unused = folders.RunFolder(pathlib.Path())
    pipeline = setup.Training(split.Traces(_TRACES), unused, devices.local()).pipeline
    if threads:
        pipeline.threads = int(threads)
    began = time.perf_counter()
    pipeline.prepare()
    speeds = {"preparing": pipeline.decisions / (time.perf_counter() - began)}
    for name, seeds in (("first_pass", [1]), ("later", list(range(2, 2 + _PASSES)))):
        wall, cpu = time.perf_counter(), time.process_time()
        done = sum(int(one.decisions) for one in pipeline.inputs(seeds))
        speeds[f"{name}_wall"] = done / (time.perf_counter() - wall)
        speeds[f"{name}_cpu"] = done / (time.process_time() - cpu)
    print(json.dumps(speeds))


if __name__ == "__main__":
    main(*sys.argv[1:])
