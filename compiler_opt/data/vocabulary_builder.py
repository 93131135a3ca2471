"""Makes a vocabulary from statistics, and from a folder that the user supplies."""

import dataclasses
import logging

import gin
import numpy as np

from compiler_opt.base import checks, errors, files, urls
from compiler_opt.data import statistics as statistics_lib
from compiler_opt.data import vocabulary
from compiler_opt.schema import opcodes

_log = logging.getLogger(__name__)


@gin.configurable("vocabulary")
@dataclasses.dataclass(frozen=True)
class VocabularyBuilder:
    """See docs/configuration.md."""

    num_buckets: int = 1000
    min_opcode_count: int = 1
    directory: str | None = None

    def __post_init__(self) -> None:
        checks.size("vocabulary.num_buckets", self.num_buckets, 2, maximum=10**6)
        checks.integer("vocabulary.min_opcode_count", self.min_opcode_count)
        if self.directory is not None:
            checks.require(
                isinstance(self.directory, str)
                and _has_buckets(files.any_path(self.directory)),
                "vocabulary.directory (--vocab_dir)",
                self.directory,
                "a folder of .buckets files",
            )

    def build(
        self,
        statistics: statistics_lib.Statistics,
        parent: vocabulary.Vocabulary | None = None,
    ) -> vocabulary.Vocabulary:
        """A warm start keeps all that its `parent` had, and adds what is new."""
        histograms = statistics.histograms
        quantiles = {n: h.quantiles(self.num_buckets) for n, h in histograms.items()}
        flags = frozenset(
            name
            for name in statistics.schema.instruction
            if np.isin(histograms[name].counts()[0], (0, 1)).all()
        )
        kept: tuple[str, ...] = ()
        if parent:
            shared = quantiles.keys() & parent.quantiles.keys()
            quantiles |= {name: parent.quantiles[name] for name in shared}
            flags = flags - shared | parent.flags & shared
            kept = _inherited(parent.opcodes, statistics.numbering)
        names = None
        if self.directory is not None:
            folder = files.any_path(self.directory)
            quantiles |= _supplied_quantiles(folder, sorted(set(quantiles) - flags))
            if (folder / vocabulary.DESCRIPTION).exists():
                names = vocabulary.load(folder).opcodes.names
        names = names or self._opcode_names(statistics, kept)
        first = 0
        if parent:
            first = parent.first_opcodes or len(kept)
            first = first if kept and names[: len(kept)] == kept else len(names)
        return vocabulary.Vocabulary(
            schema=statistics.schema,
            opcodes=opcodes.OpcodeVocabulary(names, statistics.numbering),
            quantiles=quantiles,
            flags=flags,
            first_opcodes=min(first, len(names)),
        )

    def _opcode_names(
        self, statistics: statistics_lib.Statistics, kept: tuple[str, ...]
    ) -> tuple[str, ...]:
        """Adds the opcodes that are common enough to `kept`, commonest first."""
        counts = {name: int(row.sum()) for name, row in statistics.opcodes.items()}
        common = [name for name in counts if counts[name] >= self.min_opcode_count]
        if not common and not kept:
            raise errors.UserError(
                f"vocabulary.min_opcode_count is {self.min_opcode_count}, and no "
                f"opcode occurs more than {max(counts.values())} times. Lower it."
            )
        known = set(kept)  # A parent without names knows an opcode by its number.
        known |= {
            name for n, name in statistics.numbering.names.items() if f"#{n}" in known
        }
        new = sorted(set(common) - known, key=lambda name: (-counts[name], name))
        return (*kept, *new)


def _inherited(
    parent: opcodes.OpcodeVocabulary, numbering: opcodes.Numbering
) -> tuple[str, ...]:
    """Returns the parent's opcodes that mean something in the new run's numbering."""
    if parent.numbering.is_for_another_target(numbering):
        return ()
    keeps_numbers = not parent.numbering.is_known_to_differ(numbering)
    return tuple(name for name in parent.names if keeps_numbers or name[0] != "#")


def _has_buckets(folder: urls.Path) -> bool:
    return any(path.name.endswith(".buckets") for path in urls.children(folder))


def _supplied_quantiles(folder: urls.Path, names: list[str]) -> dict[str, np.ndarray]:
    supplied: dict[str, np.ndarray] = {}
    for name in names:
        for spelling in (name, f"lr_{name}"):
            path = vocabulary.buckets_path(folder, spelling)
            # One NaN in its data makes ml-compiler-opt write a file of NaN.
            if path.exists() and (quantiles := vocabulary.read_buckets(path)).size:
                supplied.setdefault(name, quantiles)
    if rest := [name for name in names if name not in supplied]:
        _log.info(
            "%s has no quantiles for %s; they come from the training split.",
            folder,
            ", ".join(rest),
        )
    return supplied
