"""What a report shows of a model beyond its figures: its mistakes, and a decision."""

import collections
from typing import Any

import numpy as np
import tensorflow as tf

from compiler_opt.data import batch as batch_lib
from compiler_opt.model import pretraining
from compiler_opt.schema import figures, opcodes
from compiler_opt.training import examples

_CONFUSIONS = 12
_READABLE = range(4, 9)


class Findings:
    """Watches one pass over validation.

    Attributes:
        first: The first batch, with its predictions.
    """

    def __init__(self, vocabulary: opcodes.OpcodeVocabulary) -> None:
        self._vocabulary = vocabulary
        self._names = examples.token_names(vocabulary)
        self._confusions: collections.Counter[tuple[int, int]] = collections.Counter()
        self._selected = 0
        self._decision: dict[str, Any] | None = None
        self.first: tuple[batch_lib.Batch, pretraining.Predictions] | None = None

    def add(self, batch: batch_lib.Batch, predictions: pretraining.Predictions) -> None:
        if predictions.mlm is not None:
            true = self._vocabulary.unspelled(batch.selected.tokens.numpy())
            guessed = opcodes.FIRST_OPCODE + predictions.mlm.numpy().argmax(axis=1)
            wrong = (true != opcodes.PADDING) & (true != guessed)
            self._selected += int((true != opcodes.PADDING).sum())
            self._confusions.update(zip(true[wrong], guessed[wrong], strict=True))
        if not self.first:
            self.first = batch, predictions
            if predictions.action is not None:
                self._decision = self._describe(batch, predictions.action)

    def _describe(self, batch: batch_lib.Batch, logits: tf.Tensor) -> dict[str, Any]:
        """Takes the first eviction of a readable width, whatever the model says."""
        legal, actions = batch.current.legal.numpy(), batch.current.action.numpy()
        evicts = (actions >= 0) & (actions < legal.shape[1] - 1)
        chosen = np.argmax(2 * evicts + np.isin(legal.sum(axis=1), _READABLE))
        chances = tf.nn.softmax(logits[chosen]).numpy()
        tokens = batch.unmasked().instructions.tokens.numpy()
        tokens = self._vocabulary.unspelled(tokens)
        owners = batch.instructions.flat_owners().numpy()
        owners = np.where(tokens == opcodes.PADDING, -1, owners)
        columns = batch.instructions.columns[chosen].numpy()
        return {
            "action": int(actions[chosen]),
            "last_column": legal.shape[1] - 1,
            "columns": [
                {
                    "column": column,
                    "probability": float(chances[column]),
                    "instructions": [
                        self._names[token]
                        for token in tokens[owners == columns[column]]
                    ],
                }
                for column in np.flatnonzero(legal[chosen]).tolist()
            ],
        }

    def to_json(self, step: int) -> dict[str, Any]:
        return {
            "format_version": figures.FINDINGS_VERSION,
            "step": step,
            "masked": self._selected,
            "confusions": [
                [self._names[true], self._names[guessed], count]
                for (true, guessed), count in self._confusions.most_common(_CONFUSIONS)
            ],
            "decision": self._decision,
        }
