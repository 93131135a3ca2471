"""Which parts of the traces a run reads, and how it orders them."""

import dataclasses
from collections.abc import Sequence

import gin

from compiler_opt.base import checks
from compiler_opt.schema import features


@gin.configurable("data")
@dataclasses.dataclass(frozen=True)
class DataSettings:
    """See docs/configuration.md."""

    max_instructions: int = features.MAX_INSTRUCTIONS
    instruction_features: Sequence[str] | None = None
    state_features: Sequence[str] | None = None
    next_shift: int = 1
    align_registers: bool = False
    validation_fraction: float = 0.1
    shuffle_buffer: int = 32_768
    streak: int = 1
    row_kinds: int = 4
    ranges: bool = True
    ranges_per_decision: int = 24

    def __post_init__(self) -> None:
        checks.size("data.max_instructions", self.max_instructions)
        if self.instruction_features is not None:
            checks.names("data.instruction_features", self.instruction_features)
        if self.state_features is not None:
            checks.names("data.state_features", self.state_features)
        checks.integer("data.next_shift", self.next_shift)
        checks.boolean("data.align_registers", self.align_registers)
        checks.number("data.validation_fraction", self.validation_fraction, 0, 0.5)
        checks.integer("data.shuffle_buffer", self.shuffle_buffer)
        checks.integer("data.streak", self.streak)
        checks.size("data.row_kinds", self.row_kinds)
        checks.boolean("data.ranges", self.ranges)
        checks.size("data.ranges_per_decision", self.ranges_per_decision)

    def examples_per_decision(self, kind: str) -> int:
        """Returns how many examples count as one decision in a batch or a streak."""
        return self.ranges_per_decision if kind == features.LIVE_RANGES else 1
