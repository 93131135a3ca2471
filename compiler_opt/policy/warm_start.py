"""Gives a new policy the weights of an exported one."""

from collections.abc import Callable

import keras
import numpy as np

from compiler_opt.base import errors
from compiler_opt.export import converting
from compiler_opt.formats import export_files, policy_files
from compiler_opt.policy import settings as settings_lib


def check(
    source: policy_files.SavedPolicy,
    settings: settings_lib.Settings,
    encoder: export_files.Export | None,
    new_network: Callable[[int], keras.layers.Layer],
) -> None:
    """Fails unless a network with these settings and this encoder can take over."""
    if source.acts_on != settings.policy.acts_on:
        raise errors.UserError(
            f"{source.folder} acts on {source.acts_on}, and policy.acts_on is "
            f"{settings.policy.acts_on!r}. Leave that out, or name another policy."
        )
    theirs, ours = (
        one.encoding_size if one else 0 for one in (source.encoder, encoder)
    )
    if theirs != ours:
        raise errors.UserError(
            f"{source.folder} reads encodings of {theirs} values, and --encoder gives "
            f"{ours}. Leave out --encoder, or give one that was warm-started from that "
            "policy's."
        )
    new = new_network(ours)
    if [w.shape for w in weights(source)] != [tuple(w.shape) for w in new.weights]:
        other = "ranges.members" if settings.ranges else "policy.layers"
        raise errors.UserError(
            f"{source.folder} has a network of another size. Set policy.width and "
            f"{other} as they were for it."
        )


def weights(source: policy_files.SavedPolicy) -> list[np.ndarray]:
    loaded = converting.load_saved_model(source.folder)
    try:
        return [weight.numpy() for weight in loaded.weights]
    except (AttributeError, TypeError) as error:  # It is None, or another program's.
        raise errors.UserError(
            f"{source.folder} has no SavedModel that train_policy wrote, or it is "
            "damaged. Give --warm_start a run of train_policy, or pretrained."
        ) from error
