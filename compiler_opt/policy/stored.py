"""Reads and writes a policy run's description, and finds its last checkpoint."""

from collections.abc import Mapping

import gin
import numpy as np

from compiler_opt import __version__
from compiler_opt.base import archives, files, older
from compiler_opt.runs import folders, resuming
from compiler_opt.training import checkpoints
from compiler_opt.training import step as step_lib

# Among what a run has fixed: a hash of the policy that it started from, or None.
WARM_START = "--warm_start"
# And a hash of its encoder, or the word for one that has no files.
ENCODER = "--encoder"


class Stored:
    """What a policy run's folder holds, if anything.

    Attributes:
        state: Where the run stands.
        fixed: The settings and inputs that a resume is held to.
    """

    def __init__(self, folder: folders.PolicyFolder) -> None:
        self.folder = folder
        self.state = checkpoints.State()
        self.fixed: dict[str, object] = {}
        self._newest: checkpoints.Checkpoint | None = None
        self._version_1: dict[str, list[np.ndarray]] = {}
        if not folder.holds_run():
            return
        version = folders.FORMAT_VERSION
        with files.reading_json(
            folder.description, version, older.policy_run
        ) as stored:
            self.fixed = stored["fixed"]
        if checkpoints.periodic(folder):
            _, self._newest = checkpoints.newest(folder)
            self.state = self._newest.state
        elif folder.version_1_checkpoint.exists():
            remedy = "Remove it to train again; the trials that were made are kept"
            with archives.reading(folder.version_1_checkpoint, 1, remedy) as arrays:
                batch_size = int(str(self.fixed["train.batch_size"]))
                state, self._version_1 = older.policy_checkpoint(arrays, batch_size)
            self.state = checkpoints.State(**state)

    @property
    def is_warm(self) -> bool:
        return bool(self.fixed.get(WARM_START))

    def fix(self, facts: Mapping[str, object]) -> None:
        """Stores these settings and inputs, to which later commands are held."""
        resuming.check(self.folder.root, self.fixed, facts)
        self.fixed |= facts
        files.write_text(self.folder.config, gin.operative_config_str())
        files.write_json(
            self.folder.description,
            {
                "format_version": folders.FORMAT_VERSION,
                "release": __version__,
                "fixed": self.fixed,
            },
        )

    def restore(self, step: step_lib.Step, keep: int) -> checkpoints.Checkpoint:
        """Sets the model and the optimizer to where the run stands."""
        folder, model, optimizer = self.folder, step.model, step.optimizer
        checkpoints.set_aside(folder, self.state.step + 1, ".damaged")
        if self._newest:
            self._newest.apply(model, optimizer, folder.checkpoints)
            return self._newest
        best: checkpoints.Weights = {}
        arrays = self._version_1
        if self.state.best_line and "imitation" in arrays:
            model.set_weights(arrays["imitation"])
            best = checkpoints.weights_of(model)
            moment = checkpoints.Moment.of(self.state.best_line)
            checkpoints.save_best(folder, best, moment)
        if weights := arrays.get("latest", arrays.get("model")):
            model.set_weights(weights)
        if "optimizer" in arrays:
            optimizer.set_weights(arrays["optimizer"])
        start = checkpoints.Checkpoint.take(self.state, model, optimizer, best)
        checkpoints.save(folder, start, keep)
        folder.version_1_checkpoint.unlink(missing_ok=True)
        return start
