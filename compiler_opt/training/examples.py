"""A few columns as text: what the encoder saw, the truth, and its guesses."""

import numpy as np

from compiler_opt.data import batch as batch_lib
from compiler_opt.model import pretraining
from compiler_opt.schema import opcodes

_COLUMNS = 4
_MOST_INSTRUCTIONS = 16


def token_names(vocabulary: opcodes.OpcodeVocabulary) -> dict[int, str]:
    special = {opcodes.UNKNOWN: "[unknown]", opcodes.MASK: "[mask]"}
    return special | {vocabulary.token(name): name for name in vocabulary.names}


def describe(
    batch: batch_lib.Batch,
    predictions: pretraining.Predictions,
    vocabulary: opcodes.OpcodeVocabulary,
) -> str:
    """Picks the same columns at every epoch, from across the batch."""
    names = token_names(vocabulary)
    shown = vocabulary.unspelled(batch.instructions.tokens.numpy())
    true = vocabulary.unspelled(batch.unmasked().instructions.tokens.numpy())
    real = batch.selected.tokens.numpy() != opcodes.PADDING
    guesses = opcodes.FIRST_OPCODE + predictions.mlm.numpy().argmax(axis=1)
    places = batch.selected.places.numpy()
    guessed = dict(zip(places[real], guesses[real], strict=True))

    owners = batch.instructions.flat_owners().numpy()
    columns, lengths = np.unique(owners[true != opcodes.PADDING], return_counts=True)
    short = columns[lengths <= _MOST_INSTRUCTIONS]
    columns = short if short.size else columns
    sections = []
    for column in columns[:: max(columns.size // _COLUMNS, 1)][:_COLUMNS]:
        rows = [("shown", "true", "predicted")] + [
            (names[shown[p]], names[true[p]], names[guessed[p]] if p in guessed else "")
            for p in np.flatnonzero(owners == column)
        ]
        sections.append("\n".join("{:22} {:22} {}".format(*r).rstrip() for r in rows))
    return "\n\n".join(sections)
