"""Decides whether a command is the run in its folder, and what it changes."""

from collections.abc import Iterator

from compiler_opt.base import errors
from compiler_opt.data import vocabulary as vocabulary_lib
from compiler_opt.training import configuration
from compiler_opt.training import run as run_lib

# These change neither the weights' meaning nor that of the validation loss.
_MAY_CHANGE = (
    *("train.epochs", "train.max_steps", "train.max_seconds", "train.patience"),
    *("train.epochs_per_invocation", "train.target_loss"),
    *("train.learning_rate", "train.schedule", "train.batch_size"),
    *("train.clip_norm", "train.weight_decay", "train.precision"),
    *("train.checkpoint_every_steps", "train.keep_checkpoints", "train.cache_dir"),
    *("train.static_shapes", "data.row_kinds", "vocabulary.directory"),
)
_SHOWN = 5


def check(run: run_lib.Run, now: run_lib.Description) -> list[str]:
    """Returns the changes that the run accepts, or fails on the others."""
    stored = run_lib.load_description(run.folder)
    schedule = str(now.settings["train.schedule"]).removeprefix("@")
    accepted: list[str] = []
    refused: list[str] = []
    # One that only a side has comes with a changed choice, or with a new release.
    for name in sorted(stored.settings.keys() & now.settings.keys()):
        before, after = stored.settings[name], now.settings[name]
        if before != after:
            group = configuration.group_of(name)
            may_change = name in _MAY_CHANGE or group in ("plateau", schedule)
            change = f"{name} was {_text(before)}, and is now {_text(after)}"
            (accepted if may_change else refused).append(change)
    refused += _vocabulary_changes(
        vocabulary_lib.load(run.folder.vocabulary), run.vocabulary
    )
    for part in ("training", "validation"):
        if stored.split.get(f"{part}_hash") != now.split[f"{part}_hash"]:
            counts = (side.split.get(f"{part}_decisions") for side in (stored, now))
            refused.append(
                "the {} decisions differ ({} then, {} now)".format(part, *counts)
            )
        # Release 0.1 kept no hash of the labels.
        elif stored.split.get(labels := f"{part}_labels") not in (
            None,
            now.split[labels],
        ):
            refused.append(f"the {part} decisions have other labels")
    if refused:
        raise errors.UserError(
            f"{run.folder.root} already holds a run, which this command does not "
            f"continue: {_some(refused, '; ')}. Undo that to resume it, or choose "
            "another --root_dir; --warm_start can take over its weights."
        )
    return accepted


def _text(value: object) -> str:
    return value if isinstance(value, str) and value[:1] == "@" else repr(value)


def _some(items: list[str], separator: str = ", ") -> str:
    rest = [f"and {len(items) - _SHOWN} more"] if len(items) > _SHOWN else []
    return separator.join(items[:_SHOWN] + rest)


def _vocabulary_changes(
    before: vocabulary_lib.Vocabulary, after: vocabulary_lib.Vocabulary
) -> Iterator[str]:
    old, new = before.parts(), after.parts()
    details = {
        "features": set(before.quantiles) ^ set(after.quantiles),
        "opcodes": set(before.opcodes.names) ^ set(after.opcodes.names),
        "quantiles": {
            name
            for name in set(before.quantiles) & set(after.quantiles)
            if before.quantiles[name].tolist() != after.quantiles[name].tolist()
        },
    }
    changed = [
        part + (f" ({_some(sorted(details[part]))})" if details.get(part) else "")
        for part in old
        if old[part] != new[part]
    ]
    if changed:
        yield f"the vocabulary differs in its {' and '.join(changed)}"
