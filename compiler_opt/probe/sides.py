"""Chooses the functions that a probe scores on: none that an encoder has learned."""

import itertools
import logging
import operator
from collections.abc import Collection, Iterable, Sequence
from typing import NamedTuple

import numpy as np

from compiler_opt.base import errors
from compiler_opt.data import split
from compiler_opt.formats import provenance
from compiler_opt.trace import index, reading

# They are all kept in memory.
MOST_RANGES = 3_000_000

_log = logging.getLogger(__name__)
_HELD_OUT = 0.4


class Sides(NamedTuple):
    """Masks of the functions, bool [F]. A function may be on neither side."""

    labelled: np.ndarray
    scored: np.ndarray
    description: str


class Candidates:
    """The records of live ranges in --trace and in --eval_trace.

    Attributes:
        entries: All of them, in the order of the masks.
        is_unseen: bool [F]: no encoder was trained on it, or on a copy of it.
    """

    def __init__(
        self,
        entries: Sequence[index.Entry],
        held_out: Sequence[index.Entry],
        trained_on: provenance.Provenance,
    ) -> None:
        ours, theirs = (_of_ranges(side) for side in (entries, held_out))
        self.entries = [*ours, *theirs]
        if (total := sum(entry.ranges for entry in self.entries)) > MOST_RANGES:
            raise errors.UserError(
                f"{ours[0].place.path} and the other traces have {total:,} live "
                f"ranges, and probe takes {MOST_RANGES:,}. Give it fewer traces."
            )
        files = set(map(_file, ours))
        if both := next((e for e in theirs if _file(e) in files), None):
            raise errors.UserError(
                f"{both.module} of {both.project} is in --trace and in "
                f"{both.place.path}, so it is not held out. "
                "Give --eval_trace other code."
            )
        self._is_given = np.arange(len(self.entries)) >= len(ours)
        self._lots = np.array(split.lots(self.entries))
        self._trained_on = trained_on
        self.is_unseen = ~self._mask(filter(trained_on.has_function, self.entries))
        if seen := self._among(~self.is_unseen):
            _log.info(
                "An encoder was trained on %s function(s) of %s. None is scored.",
                f"{len(seen):,}",
                ", ".join(sorted({entry.project for entry in seen})),
            )

    def by_project(self) -> Sides:
        """Holds out whole projects, or whole files if there is only one project."""
        if self._is_given.any():
            return self._given(np.ones_like(self._is_given))
        unseen = self._among(self.is_unseen)
        sizes = [sum(e.ranges for e in some) for some in (self.entries, unseen)]
        share = _HELD_OUT * sizes[0] / max(sizes[1], 1)
        if share > 0.75:
            what = "all that no encoder was trained on is held out"
            return self._sides(self.is_unseen, ~self.is_unseen, what)
        unit = "project" if len({entry.project for entry in unseen}) > 1 else "file"
        group_of = operator.attrgetter("project") if unit == "project" else _file
        _, chosen, how = split.divide(
            unseen, share, lambda entry: entry.ranges, {unit: group_of}
        )
        scored = self._mask(chosen)
        return self._sides(scored, ~scored, how or "a single file cannot be held out")

    def by_function(self, labelled: Collection[reading.Place]) -> Sides:
        """Holds out some of the `labelled` functions, as training does."""
        has_labels = np.array([entry.place in labelled for entry in self.entries])
        if not (has_labels & self.is_unseen).any():
            raise errors.UserError(
                "an --encoder was trained on every function that has a label, so none "
                "can be scored. Probe the encoder that it started from, or label other "
                "code."
            )
        if (has_labels & self._is_given).any():
            return self._given(has_labels)
        are_few = 2 * np.sum(has_labels & self.is_unseen) < has_labels.sum()
        chosen = split.held_out_with_labels(
            self.entries,
            labelled,
            share=1.0 if are_few else _HELD_OUT,
            was_learned=self._trained_on.has_function,
        )
        scored = self._mask(chosen) & has_labels
        how = f"{scored.sum():,} of {has_labels.sum():,} functions with labels held out"
        return self._sides(scored, has_labels & ~scored, how)

    def _given(self, among: np.ndarray) -> Sides:
        scored = among & self._is_given & self.is_unseen
        return self._sides(scored, among & ~self._is_given, "--eval_trace is held out")

    def _sides(self, scored: np.ndarray, labelled: np.ndarray, how: str) -> Sides:
        """Leaves out of the scored side any copy of a function on the other."""
        return Sides(labelled, scored & ~np.isin(self._lots, self._lots[labelled]), how)

    def warn_of_shared_projects(self, every: Sequence[Sides]) -> None:
        shared: set[str] = set()
        for sides in every:
            ours, theirs = ({e.project for e in self._among(m)} for m in sides[:2])
            shared |= ours & theirs
        if shared:
            _log.warning(
                "%s has files on both sides, so the scores are those of more code from "
                "the same project. For new projects, give an --eval_trace of others.",
                ", ".join(sorted(shared)),
            )

    def _mask(self, some: Iterable[index.Entry]) -> np.ndarray:
        identities = set(map(id, some))
        return np.array([id(entry) in identities for entry in self.entries])

    def _among(self, mask: np.ndarray) -> list[index.Entry]:
        return list(itertools.compress(self.entries, mask))


def _file(entry: index.Entry) -> tuple[str, str]:
    return split.source_of(entry.project, entry.module)


def _of_ranges(entries: Sequence[index.Entry]) -> list[index.Entry]:
    if entries and not any(entry.ranges for entry in entries):
        raise reading.lack_of("live ranges", entries[0].place.path)
    return [entry for entry in entries if entry.ranges]
