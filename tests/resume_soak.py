"""Kills a run again and again, and compares its end with that of a run left alone.

    python -m tests.resume_soak

Each SIGKILL comes at a random moment: in turn during training, while a checkpoint is
being written, while an export is being written, and at any time since the start.
"""

import collections
import dataclasses
import json
import logging
import pathlib
import random
import signal
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Sequence

import numpy as np
from absl import flags

from scripts import launching

_MOMENTS = ("training", "checkpoint", "export", "any time")
_PATIENCE_SECONDS = 600


@dataclasses.dataclass
class Soak:
    """Runs train_semisupervised with `arguments`, in folders under `scratch`."""

    arguments: Sequence[str]
    scratch: pathlib.Path
    seed: int = 0

    def start(self, root: pathlib.Path) -> subprocess.Popen[bytes]:
        command = [sys.executable, "-m", "compiler_opt", "train_semisupervised"]
        command += [*self.arguments, f"--root_dir={root}"]
        with (self.scratch / "output").open("wb") as output:
            return subprocess.Popen(command, stdout=output, stderr=output)

    def finish(self, root: pathlib.Path) -> None:
        with self.start(root) as process:
            try:
                process.wait(_PATIENCE_SECONDS)
            finally:
                process.kill()
        self._expect(process, 0)

    def kill(self, root: pathlib.Path, moment: str) -> int:
        """Starts the run, kills it, and returns the step of its last checkpoint."""
        chance = random.Random(self.seed)
        self.seed += 1
        before, old = _last_step(root), set(root.glob("*/.*.tmp"))
        began = time.monotonic()

        def is_writing(folder: str) -> bool:
            return _last_step(root) > before and bool(
                set(root.glob(f"{folder}/.*.tmp")) - old
            )

        with self.start(root) as process:
            try:
                if moment == "any time":
                    until = began + chance.uniform(0, 15)
                    _wait(process, lambda: time.monotonic() > until)
                elif moment == "training":
                    _wait(process, lambda: _last_step(root) > before)
                    time.sleep(chance.uniform(0, 0.5))
                else:
                    folder = "policy" if moment == "checkpoint" else "encoder"
                    _wait(process, lambda: is_writing(folder))
            finally:
                process.kill()
        self._expect(process, -signal.SIGKILL)
        if before > 0 and moment != "any time":
            said = (self.scratch / "output").read_text()
            if f"Resuming at step {before}," not in said:
                sys.exit(f"error: it did not resume at step {before}:\n{said}")
        return _last_step(root)

    def _expect(self, process: subprocess.Popen[bytes], status: int) -> None:
        if process.returncode != status:
            said = (self.scratch / "output").read_text()
            sys.exit(
                f"error: the run ended with {process.returncode}, not {status}:\n{said}"
            )


def _wait(process: subprocess.Popen[bytes], holds: Callable[[], bool]) -> None:
    deadline = time.monotonic() + _PATIENCE_SECONDS
    while process.poll() is None and not holds():
        if time.monotonic() > deadline:
            sys.exit("error: the run hangs.")
        time.sleep(0.0003)


def _last_step(root: pathlib.Path) -> int:
    return max((int(p.stem[4:]) for p in root.glob("policy/step*.npz")), default=0)


def _outcome(root: pathlib.Path) -> dict[str, object]:
    from tensorboard.backend.event_processing import plugin_event_accumulator

    found: dict[str, object] = {}
    for name in ("best.npz", f"step{_last_step(root):09d}.npz"):
        with np.load(root / "policy" / name) as arrays:
            found |= {
                f"{name}: {n}": arrays[n].tobytes() for n in arrays if n != "state"
            }
    for number, text in enumerate((root / "metrics.jsonl").read_text().splitlines()):
        found[f"line {number}"] = {
            n: v for n, v in json.loads(text).items() if not n.endswith("_per_second")
        }
    for export in (root / "encoder").iterdir():
        found[f"files of {export.name}"] = sorted(p.name for p in export.iterdir())
        found[export.name] = (export / "metadata.json").read_text()
    events = plugin_event_accumulator.EventAccumulator(
        str(root / "train"), {"tensors": 0}
    )
    found["curve"] = [(p.step, p.tensor_proto) for p in events.Reload().Tensors("loss")]
    found["leftovers"] = sorted(path.name for path in root.rglob(".*"))
    return found


def differences(root: pathlib.Path, expected: pathlib.Path) -> list[str]:
    """Compares weights and optimizer bit for bit, then figures, exports and curves."""
    ours, theirs = _outcome(root), _outcome(expected)
    return sorted(name for name in ours | theirs if ours.get(name) != theirs.get(name))


def main(_: list[str]) -> None:
    values = flags.FLAGS
    logging.getLogger("tensorboard").setLevel(logging.ERROR)
    bindings = ["train.epochs=12", "train.checkpoint_every_steps=5"]
    arguments = [f"--gin_bindings={b}" for b in (*bindings, *values.gin_bindings)]
    with tempfile.TemporaryDirectory() as scratch:
        soak = Soak(
            [f"--trace={values.trace}", *arguments], pathlib.Path(scratch), values.seed
        )
        alone, killed = soak.scratch / "alone", soak.scratch / "killed"
        soak.finish(alone)
        moments: collections.Counter[str] = collections.Counter()
        for number in range(values.kills):
            moment = _MOMENTS[number % len(_MOMENTS)]
            step = soak.kill(killed, moment)
            left = [path.name for path in killed.glob("*/.*.tmp")]
            moments[moment] += 1
            print(
                f"kill {number + 1}, {moment}: saved step {step}, half-written {left}",
                flush=True,
            )
        soak.finish(killed)
        if found := differences(killed, alone):
            sys.exit(f"error: {len(found)} things differ, such as {found[:5]}.")
        print(
            f"{moments.total()} of {values.kills} kills were resumed. After "
            f"{_last_step(killed)} steps, the run equals one that was never stopped."
        )


if __name__ == "__main__":
    flags.DEFINE_string(
        "trace", "traces/lz4.tfrecord.gz", "What default.gin trains on."
    )
    flags.DEFINE_multi_string("gin_bindings", [], "Further settings.")
    flags.DEFINE_integer("kills", 20, "How often to kill the run.")
    flags.DEFINE_integer("seed", 0, "For the moments.")
    launching.run(main)
