"""What the model is fed.

A batch has B examples of one kind, each with C columns. A decision has a column for
each candidate, and a live range is a single column. A *slot* is example * C + column.
The slots hold U distinct columns, whose instructions are packed into rows, several
columns to a row. The rows lie end to end in P *places*. Any list may end in padding.
"""

from typing import NamedTuple

import tensorflow as tf

from compiler_opt.schema import opcodes


class Instructions(NamedTuple):
    """The encoder's input."""

    tokens: tf.Tensor  # int32 [P]; PADDING where a place is empty.
    features: tf.Tensor  # float32 [P, F], normalised.
    positions: tf.Tensor  # int32 [P], within the column.
    # int32 [rows, length] for each length of row: a place's column, or U if empty.
    owners: tuple[tf.Tensor, ...]
    columns: tf.Tensor  # int32 [B, C]: a slot's column, or U if it has none.
    repeats: tf.Tensor  # float32 [U]: how many slots have each column.

    def flat_owners(self) -> tf.Tensor:
        return tf.concat([tf.reshape(rows, [-1]) for rows in self.owners], axis=0)


class Selected(NamedTuple):
    """The S instructions that masking selected, as they were before it."""

    places: tf.Tensor  # int32 [S].
    tokens: tf.Tensor  # int32 [S]; PADDING for padding.
    features: tf.Tensor  # float32 [S, F].
    repeats: tf.Tensor  # float32 [S]: those of its column; 0 for padding.


class Targets(NamedTuple):
    """The M legal columns, with what the state and action heads predict."""

    legal: tf.Tensor  # bool [B, C]; none in a decision without these targets.
    slots: tf.Tensor  # int32 [M]; B * C for padding.
    state: tf.Tensor  # float32 [M, W], normalised. Live ranges have none: W is 0.
    action: tf.Tensor  # int32 [B], or NO_LABEL.


class Items(NamedTuple):
    """The I functions, or single ranges, that a batch's live ranges make up."""

    owners: tf.Tensor  # int32 [B]: a range's item, or I for padding.
    sizes: tf.Tensor  # float32 [I]: how many ranges an item has in all.
    targets: tf.Tensor  # float32 [I, labels]; NaN where an item has none.
    weights: tf.Tensor  # float32 [I, labels], of the targets in a loss.


class Batch(NamedTuple):
    """A field that its kind of example lacks is an empty tuple."""

    instructions: Instructions
    selected: Selected
    current: Targets
    decisions: tf.Tensor  # int32 []: how many of the B examples are not padding.
    # float32 [B, C] for each feature list that a head asks for; NaN where it has none.
    lists: dict[str, tf.Tensor]
    # Only of decisions: the later one's targets, and a baseline's choice, int32 [B].
    next: Targets = ()  # type: ignore[assignment]
    least_frequent: tf.Tensor = ()
    # Only of pairs of functions, and of labelled rows. Those are never masked.
    items: Items = ()  # type: ignore[assignment]

    def unmasked(self) -> "Batch":
        """Returns the batch with the selected instructions as they were."""
        # Padding goes to a place past the last. Dropping it would vary a static shape.
        real = self.selected.tokens != opcodes.PADDING
        places = tf.where(real, self.selected.places, tf.size(self.instructions.tokens))

        def restore(masked: tf.Tensor, original: tf.Tensor) -> tf.Tensor:
            if masked.shape[-1] == 0:  # There are no features but the opcode.
                return masked
            longer = tf.concat([masked, masked[:1]], axis=0)
            return tf.tensor_scatter_nd_update(longer, places[:, None], original)[:-1]

        return self._replace(
            instructions=self.instructions._replace(
                tokens=restore(self.instructions.tokens, self.selected.tokens),
                features=restore(self.instructions.features, self.selected.features),
            )
        )
