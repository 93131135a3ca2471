"""Checks that a resumed run has the same data and settings, for every kind of run."""

from collections.abc import Mapping, Sequence

from compiler_opt.base import errors
from compiler_opt.runs import config

# These change neither the weights' meaning nor that of the validation loss. Nor do
# the settings of the plateau and of the schedule.
_MAY_CHANGE = {
    "data.row_kinds",
    "improvement.learning_rate",
    "improvement.max_seconds",
    "improvement.rounds",
    "train.batch_size",
    "train.cache_dir",
    "train.checkpoint_every_steps",
    "train.clip_norm",
    "train.deterministic",
    "train.epochs",
    "train.epochs_per_invocation",
    "train.keep_checkpoints",
    "train.learning_rate",
    "train.max_seconds",
    "train.max_steps",
    "train.patience",
    "train.precision",
    "train.schedule",
    "train.static_shapes",
    "train.target_loss",
    "train.weight_decay",
    "vocabulary.directory",
}
_SHOWN = 5


def check(
    root: object,
    before: Mapping[str, object],
    after: Mapping[str, object],
    other_changes: Sequence[str] = (),
) -> list[str]:
    """Returns the changes that the run accepts, or fails on the others.

    Args:
        root: The run's folder.
        before: Its settings by gin name, and hashes of its inputs by flag.
        after: The same for this command.
        other_changes: Any further differences in the data, which are refused.
    """
    schedule = str(after["train.schedule"]).removeprefix("@")
    accepted: list[str] = []
    refused: list[str] = []
    # One that only a side has comes with a changed choice, or with a new release.
    for name in sorted(before.keys() & after.keys()):
        if before[name] == after[name]:
            continue
        change = f"{name} was {_text(before[name])}, and is now {_text(after[name])}"
        if name in _MAY_CHANGE or config.group_of(name) in ("plateau", schedule):
            accepted.append(change)
        else:
            refused.append(f"it has another {name}" if name[0] == "-" else change)
    if refused := [*refused, *other_changes]:
        raise errors.UserError(
            f"{root} already holds a run, which this command does not continue: "
            f"{some(refused, '; ')}. Undo that to resume it, or choose another "
            "--root_dir."
        )
    return accepted


def _text(value: object) -> str:
    return value if isinstance(value, str) and value[:1] == "@" else repr(value)


def some(items: list[str], separator: str = ", ") -> str:
    rest = [f"and {len(items) - _SHOWN} more"] if len(items) > _SHOWN else []
    return separator.join(items[:_SHOWN] + rest)
