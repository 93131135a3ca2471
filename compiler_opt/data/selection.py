"""Fixes a run's features and opcode numbering, and holds other traces to them."""

import collections
import logging
from collections.abc import Callable, Iterable, Sequence

from compiler_opt.base import checks, errors
from compiler_opt.data import settings as settings_lib
from compiler_opt.schema import features, opcodes
from compiler_opt.trace import index

_log = logging.getLogger(__name__)


def choose_schema(
    entries: Sequence[index.Entry],
    settings: settings_lib.DataSettings,
    labels: Sequence[str] = (),
    parent: features.Schema | None = None,
) -> features.Schema:
    """Returns the features that gin names, or else those that all entries share.

    It warns of any other feature list, unless a head reads it as its `labels`. The
    context, which decisions lack, is read if any entry or the `parent` run has it.
    """
    contents = {entry.contents for entry in entries}
    inherited = dict(parent.instruction) if parent else {}
    offered = {name for c in contents for name in c.instruction} | inherited.keys()
    context = offered & set(features.CONTEXT)
    if settings.instruction_features is None:
        shared = _shared(entries, lambda c: c.instruction - context)
        instruction = sorted({*shared, *context})
    else:
        named = set(map(features.canonical_name, settings.instruction_features))
        checks.require(
            all(map(features.is_per_instruction, named)),
            "data.instruction_features",
            settings.instruction_features,
            "a list of use_def_* features other than use_def_density",
        )
        instruction = sorted(named - {features.OPCODE})
        if absent := sorted(named & set(features.CONTEXT) - context):
            raise errors.UserError(
                f"data.instruction_features names {absent[0]}, which only live ranges "
                "have. Use a trace from generate_default_trace --ranges."
            )
    decided = [entry for entry in entries if entry.decisions]
    if settings.state_features is None or not decided:
        state = _shared(decided, lambda c: c.state & set(features.STATE))
        others = {name for c in contents for name in c.state | c.unread}
        known = {*features.STATE, *features.OF_COLUMNS, *labels}
        if ignored := sorted(others - known):
            _log.warning(
                "ignoring %s: neither use_def_* features nor LLVM's state features. "
                "data.state_features can name further targets.",
                ", ".join(ignored),
            )
    else:
        state = sorted(set(settings.state_features))
    if decided and not state:
        raise errors.UserError(
            f"{decided[0].place.path} and the other training traces leave no state "
            "feature to predict. Use traces with LLVM's state features, or name "
            "some in data.state_features."
        )
    floats = {name for c in contents for name in c.floats}
    floats |= {name for name in context if inherited.get(name) == "float32"}
    schema = features.Schema(
        columns=entries[0].contents.columns,
        max_instructions=settings.max_instructions,
        state=tuple(state),
        instruction={n: "float32" if n in floats else "int64" for n in instruction},
    )
    check_schema(entries, schema)
    return schema


def _shared(
    entries: Sequence[index.Entry], names_in: Callable[[index.Contents], frozenset[str]]
) -> list[str]:
    sets = [names_in(contents) for contents in {entry.contents for entry in entries}]
    every = frozenset().union(*sets)
    shared = every.intersection(*sets)
    if rest := every - shared:
        lacking = next(e for e in entries if not rest <= names_in(e.contents))
        _log.warning(
            "ignoring %s: not in every training trace (see %s).",
            ", ".join(sorted(rest)),
            lacking.place,
        )
    return sorted(shared)


def check_schema(entries: Iterable[index.Entry], schema: features.Schema) -> None:
    """Fails unless every entry has what the run reads."""
    for entry in entries:
        contents = entry.contents
        if contents.columns != schema.columns:
            raise errors.UserError(
                f"{entry.place}: its decisions have {contents.columns} columns, and "
                f"this run's have {schema.columns}. Use traces of one column count."
            )
        missing = set(schema.state if entry.decisions else ()) - contents.state
        missing |= set(schema.instruction) - contents.instruction
        if entry.decisions:  # Only live ranges have a context.
            missing -= set(features.CONTEXT)
        if missing:
            raise errors.UserError(
                f"{entry.place}: it lacks {', '.join(sorted(missing))}, which this run "
                "reads. Use a trace that has every feature, or train with fewer in "
                "data.instruction_features and data.state_features."
            )


def choose_numbering(
    entries: Sequence[index.Entry], parent: opcodes.Numbering | None = None
) -> opcodes.Numbering:
    """Returns the numbering of the compiler that made the most decisions.

    That of a warm start's `parent` fills it in, unless it is of another compiler.
    """
    numberings = {id(entry.numbering): entry.numbering for entry in entries}
    decisions: collections.Counter[int] = collections.Counter()
    for entry in entries:
        decisions[id(entry.numbering)] += entry.weight

    def claim(numbering: opcodes.Numbering) -> tuple[object, ...]:
        # A trace that says nothing of its compiler is read in another's numbering.
        identified = bool(numbering.names or numbering.llvm_version)
        return identified, decisions[id(numbering)], numbering.compiler

    own = max(numberings.values(), key=claim)
    if not parent or parent.is_known_to_differ(own):
        return own
    return opcodes.Numbering(
        target=own.target or parent.target,
        llvm_version=own.llvm_version or parent.llvm_version,
        names=parent.names | own.names,
    )


def check_numbering(
    entries: Sequence[index.Entry], numbering: opcodes.Numbering
) -> None:
    """Refuses opcodes that would be misread, and names any that are taken on trust."""
    for entry in {id(entry.numbering): entry for entry in entries}.values():
        if entry.numbering.is_for_another_target(numbering):
            raise errors.UserError(
                f"targets are mixed: {entry.place.path} has code for "
                f"{entry.numbering.target}, and the encoder is for {numbering.target}. "
                "An encoder reads one target's opcodes, so use a run for each target."
            )
    nameless = [entry for entry in entries if not entry.contents.names_opcodes]
    for entry in {id(entry.numbering): entry for entry in nameless}.values():
        if numbering.is_known_to_differ(entry.numbering):
            raise errors.UserError(
                f"{entry.place.path} has no opcode names and comes from "
                f"{entry.numbering}, so its opcodes would be misread as those of "
                f"{numbering}. Collect it again with generate_default_trace, which "
                "records the names."
            )
    for entry, *_ in index.by_file(nameless):
        _log.info(
            "%s has no opcode names, so it is read in this run's numbering (%s).",
            entry.place.path,
            numbering,
        )
    if not numbering.names and any(e.contents.names_opcodes for e in entries):
        _log.info(
            "This run's numbering (%s) has no opcode names, so named opcodes are "
            "matched with it by number, unless they come from another LLVM.",
            numbering,
        )
