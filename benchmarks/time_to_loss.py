"""Checks that streaks, which make a step faster, also reach a loss sooner.

    python -m benchmarks.time_to_loss

reference.gin trains on three bundled projects, and is validated on the other
two. The target is the validation loss that it reaches without streaks, whose steps
are those of a plain padded model. Times leave out validation and export, and are
interpolated between epochs.
"""

import numpy as np
from absl import flags

from benchmarks import measuring
from scripts import launching

_EPOCHS = flags.DEFINE_integer("epochs", 3, "Of the run without streaks.")
_TRACES = (
    *(f"--trace=traces/{name}.tfrecord.gz" for name in ("zstd", "brotli", "lz4")),
    *(f"--eval_trace=traces/{name}.tfrecord.gz" for name in ("stb", "lua")),
)
_BATCH_SIZE = 256


def _train(*bindings: str) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Returns the seconds, the steps and the validation loss after each epoch."""
    lines, _ = measuring.train(
        "--gin_files=reference.gin",
        *_TRACES,
        *(f"--gin_bindings={b}" for b in bindings),
    )
    decisions = lines[0]["step"] * _BATCH_SIZE
    seconds = np.cumsum([decisions / line["decisions_per_second"] for line in lines])
    steps = np.array([line["step"] for line in lines])
    return seconds, steps, np.array([line["eval"]["loss"] for line in lines])


def main(_: list[str]) -> None:
    seconds, steps, losses = _train("data.streak=1", f"train.epochs={_EPOCHS.value}")
    plain, target = seconds[-1], losses[-1]
    print(
        f"Without streaks: a loss of {target:.2f} in {steps[-1]} steps, {plain:.0f} s."
    )
    seconds, steps, losses = _train(
        f"train.target_loss={target}", f"train.epochs={4 * _EPOCHS.value}"
    )
    if losses[-1] > target:
        print(f"With streaks: only {losses.min():.2f}, in {seconds[-1]:.0f} s.")
        return
    taken, step = (
        np.interp(target, losses[:-3:-1], v[:-3:-1]) for v in (seconds, steps)
    )
    print(
        f"With streaks: the same in {step:.0f} steps, {taken:.0f} s: "
        f"{plain / taken:.2f} times as fast."
    )


if __name__ == "__main__":
    launching.run(main)
