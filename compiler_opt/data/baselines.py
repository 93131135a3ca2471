"""What trivial predictors learn from the training split."""

import dataclasses
from collections.abc import Mapping, Sequence

import numpy as np

from compiler_opt.base import errors
from compiler_opt.data import normalization
from compiler_opt.data import statistics as statistics_lib
from compiler_opt.data import vocabulary as vocabulary_lib


@dataclasses.dataclass(frozen=True)
class Baselines:
    """Every accuracy and error is reported beside one of these.

    Attributes:
        state_mean: The mean of each channel of the state targets.
        majority_token: The commonest opcode.
        token_by_flags: The commonest opcode for each `statistics.flag_pattern`.
        lists: The `mean`, `deviation` and `commonest` value of each further feature
            list that a head reads.
    """

    state_mean: Sequence[float]
    majority_token: int
    token_by_flags: Sequence[int]
    lists: Mapping[str, Mapping[str, float]] = dataclasses.field(default_factory=dict)

    def guess_tokens(self, flags: dict[str, np.ndarray], size: int) -> np.ndarray:
        return np.array(self.token_by_flags)[statistics_lib.flag_pattern(flags, size)]


def fit(
    statistics: statistics_lib.Statistics,
    vocabulary: vocabulary_lib.Vocabulary,
    normalizer: normalization.Normalizer,
    lists: Sequence[str],
) -> Baselines:
    """Fits the baselines of the built-in heads, and of those that read `lists`."""
    state_mean: list[float] = []
    for name in vocabulary.schema.state:
        values, counts = statistics.histograms[name].counts()
        targets = normalizer.state.feature(name, values).numpy()
        state_mean += np.average(targets, axis=0, weights=counts).tolist()

    names = sorted(statistics.opcodes)
    table = np.stack([statistics.opcodes[name] for name in names])
    majority = table.sum(axis=1).argmax()
    by_flags = np.where(table.any(axis=0), table.argmax(axis=0), majority)
    token = vocabulary.opcodes.token
    return Baselines(
        state_mean=state_mean,
        majority_token=token(names[majority]),
        token_by_flags=[token(names[i]) for i in by_flags],
        lists={name: _describe(name, *statistics.lists[name]) for name in lists},
    )


def _describe(
    name: str,
    by_column: statistics_lib.Histogram,
    by_decision: statistics_lib.Histogram,
) -> dict[str, float]:
    values, counts = by_column.counts()
    if not (finite := np.isfinite(values)).any():
        raise errors.UserError(
            f"model.heads needs the feature list {name}, and no training trace has a "
            "value of it. Add the list to the traces, with a value for each decision "
            "or for each column, or remove that head."
        )
    values, counts = values[finite].astype(np.float64), counts[finite]
    mean = np.average(values, weights=counts)
    deviation = np.sqrt(np.average((values - mean) ** 2, weights=counts))
    choices, times = by_decision.counts()
    valid = np.isfinite(choices) & (choices >= 0)
    commonest = choices[valid][times[valid].argmax()] if valid.any() else 0
    return {
        "mean": float(mean),
        "deviation": float(deviation) or 1.0,
        "commonest": float(commonest),
    }
