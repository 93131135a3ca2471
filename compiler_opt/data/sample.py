"""A few decisions on which an export is checked.

A run keeps real ones. They are a part of the user's code, so no export holds them.
"""

from collections.abc import Sequence

import numpy as np

from compiler_opt.base import archives, urls
from compiler_opt.data import vocabulary as vocabulary_lib
from compiler_opt.schema import features, function, opcodes
from compiler_opt.trace import index

FORMAT_VERSION = 1

_FUNCTIONS = 8
_DECISIONS_A_FUNCTION = 2
_MADE_UP = 4
_NO_OPCODE = -1

# Each encoder input, [decisions, columns, instructions], in the run's numbering.
Sample = dict[str, np.ndarray]


def take(
    entries: Sequence[index.Entry], vocabulary: vocabulary_lib.Vocabulary
) -> Sample:
    schema, numbering = vocabulary.schema, vocabulary.opcodes.numbering
    ours = [e for e in entries if not numbering.is_known_to_differ(e.numbering)]
    parts: dict[str, list[np.ndarray]] = {name: [] for name in schema.inputs}
    for parsed in index.read((ours or entries)[:_FUNCTIONS]):
        dense = parsed.padded(schema.max_instructions)
        dense = function.with_context(dense, schema.instruction)
        steps = np.linspace(0, parsed.decisions - 1, _DECISIONS_A_FUNCTION, dtype=int)
        # Live ranges are repeated or cut to fill the columns of the decisions.
        shape = _DECISIONS_A_FUNCTION, schema.columns, schema.max_instructions
        for name, dtype in schema.inputs.items():
            parts[name].append(np.resize(dense[name][steps], shape).astype(dtype))
    return {name: np.concatenate(arrays) for name, arrays in parts.items()}


def made_up(vocabulary: vocabulary_lib.Vocabulary) -> Sample:
    """Returns random decisions, with each feature drawn from its quantiles."""
    schema, random = vocabulary.schema, np.random.default_rng(0)
    shape = _MADE_UP, schema.columns, schema.max_instructions
    # Most real columns are short, and the first of each decision is as long as any.
    lengths = np.minimum(random.geometric(0.15, shape[:2]) - 1, shape[2])
    lengths[:, 0] = shape[2]
    present = np.arange(shape[2]) < lengths[..., None]
    numbers = [*vocabulary.opcodes.tokens_by_number()] or [_NO_OPCODE]
    choices = {**vocabulary.quantiles, features.OPCODE: np.array(numbers)}
    return {
        name: (random.choice(choices[name], shape) * present).astype(dtype)
        for name, dtype in schema.inputs.items()
    }


def renumbered(
    sample: Sample, old: opcodes.Numbering, new: opcodes.Numbering
) -> Sample:
    """Returns the decisions as the `new` compiler would number their opcodes."""
    numbers = {name: number for number, name in new.names.items()}

    def translate(number: int) -> int:
        if number == features.PADDING_OPCODE:
            return number
        return numbers.get(old.name(number), _NO_OPCODE)

    translated = np.vectorize(translate, [np.int64])(sample[features.OPCODE])
    return sample | {features.OPCODE: translated}


def save(sample: Sample, path: urls.Path) -> None:
    archives.write(path, FORMAT_VERSION, sample, compress=True)


def load(path: urls.Path, schema: features.Schema) -> Sample:
    with archives.reading(path, FORMAT_VERSION, "Restore it from a copy") as arrays:
        shape = -1, schema.columns, schema.max_instructions
        return {name: arrays[name].reshape(shape) for name in schema.inputs}
