"""Checkpoints: NumPy .npz files with an array a weight.

All have `format_version`, `step`, `epoch` and `model/<layer>/<weight>`. Naming
weights by layer keeps them independent of how Keras arranges objects. best.npz has
no more. step<N>.npz is enough to resume from, with `optimizer/<variable>`,
`random/<number>` for layers that draw, `best/<layer>/<weight>` and `state`, as JSON.
"""

import dataclasses
import logging
import re
from collections.abc import Mapping
from typing import NamedTuple

import keras
import numpy as np

from compiler_opt.base import archives, errors, urls
from compiler_opt.runs import folders
from compiler_opt.training import state as state_lib

FORMAT_VERSION = 1

_log = logging.getLogger(__name__)
_PERIODIC = re.compile(r"step\d{9}\.npz")

Weights = dict[str, np.ndarray]


class Moment(NamedTuple):
    step: int
    epoch: int  # The one that the step is in.


def weights_of(model: keras.Model) -> Weights:
    return {variable.path: variable.numpy() for variable in model.weights}


def _part(arrays: Mapping[str, np.ndarray], prefix: str) -> Weights:
    return {
        n.removeprefix(prefix): a for n, a in arrays.items() if n.startswith(prefix)
    }


def _named(prefix: str, weights: Weights) -> Weights:
    return {prefix + name: array for name, array in weights.items()}


def _variables(
    model: keras.Model, optimizer: keras.Optimizer | None = None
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
    stored = {name: array.shape for name, array in arrays.items()}
    wanted = {name: tuple(variable.shape) for name, variable in variables.items()}
    if differences := sorted(stored.items() ^ wanted.items()):
        raise errors.UserError(
            f"{of} does not fit the model that the run's config.gin and vocab/ "
            f"describe: they differ in {differences[0][0]}. Undo any edits to them."
        )
    for name, variable in variables.items():
        variable.assign(arrays[name])


def set_weights(model: keras.Model, weights: Weights) -> None:
    _assign(_named("model/", weights), _variables(model), "a checkpoint")


@dataclasses.dataclass(frozen=True)
class Snapshot:
    """All of a run at one moment.

    Attributes:
        state: Where it stands.
        variables: The model's and the optimizer's, under their names in the file.
        best: The weights of `state.best_epoch`, which best.npz may have moved on from.
    """

    state: state_lib.State
    variables: Weights
    best: Weights

    @classmethod
    def take(
        cls,
        state: state_lib.State,
        model: keras.Model,
        optimizer: keras.Optimizer,
        best: Weights,
    ) -> "Snapshot":
        variables = _variables(model, optimizer)
        return cls(state, {name: v.numpy() for name, v in variables.items()}, best)

    def apply(self, model: keras.Model, optimizer: keras.Optimizer, of: object) -> None:
        _assign(self.variables, _variables(model, optimizer), of)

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
    def from_arrays(cls, arrays: Weights) -> "Snapshot":
        kinds = ("model/", "optimizer/", "random/")
        return cls(
            state_lib.State.decode(arrays["state"].tobytes()),
            {name: a for name, a in arrays.items() if name.startswith(kinds)},
            _part(arrays, "best/"),
        )


def _periodic(folder: folders.RunFolder) -> list[urls.Path]:
    return [p for p in urls.children(folder.checkpoints) if _PERIODIC.fullmatch(p.name)]


def _path(folder: folders.RunFolder, step: int) -> urls.Path:
    return folder.checkpoints / f"step{step:09d}.npz"


def save(folder: folders.RunFolder, snapshot: Snapshot, keep: int) -> None:
    """Older checkpoints are removed only once the new one is whole."""
    path = _path(folder, snapshot.state.step)
    archives.write(path, FORMAT_VERSION, snapshot.to_arrays())
    for old in [p for p in _periodic(folder) if p.name <= path.name][:-keep]:
        old.unlink()


def save_best(folder: folders.RunFolder, weights: Weights, moment: Moment) -> None:
    arrays = moment._asdict() | _named("model/", weights)
    archives.write(folder.best_checkpoint, FORMAT_VERSION, arrays)


def set_aside(folder: folders.RunFolder, from_step: int, suffix: str) -> None:
    """Renames the checkpoints from that step on, so that nothing resumes from them."""
    for path in _periodic(folder):
        if path.name >= _path(folder, from_step).name:
            urls.add_suffix(path, suffix)


def newest(folder: folders.RunFolder) -> tuple[urls.Path, Snapshot]:
    """Returns the last checkpoint that is whole, warning of any later one."""
    for path in reversed(_periodic(folder)):
        try:
            with archives.reading(path, FORMAT_VERSION, "") as arrays:
                return path, Snapshot.from_arrays(arrays)
        except archives.DamagedError:
            _log.warning("%s is damaged; falling back to the checkpoint before.", path)
    raise errors.UserError(
        f"{folder.checkpoints} has no step<N>.npz that is whole. Restore one from a "
        "copy. Else evaluate --checkpoint=best, or a new run's --warm_start, may still "
        "use best.npz."
    )


def has_best(folder: folders.RunFolder) -> bool:
    return folder.best_checkpoint.exists()


def find(folder: folders.RunFolder, which: str) -> urls.Path:
    """Returns the "best" or the "last" checkpoint of a run."""
    if which == "last":
        return newest(folder)[0]
    if not has_best(folder):
        raise errors.UserError(
            f"{folder.checkpoints} has no best checkpoint. Pass --checkpoint=last, or "
            "let the run finish an epoch."
        )
    return folder.best_checkpoint


def restore(path: urls.Path, model: keras.Model) -> Moment:
    """Sets the model's weights, and returns when they were saved."""
    remedy = "Restore it from a copy, or choose the other --checkpoint"
    with archives.reading(path, FORMAT_VERSION, remedy) as arrays:
        moment = Moment(int(arrays["step"]), int(arrays["epoch"]))
    _assign(_named("model/", _part(arrays, "model/")), _variables(model), path)
    return moment
