"""Plans that were tried, and what each did to the cost.

A block is one function with a few trials of it. Trials hold the compiler's own
instructions, so that a policy with any encoder, or none, can learn from them.
"""

import dataclasses
import json
from collections.abc import Sequence

import numpy as np

from compiler_opt.base import archives, urls
from compiler_opt.schema import opcodes

FORMAT_VERSION = 1

# Of a weight's shift, and of a priority's. At 4 a priority would change its class.
LIMITS = np.array([8, 3.75], np.float32)


@dataclasses.dataclass(frozen=True)
class Trials:
    """B blocks of T trials, with N live ranges of I instructions in all.

    Attributes:
        numbering: That of the instructions' opcodes.
        sizes: int32 [B], how many ranges each block has.
        outcomes: float32 [B, T], the logarithm of the cost over the heuristic's. It is
            NaN if the allocator failed.
        features: float32 [N, features], in the order of features.RANGE.
        shifts: int8 [N, T, 2], of the weight and the priority, in tuning_files.STEP.
        counts: int32 [N], how many instructions each has; 0 if it is not encoded.
        instructions: [I] records, with a field for each per-instruction feature.
    """

    numbering: opcodes.Numbering
    sizes: np.ndarray
    outcomes: np.ndarray
    features: np.ndarray
    shifts: np.ndarray
    counts: np.ndarray
    instructions: np.ndarray

    def arrays(self) -> dict[str, np.ndarray]:
        return {name: getattr(self, name) for name in _ARRAYS}

    def select(self, kept: np.ndarray) -> "Trials":
        """Returns the blocks that are true in `kept`."""
        ranges = np.repeat(kept, self.sizes)
        return Trials(
            numbering=self.numbering,
            sizes=self.sizes[kept],
            outcomes=self.outcomes[kept],
            features=self.features[ranges],
            shifts=self.shifts[ranges],
            counts=self.counts[ranges],
            instructions=self.instructions[np.repeat(ranges, self.counts)],
        )


_ARRAYS = [field.name for field in dataclasses.fields(Trials)][1:]


def join(parts: Sequence[Trials]) -> Trials:
    """The parts are of one compiler and target."""
    return Trials(
        parts[0].numbering.joined(part.numbering for part in parts),
        **{n: np.concatenate([getattr(part, n) for part in parts]) for n in _ARRAYS},
    )


def save(trials: Trials, path: urls.Path) -> None:
    own = trials.numbering
    text = json.dumps([own.target, own.llvm_version, sorted(own.names.items())])
    arrays = trials.arrays() | {"numbering": np.frombuffer(text.encode(), np.uint8)}
    archives.write(path, FORMAT_VERSION, arrays, compress=True)


def load(path: urls.Path) -> Trials:
    remedy = "Restore it from a copy, or start again in another --root_dir"
    with archives.reading(path, FORMAT_VERSION, remedy) as arrays:
        target, version, names = json.loads(arrays["numbering"].tobytes())
        return Trials(
            opcodes.Numbering(target, version, dict(names)),
            **{name: arrays[name] for name in _ARRAYS},
        )
