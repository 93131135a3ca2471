"""Checkpoints of encoders and of policies: NumPy .npz files with an array a weight.

All have `format_version`, `step`, `epoch` and `model/<layer>/<weight>`. Naming
weights by layer keeps them independent of how Keras arranges objects. best.npz has
no more. step<N>.npz is enough to resume from, with `optimizer/<variable>`,
`random/<number>` for layers that draw, `best/<layer>/<weight>` and `state`, as JSON.
Version 2 added fields to the state, and leaves out the heads that are off. Version 3
counts each live range as an example.
"""

import contextlib
import dataclasses
import json
import logging
import re
from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple

import keras
import numpy as np

from compiler_opt.base import archives, errors, urls
from compiler_opt.runs import folders

FORMAT_VERSION = 3
# As `State.best_epoch`: no epoch has beaten the weights of a warm start.
START = -1

_log = logging.getLogger(__name__)
_PERIODIC = re.compile(r"step\d{9}\.npz")

Weights = dict[str, np.ndarray]
Line = dict[str, Any]  # Of metrics.jsonl.


@dataclasses.dataclass
class State:
    """Order and masks follow from the seed and the epoch, so no random state is here.

    Attributes:
        step: The steps done.
        epoch: The whole epochs that are done, validated and exported.
        position: The examples done since.
        examples: How many an epoch of pretraining has. Version 2 did not say.
        sums: Each head's totals over those examples.
        seconds: The time that they took.
        lines: Each whole epoch's line of metrics.jsonl.
        best_epoch: The whole epoch with the least validation loss; else the last.
        rate_scale: What plateaus have left of the learning rate.
        reported_step: The last step to be validated and exported, in any part of an
            epoch.
        unfinished: The line of that step, if it is within an epoch.
        start: The line of a warm start's weights, if they were validated.
        exported_step: For a policy, the step after which its imitation was exported.
        rounds: For a policy, a line for each round of improvement.
    """

    step: int = 0
    epoch: int = 0
    position: int = 0
    examples: int | None = None
    sums: dict[str, list[float]] = dataclasses.field(default_factory=dict)
    seconds: float = 0.0
    lines: list[Line] = dataclasses.field(default_factory=list)
    best_epoch: int | None = None
    rate_scale: float = 1.0
    reported_step: int = 0
    unfinished: Line | None = None
    start: Line | None = None
    exported_step: int = 0
    rounds: list[Line] = dataclasses.field(default_factory=list)

    @property
    def best_line(self) -> Line | None:
        if self.best_epoch is None or self.best_epoch == START:
            return self.start
        return self.lines[self.best_epoch]

    @property
    def best_loss(self) -> float | None:
        return self.best_line["eval"].get("loss") if self.best_line else None

    @property
    def epochs_since_best(self) -> int:
        return 0 if self.best_epoch is None else self.epoch - 1 - self.best_epoch

    def records(self) -> list[Line]:
        """Returns all of metrics.jsonl."""
        return [*self.lines, *filter(None, [self.unfinished]), *self.rounds]

    def end_epoch(self, is_best: bool) -> None:
        assert self.unfinished
        self.lines.append(self.unfinished)
        self.unfinished = None
        if is_best:
            self.best_epoch = self.epoch
        self.epoch += 1
        self.position, self.sums, self.seconds = 0, {}, 0.0

    def encode(self) -> bytes:
        return json.dumps(dataclasses.asdict(self), allow_nan=False).encode()

    @classmethod
    def decode(cls, data: bytes) -> "State":
        return cls(**json.loads(data))


class Moment(NamedTuple):
    step: int
    epoch: int  # The one that the step is in.

    @classmethod
    def of(cls, line: Line) -> "Moment":
        return cls(line["step"], line["epoch"])


def weights_of(model: keras.Layer) -> Weights:
    return {variable.path: variable.numpy() for variable in model.weights}


def _part(arrays: Mapping[str, np.ndarray], prefix: str) -> Weights:
    return {
        n.removeprefix(prefix): a for n, a in arrays.items() if n.startswith(prefix)
    }


def _named(prefix: str, weights: Weights) -> Weights:
    return {prefix + name: array for name, array in weights.items()}


def _variables(
    model: keras.Layer, optimizer: keras.Optimizer | None = None
) -> dict[str, keras.Variable]:
    variables = {f"model/{v.path}": v for v in model.weights}
    if optimizer:
        weights = set(map(id, model.weights))
        seeds = [v for v in model.variables if id(v) not in weights]
        variables |= {f"random/{i}": v for i, v in enumerate(seeds)}
        variables |= {f"optimizer/{v.name}": v for v in optimizer.variables}
    return variables


def _assign(
    arrays: Weights, variables: Mapping[str, keras.Variable], of: object
) -> None:
    """Passes over any layer that the model lacks as a whole, such as a head."""
    layers = {name.split("/")[1] for name in variables}
    stored = {
        name: array.shape
        for name, array in arrays.items()
        if not name.startswith("model/") or name.split("/")[1] in layers
    }
    wanted = {name: tuple(variable.shape) for name, variable in variables.items()}
    if differences := sorted(stored.items() ^ wanted.items()):
        raise errors.UserError(
            f"{of} does not fit the model that the run's other files describe: they "
            f"differ in {differences[0][0]}. Undo any edits to config.gin and the rest."
        )
    for name, variable in variables.items():
        variable.assign(arrays[name])


