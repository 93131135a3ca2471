"""Turns off the built-in heads for which the training split has no label."""

import logging
from collections.abc import Iterator, Sequence

import gin

from compiler_opt.base import errors
from compiler_opt.data import pairs
from compiler_opt.model import heads, pretraining, range_heads
from compiler_opt.schema import features
from compiler_opt.trace import index

_log = logging.getLogger(__name__)


def turn_off(
    objective: pretraining.Objective, entries: Sequence[index.Entry]
) -> list[str]:
    """Sets their weights to 0 in gin, which outdates `objective`. Returns them."""
    on = [name for name, term in objective.terms.items() if term.weight]
    idle: list[str] = []
    for names, cause in _causes(on, entries):
        if not (names := [name for name in names if name in on]):
            continue
        idle += names
        which = f"{', '.join(names)} head" + (" is" if len(names) == 1 else "s are")
        if len(idle) == len(on):
            raise errors.UserError(f"only the {which} on, and {cause}.")
        _log.info("The %s off, as %s.", which, cause)
    with gin.unlock_config():
        for name in idle:
            group = "loss_weights" if name in heads.BUILT_IN else "range_heads"
            gin.bind_parameter(f"{group}.{name}", 0.0)
    return idle


def _causes(
    on: Sequence[str], entries: Sequence[index.Entry]
) -> Iterator[tuple[list[str], str]]:
    lists = [entry.contents.state for entry in entries]
    further = range_heads.RangeHeads()
    if further.facts and not any(features.FACTS.keys() <= own for own in lists):
        yield (
            [range_heads.FACTS],
            "the training split has no live ranges; generate_default_trace --ranges "
            "records them",
        )
    if further.matching and len(pairs.find(entries)) < 2:
        yield (
            [range_heads.MATCHING],
            "the training split has no two functions that were each built at two "
            "levels, such as -O3 and -Oz",
        )
    if not index.count_decisions(entries):
        yield (
            [name for name in on if name in heads.BUILT_IN and name != "mlm"],
            "the training split has only live ranges, and no decision",
        )
    elif not any(features.OUTCOME in own for own in lists):
        yield (
            ["reward"],
            "no training decision has an outcome; generate_default_trace --trials "
            "records them",
        )
