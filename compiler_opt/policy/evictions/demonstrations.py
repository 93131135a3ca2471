"""Turns traces into examples of what the heuristic does."""

import math
from collections.abc import Sequence

import numpy as np

from compiler_opt.base import errors
from compiler_opt.formats import export_files
from compiler_opt.policy.evictions import examples
from compiler_opt.runtime import encoder
from compiler_opt.schema import features, function
from compiler_opt.trace import index


def read(
    entries: Sequence[index.Entry],
    export: export_files.Export | None,
    per_function: int,
    enough: float = math.inf,
) -> examples.Examples:
    """Takes up to `per_function` labelled decisions a function, until `enough`."""
    builder = examples.Builder(len(export.inputs) if export else 0)
    for entry, parsed in index.read_showing("sampling", entries):
        (labelled,) = (parsed.actions != features.NO_LABEL).nonzero()
        random = np.random.default_rng(entry.fingerprint)
        steps = np.sort(random.permutation(labelled)[:per_function])
        translator = None
        if export:
            translator = encoder.Translator(
                export, parsed.numbering, parsed.instructions, entry.place
            )
        _add(builder, parsed, steps, translator)
        if (enough := enough - steps.size) <= 0:
            break
    if not (built := builder.build()):
        raise errors.UserError(
            f"{entries[0].place.path} has no decision with a label. Use a trace from "
            "generate_default_trace."
        )
    return built


def _add(
    builder: examples.Builder,
    parsed: function.Function,
    steps: np.ndarray,
    translator: encoder.Translator | None,
) -> None:
    rows = translator.rows(parsed.instructions) if translator else np.zeros(0)
    sizes = parsed.counts.sum(axis=1)
    starts = sizes.cumsum() - sizes
    for step in steps:
        legal = parsed.legal[step]
        builder.add(
            legal,
            {name: values[step] for name, values in parsed.state.items()},
            parsed.actions[step],
            translator.split(rows[starts[step] :], parsed.counts[step][legal])
            if translator
            else None,
        )


def check(entry: index.Entry, first: index.Entry) -> None:
    """Fails unless a policy can learn from both."""
    if missing := sorted(set(features.STATE) - entry.contents.state):
        raise errors.UserError(
            f"{entry.place}: it lacks {', '.join(missing)}, and a policy reads all of "
            "LLVM's state features. Use a trace from generate_default_trace."
        )
    if (
        entry.contents.columns != first.contents.columns
        or entry.numbering.is_for_another_target(first.numbering)
    ):
        raise errors.UserError(
            f"{entry.place} and {first.place} differ in their target or their number "
            "of columns. Train a policy on the traces of one target."
        )