def set_weights(model: keras.Layer, weights: Weights) -> None:
    _assign(_named("model/", weights), _variables(model), "a checkpoint")


@contextlib.contextmanager
def holding(model: keras.Layer, weights: Weights) -> Iterator[None]:
    """Gives the model these weights for a while."""
    before = weights_of(model)
    set_weights(model, weights)
    try:
        yield
    finally:
        set_weights(model, before)


@dataclasses.dataclass(frozen=True)
class Checkpoint:
    """All of a run at one moment.

    Attributes:
        state: Where it stands.
        variables: The model's and the optimizer's, under their names in the file.
        best: The weights of `state.best_epoch`, which best.npz may have moved on from.
    """

    state: State
    variables: Weights
    best: Weights

    @classmethod
    def take(
        cls,
        state: State,
        model: keras.Layer,
        optimizer: keras.Optimizer,
        best: Weights,
    ) -> "Checkpoint":
        variables = _variables(model, optimizer)
        return cls(state, {name: v.numpy() for name, v in variables.items()}, best)

    def apply(self, model: keras.Layer, optimizer: keras.Optimizer, of: object) -> None:
        _assign(self.variables, _variables(model, optimizer), of)

    def with_weights(self, weights: Weights) -> "Checkpoint":
        variables = self.variables | _named("model/", weights)
        return dataclasses.replace(self, variables=variables)

    def is_finite(self) -> bool:
        return all(np.isfinite(array).all() for array in self.variables.values())

    def to_arrays(self) -> Weights:
        state = self.state
        return {
            "step": np.array(state.step),
            "epoch": np.array(max(state.epoch - (not state.position), 0)),
            "state": np.frombuffer(state.encode(), np.uint8),
            **self.variables,
            **_named("best/", self.best),
        }

    @classmethod
    def from_arrays(cls, arrays: Weights) -> "Checkpoint":
        kinds = ("model/", "optimizer/", "random/")
        return cls(
            State.decode(arrays["state"].tobytes()),
            {name: a for name, a in arrays.items() if name.startswith(kinds)},
            _part(arrays, "best/"),
        )


def periodic(folder: folders.TrainingFolder) -> list[urls.Path]:
    return [p for p in urls.children(folder.checkpoints) if _PERIODIC.fullmatch(p.name)]


def _path(folder: folders.TrainingFolder, step: int) -> urls.Path:
    return folder.checkpoints / f"step{step:09d}.npz"


def save(folder: folders.TrainingFolder, checkpoint: Checkpoint, keep: int) -> None:
    """Older checkpoints are removed only once the new one is whole."""
    path = _path(folder, checkpoint.state.step)
    archives.write(path, FORMAT_VERSION, checkpoint.to_arrays())
    for old in [p for p in periodic(folder) if p.name <= path.name][:-keep]:
        old.unlink()


def save_best(folder: folders.TrainingFolder, weights: Weights, moment: Moment) -> None:
    arrays = moment._asdict() | _named("model/", weights)
    archives.write(folder.best_checkpoint, FORMAT_VERSION, arrays)


def set_aside(folder: folders.TrainingFolder, from_step: int, suffix: str) -> None:
    """Renames the checkpoints from that step on, so that nothing resumes from them."""
    for path in periodic(folder):
        if path.name >= _path(folder, from_step).name:
            urls.add_suffix(path, suffix)


def newest(folder: folders.TrainingFolder) -> tuple[urls.Path, Checkpoint]:
    """Returns the last checkpoint that is whole, warning of any later one."""
    for path in reversed(periodic(folder)):
        try:
            with archives.reading(path, FORMAT_VERSION, "") as arrays:
                return path, Checkpoint.from_arrays(arrays)
        except archives.DamagedError:
            _log.warning("%s is damaged; falling back to the checkpoint before.", path)
    raise errors.UserError(
        f"{folder.checkpoints} has no step<N>.npz that is whole. Restore one from a "
        "copy, or start again in another --root_dir. An encoder's best.npz may still "
        "serve evaluate, and a new run's --warm_start."
    )


def has_best(folder: folders.TrainingFolder) -> bool:
    return folder.best_checkpoint.exists()


def find(folder: folders.TrainingFolder, which: str) -> urls.Path:
    """Returns the "best" or the "last" checkpoint of a run."""
    if which == "last":
        return newest(folder)[0]
    if not has_best(folder):
        raise errors.UserError(
            f"{folder.checkpoints} has no best checkpoint. Pass --checkpoint=last, or "
            "let the run finish an epoch."
        )
    return folder.best_checkpoint


def restore(path: urls.Path, model: keras.Layer) -> Moment:
    """Sets the model's weights, and returns when they were saved."""
    remedy = "Restore it from a copy, or choose the other --checkpoint"
    with archives.reading(path, FORMAT_VERSION, remedy) as arrays:
        moment = Moment(int(arrays["step"]), int(arrays["epoch"]))
    _assign(_named("model/", _part(arrays, "model/")), _variables(model), path)
    return moment
