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

    def build(self, statistics: statistics_lib.Statistics) -> vocabulary.Vocabulary:
        histograms = statistics.histograms
        quantiles = {n: h.quantiles(self.num_buckets) for n, h in histograms.items()}
        flags = frozenset(
            name
            for name in statistics.schema.instruction
            if np.isin(histograms[name].counts()[0], (0, 1)).all()
        )
        names = None
        if self.directory is not None:
            folder = files.any_path(self.directory)
            quantiles |= _supplied_quantiles(folder, sorted(set(quantiles) - flags))
            if (folder / vocabulary.DESCRIPTION).exists():
                names = vocabulary.load(folder).opcodes.names
        return vocabulary.Vocabulary(
            schema=statistics.schema,
            opcodes=opcodes.OpcodeVocabulary(
                names or self._opcode_names(statistics), statistics.numbering
            ),
            quantiles=quantiles,
            flags=flags,
        )

    def _opcode_names(self, statistics: statistics_lib.Statistics) -> tuple[str, ...]:
        """Returns the opcodes that are common enough, commonest first."""
        counts = {name: int(row.sum()) for name, row in statistics.opcodes.items()}
        common = [name for name in counts if counts[name] >= self.min_opcode_count]
        if not common:
            raise errors.UserError(
                f"vocabulary.min_opcode_count is {self.min_opcode_count}, and no "
                f"opcode occurs more than {max(counts.values())} times. Lower it."
            )
        return tuple(sorted(common, key=lambda name: (-counts[name], name)))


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
