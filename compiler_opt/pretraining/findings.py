"""What a report shows of a model beyond its metrics: its mistakes, and examples."""

import collections
from typing import Any

import numpy as np
import tensorflow as tf

from compiler_opt.data import batch as batch_lib
from compiler_opt.model import pretraining
from compiler_opt.schema import opcodes

_CONFUSIONS = 12
_READABLE = range(4, 9)
_COLUMNS = 4
_MOST_INSTRUCTIONS = 16


class Findings:
    """Watches one pass over validation.

    Attributes:
        step: Whose weights it watched.
        texts: For TensorBoard: a few masked columns, the truth and the guesses.
        labels: The confusion matrix of each label that has classes.
    """

    def __init__(self, vocabulary: opcodes.OpcodeVocabulary, step: int) -> None:
        self.step = step
        self._vocabulary = vocabulary
        self._names = {opcodes.UNKNOWN: "[unknown]", opcodes.MASK: "[mask]"}
        self._names |= {vocabulary.token(name): name for name in vocabulary.names}
        self._confusions: collections.Counter[tuple[int, int]] = collections.Counter()
        self._selected = 0
        self._decision: dict[str, Any] | None = None
        self.texts: dict[str, str] = {}
        self.labels: dict[str, Any] = {}

    def add(self, batch: batch_lib.Batch, predictions: pretraining.Predictions) -> None:
        if "mlm" in predictions:
            true = self._vocabulary.unspelled(batch.selected.tokens.numpy())
            guessed = opcodes.FIRST_OPCODE + predictions["mlm"].numpy().argmax(axis=1)
            wrong = (true != opcodes.PADDING) & (true != guessed)
            self._selected += int((true != opcodes.PADDING).sum())
            self._confusions.update(zip(true[wrong], guessed[wrong], strict=True))
            if not self.texts:
                self.texts["masked_opcodes"] = self._masked_columns(batch, guessed)
        if "action" in predictions and not self._decision:
            self._decision = self._describe(batch, predictions["action"])

    def _masked_columns(self, batch: batch_lib.Batch, guesses: np.ndarray) -> str:
        """Picks the same columns at every epoch, from across the batch."""
        names, vocabulary = self._names, self._vocabulary
        shown = vocabulary.unspelled(batch.instructions.tokens.numpy())
        true = vocabulary.unspelled(batch.unmasked().instructions.tokens.numpy())
        real = batch.selected.tokens.numpy() != opcodes.PADDING
        places = batch.selected.places.numpy()
        guessed = dict(zip(places[real], guesses[real], strict=True))

        owners = batch.instructions.flat_owners().numpy()
        columns, lengths = np.unique(
            owners[true != opcodes.PADDING], return_counts=True
        )
        short = columns[lengths <= _MOST_INSTRUCTIONS]
        columns = short if short.size else columns
        sections = []
        for column in columns[:: max(columns.size // _COLUMNS, 1)][:_COLUMNS]:
            rows = [("shown", "true", "predicted")] + [
                (
                    names[shown[p]],
                    names[true[p]],
                    names[guessed[p]] if p in guessed else "",
                )
                for p in np.flatnonzero(owners == column)
            ]
            sections.append(
                "\n".join("{:22} {:22} {}".format(*r).rstrip() for r in rows)
            )
        return "\n\n".join(sections)

    def _describe(self, batch: batch_lib.Batch, logits: tf.Tensor) -> dict[str, Any]:
        """Takes the first eviction of a readable width, whatever the model says."""
        legal, actions = batch.current.legal.numpy(), batch.current.action.numpy()
        evicts = (actions >= 0) & (actions < legal.shape[1] - 1)
        merits = 2 * evicts + np.isin(legal.sum(axis=1), _READABLE)
        chosen = np.argmax(merits)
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

    def to_json(self) -> dict[str, Any]:
        return {
            "step": self.step,
            "masked": self._selected,
            "confusions": [
                [self._names[true], self._names[guessed], count]
                for (true, guessed), count in self._confusions.most_common(_CONFUSIONS)
            ],
            "decision": self._decision,
            "labels": self.labels,
        }
