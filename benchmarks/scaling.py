"""Trains on the bundled traces and on ten times as much: time and memory.

    python -m benchmarks.scaling

The larger set is the bundled traces ten times over, which no longer fit in the
shuffle buffer. Each run is the whole command with reference.gin and no
validation. Times are of the first epoch, and of the whole command.
"""

import pathlib
import shutil
import tempfile
import time

from absl import flags

from benchmarks import measuring
from scripts import launching

_TRACES = flags.DEFINE_string("traces", "traces", "A folder of .tfrecord.gz files.")
_COPIES = 10


def _epoch(traces: pathlib.Path) -> tuple[float, float, float]:
    """Returns the seconds a decision, the peak gigabytes and the command's seconds."""
    began = time.perf_counter()
    [line], memory = measuring.train(
        f"--trace={traces}/*.tfrecord.gz",
        "--gin_files=reference.gin",
        "--gin_bindings=train.epochs=1",
        "--gin_bindings=data.validation_fraction=0",
    )
    return 1 / line["decisions_per_second"], memory, time.perf_counter() - began


def main(_: list[str]) -> None:
    traces = pathlib.Path(_TRACES.value)
    with tempfile.TemporaryDirectory() as scratch:
        for path in traces.glob("*.tfrecord.gz"):
            for copy in range(_COPIES):
                shutil.copyfile(path, pathlib.Path(scratch, f"{copy}-{path.name}"))
        # The small run comes before and after, in case the machine's pace drifts.
        before, large, after = (
            _epoch(traces),
            _epoch(pathlib.Path(scratch)),
            _epoch(traces),
        )
    pace, memory, whole = ((a + b) / 2 for a, b in zip(before, after, strict=True))
    print(f"At {_COPIES} times the traces:")
    print(
        f"an epoch takes {_COPIES * large[0] / pace:.1f} times as long "
        f"({1 / large[0]:,.0f} and {1 / pace:,.0f} decisions/s)"
    )
    print(f"the command takes {large[2] / whole:.1f} times as long ({large[2]:.0f} s)")
    print(
        f"peak memory is {large[1] / memory:.2f} times as high "
        f"({large[1]:.2f} and {memory:.2f} GB)"
    )


if __name__ == "__main__":
    launching.run(main)
