"""The names in a trace, and the fixed list of features that a run reads."""

import dataclasses
from collections.abc import Mapping

# Of traces. Version 2 added records of live ranges; those of decisions still say 1.
FORMAT_VERSION = 2

MASK = "mask"
ACTION = "index_to_evict"
REWARD = "reward"
INSTRUCTION_COUNT = "instruction_count"
OPCODE = "use_def_opcode"
FREQUENCY = "use_def_freq"
# For each column: its register, and what a trial of it did to the function's cost.
REGISTER = "register"
OUTCOME = "outcome"

# What the plugin measures of a function, as a record's context holds it.
RESULTS = (
    "score",
    "cost",
    "instructions",
    "loads",
    "stores",
    "spills",
    "reloads",
    "copies",
    "entry_count",
)

# What the allocator did with each live range, beside giving it a REGISTER.
SPILLED, REMATERIALIZED, SPLIT = "is_spilled", "is_rematerialized", "is_split"
# Further labels of live ranges. A variable's type is 0, or 1 + an index into TYPES.
EXECUTED, VARIABLE_TYPE, ADDED = "is_executed", "variable_type", "added_by_spilling"
TYPES = ("pointer", "signed", "unsigned", "floating point")
# Of a range that spans fewer than 8 instructions of one block.
SHORT = "is_short"

# The columns of LLVM's decisions.
COLUMNS = 33

# The kinds of example that a head can learn from. The last two are made of live ranges:
# a function as two levels of optimisation build it, and a row of the user's labels.
DECISIONS, LIVE_RANGES, PAIRS, LABELLED = "decisions", "ranges", "pairs", "labelled"

NO_LABEL = -1
# PHI, which never reaches the register allocator.
PADDING_OPCODE = 0
# How many instructions of a column reference.gin reads.
MAX_INSTRUCTIONS = 64

STATE_FLAGS = ("is_free", "is_hint")
STAGES = ("max_stage", "min_stage")
# LLVM's LiveRangeStage has had up to seven values.
NUM_STAGES = 7
# With the mask, these are the 21 features of LLVM's eviction advisor.
STATE = (
    *STATE_FLAGS,
    *STAGES,
    "is_local",
    "nr_urgent",
    "nr_broken_hints",
    "nr_rematerializable",
    "nr_defs_and_uses",
    "weighed_reads_by_max",
    "weighed_writes_by_max",
    "weighed_read_writes_by_max",
    "weighed_indvars_by_max",
    "hint_weights_by_max",
    "start_bb_freq_by_max",
    "end_bb_freq_by_max",
    "hottest_bb_freq_by_max",
    "liverange_size",
    "use_def_density",
    "progress",
)
# LLVM holds the rest as floats.
INTEGER_STATE = (MASK, *STATE_FLAGS, *STAGES, "is_local")

# What a range policy reads of a live range, in the order of RangeFeatures.h.
RANGE = (
    "accesses_by_hottest_range",
    "accesses_by_hottest_access",
    "instructions",
    "length",
    "lifetime_by_accesses",
    "lifetime_by_function",
    "calls_by_accesses",
    "accesses",
    "pressure",
    "crowded_share",
    "write_share",
    "update_share",
    "copy_share",
    "fixed_copy_share",
    "is_local",
    "is_rematerializable",
    "function_crowded_share",
    "function_call_share",
)

# Those of them that a trace has, under its names. None is a result of the allocation.
FACTS = {
    f"range_{name}": RANGE.index(name)
    for name in (
        "accesses",
        "accesses_by_hottest_range",
        "length",
        "lifetime_by_accesses",
        "lifetime_by_function",
        "calls_by_accesses",
        "pressure",
        "crowded_share",
        "is_local",
    )
}
# The lists of columns that are not state.
OF_COLUMNS = (
    *(REGISTER, OUTCOME, SPILLED, REMATERIALIZED, SPLIT),
    *(EXECUTED, VARIABLE_TYPE, ADDED, SHORT, *FACTS),
)

# Flags that describe the operand and do not tell which opcode holds it.
OPERAND_FLAGS = (
    "use_def_read",
    "use_def_write",
    "use_def_is_use",
    "use_def_is_def",
    "use_def_is_implicit",
    "use_def_is_ind_var_update",
)

# What the plugin records of any instruction, beside its context.
INSTRUCTION = (
    OPCODE,
    FREQUENCY,
    *OPERAND_FLAGS,
    "use_def_distance",
    "use_def_is_hint",
    "use_def_loop_depth",
    "use_def_operand_index",
)

# These features are hashes, below HASHES. Their size means nothing.
HASHED = ("use_def_constant", "use_def_source", "use_def_user")
HASHES = 1024

# An instruction's context. Only records of live ranges have it; elsewhere it is 0.
CONTEXT = (
    *HASHED,
    "use_def_is_address",
    "use_def_block_calls",
    "use_def_block_place",
    "use_def_block_predecessors",
    "use_def_block_size",
    "use_def_block_successors",
    "use_def_calls",
    "use_def_peak_pressure",
    "use_def_pressure",
)
# Of those and the context, the rest are integers.
FLOATS = (
    FREQUENCY,
    "use_def_block_place",
    "use_def_peak_pressure",
    "use_def_pressure",
)


def canonical_name(name: str) -> str:
    """Spells the prefix `lr_use_def_` as `use_def_`."""
    return name.removeprefix("lr_") if name.startswith("lr_use_def_") else name


def is_per_instruction(name: str) -> bool:
    """Tells encoder inputs from the rest: use_def_density is a state feature."""
    return name.startswith("use_def_") and name not in STATE


@dataclasses.dataclass(frozen=True)
class Schema:
    """What a run reads from every trace.

    Attributes:
        columns: Columns in a decision. The last one means "evict nothing".
        max_instructions: How many of a column's instructions are read.
        state: The state features, in the order of the targets.
        instruction: The type, "int64" or "float32", of each per-instruction
            feature but the opcode, in the order of the encoder's inputs.
    """

    columns: int
    max_instructions: int
    state: tuple[str, ...]
    instruction: Mapping[str, str]

    @property
    def inputs(self) -> dict[str, str]:
        """The type of each of the encoder's inputs, the opcode included."""
        return {OPCODE: "int64", **self.instruction}
