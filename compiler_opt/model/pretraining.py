"""The encoder under its heads, and the gin settings that choose them."""

import contextlib
import dataclasses
import difflib
import functools
import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

import gin
import keras
import tensorflow as tf

from compiler_opt.base import checks, errors
from compiler_opt.data import baselines as baselines_lib
from compiler_opt.data import batch as batch_lib
from compiler_opt.data import items as items_lib
from compiler_opt.data import normalization
from compiler_opt.data import vocabulary as vocabulary_lib
from compiler_opt.model import (
    column_head,
    encoder,
    label_heads,
    layouts,
    loss_functions,
    losses,
    range_heads,
)
from compiler_opt.model import heads as heads_lib
from compiler_opt.schema import labels as labels_lib
from compiler_opt.schema import opcodes

# What each head that is on predicted, by its name.
Predictions = dict[str, tf.Tensor]
AnyHead = heads_lib.Head | label_heads.LabelHead


@gin.configurable("model")
@dataclasses.dataclass(frozen=True)
class ModelSettings:
    encoder: Callable[[int, int, int], keras.layers.Layer] = encoder.configured
    heads: Mapping[str, Callable[[str], heads_lib.Head]] | None = None


@gin.configurable("loss_weights", module="compiler_opt.model.losses")
def _loss_weights(
    cur_state: float = 1.0,
    action: float = 1.0,
    next_state: float = 1.0,
    next_action: float = 1.0,
    mlm: float = 10.0,
    reward: float = 0.0,
    **own: float,
) -> dict[str, float]:
    """The defaults stand in the signature, so that gin saves them with a run."""
    weights = (cur_state, action, next_state, next_action, mlm, reward)
    return dict(zip(heads_lib.BUILT_IN, weights, strict=True)) | own


@gin.configurable("losses", module="compiler_opt.model.losses")
def _losses(**chosen: Any) -> dict[str, Any]:
    return chosen


class Objective:
    """The heads that gin describes at present, not yet built.

    Attributes:
        heads: All of them by name, but `reward` only if it is on.
        terms: Each one's weight.
        on: Those whose weight is above 0.
        lists: The trace's further feature lists that these read.
        loss_names: The function that made each one's loss.
        labelled: The heads of the user's labels, which are always on.
        trained: Those, and the others that are on.
        of_ranges: The settings of the heads that only live ranges train.
    """

    def __init__(self, labels: Sequence[labels_lib.Label] = ()) -> None:
        self.of_ranges = range_heads.RangeHeads()
        self.heads = {name: _new_head(name, new) for name, new in _factories().items()}
        further = self.of_ranges.weights()
        self.heads |= {
            n: new(n) for n, new in range_heads.HEADS.items() if n in further
        }
        self.labelled = {label.head: label_heads.LabelHead(label) for label in labels}
        every: dict[str, AnyHead] = {**self.heads, **self.labelled}
        weights, chosen = _loss_weights(), _losses()
        for group, names in (("loss_weights", weights), ("losses", chosen)):
            for name in names.keys() - every.keys():
                close = difflib.get_close_matches(name, every, n=1)
                remedy = "Add it to model.heads."
                if close:
                    remedy = f"Did you mean {group}.{close[0]}?"
                raise errors.UserError(f"{group}.{name} names no head. {remedy}")
        self.terms, self.loss_names = {}, {}
        for name, head in every.items():
            check = checks.positive if name in self.labelled else checks.number
            check(f"loss_weights.{name}", weight := (weights | further).get(name, 1.0))
            self.terms[name] = losses.Term(
                weight, head.predicts_values, name in self.labelled
            )
            self.loss_names[name] = chosen.get(name, head.default_loss)
            head.loss = _new_loss(head, self.loss_names[name])
        if not self.terms["reward"].weight:  # Its metrics would all be null.
            del self.heads["reward"], self.terms["reward"]
        self.on = {n: head for n, head in self.heads.items() if self.terms[n].weight}
        if self.of_ranges.matching:
            self.terms[range_heads.MATCHING] = losses.Term(self.of_ranges.matching)
        if not self.on and not labels and not self.of_ranges.matching:
            raise errors.UserError("all the loss_weights are 0. Set one above 0.")
        self.trained = {name: every[name] for name in (*self.on, *self.labelled)}
        self.lists = sorted({name for head in self.on.values() for name in head.lists})


def with_head_names(labels: Sequence[labels_lib.Label]) -> tuple[labels_lib.Label, ...]:
    taken = {*_factories(), *range_heads.RangeHeads().weights(), "encoder", "labels"}
    return label_heads.named(labels, taken)


def _factories() -> dict[str, Callable[[str], heads_lib.Head]]:
    own, taken = ModelSettings().heads or {}, {*heads_lib.BUILT_IN, "encoder"}
    taken |= range_heads.RangeHeads().weights().keys()
    checks.require(
        isinstance(own, dict)
        and all(re.fullmatch(r"[a-z]\w*", str(n), re.ASCII) for n in own)
        and not own.keys() & taken,
        "model.heads",
        list(own) if isinstance(own, dict) else own,
        "new names in lower case, each with its class: {'cost': @ValueHead}",
    )
    return {**heads_lib.BUILT_IN, **dict(sorted(own.items()))}


def _new_head(name: str, factory: Callable[[str], heads_lib.Head]) -> heads_lib.Head:
    with _trying_head(name, factory):
        head = factory(name)
        if not isinstance(head, heads_lib.Head):
            raise TypeError("it is not a heads.Head")
    return head


@contextlib.contextmanager
def _trying_head(name: str, kind: object) -> Iterator[None]:
    with (
        checks.trying(f"model.heads[{name!r}]", kind, "a class such as @ValueHead"),
        gin.config_scope(name),
    ):
        yield


def _new_loss(head: AnyHead, factory: Any) -> loss_functions.Loss:
    name = f"losses.{head.name}"
    example = "@huber" if head.predicts_values else "@cross_entropy"
    checks.function(name, factory, 0, example)
    with checks.trying(name, factory, f"a loss for that head, such as {example}"):
        loss, predicted = factory(), tf.ones([2, 3])
        targets = predicted if head.predicts_values else tf.zeros([2], tf.int32)
        tf.ensure_shape(loss(predicted, targets), [2])
    return loss


class PretrainingModel(keras.Model):
    """Has the encoder, and a layer for each head that is on."""

    def __init__(
        self,
        vocabulary: vocabulary_lib.Vocabulary,
        normalizer: normalization.Normalizer,
        baselines: baselines_lib.Baselines,
        labels: Sequence[labels_lib.Label] = (),
    ) -> None:
        super().__init__(name="model", autocast=False)
        self._vocab_size = vocabulary.opcodes.size
        self._normalize = normalizer.instructions
        self.objective = Objective(labels)
        self.encoder = new_encoder(vocabulary, normalizer)
        self._read_by_heads = encoder.read_by_heads(self.encoder)
        size = getattr(self.encoder, "usage_size", 0)
        valid = size > 0 or range_heads.USAGE not in self.objective.on
        checks.require(
            valid, "Encoder.usage_size", size, "above 0 with range_heads.usage"
        )
        facts = heads_lib.Facts(
            vocabulary=vocabulary,
            normalizer=normalizer,
            baselines=baselines,
            width=self.encoder.width,
            encoding_size=self._read_by_heads,
        )
        for head in self.objective.heads.values():
            head.facts = facts
        for name, head in self.objective.on.items():
            with _trying_head(name, type(head)):
                head.layer = head.build()
                if not all(w.path.startswith(f"{name}/") for w in head.layer.weights):
                    raise ValueError(f"its weights' paths do not start with {name}/")
        for labelled in self.objective.labelled.values():
            labelled.build(self.encoder.encoding_size)
        self.head_layers = [head.layer for head in self.objective.trained.values()]
        self.built = True

    def call(self, batch: batch_lib.Batch) -> Predictions:
        vectors, distinct = self._encode(batch)
        encodings = tf.gather(
            tf.pad(distinct[:, : self._read_by_heads], [[0, 1], [0, 0]]),
            batch.instructions.columns,
        )
        # A compiled step prunes whichever of these no head reads.
        context = column_head.Context.of(encodings, batch.current.legal)
        encoded = heads_lib.Encoded(
            vectors,
            context,
            context.with_action(encodings, batch.current.action),
            self._usage_codes(batch),
        )
        predictions = {}
        for name, head in self.objective.on.items():
            with _trying_head(name, type(head)):
                predictions[name] = head.predict(encoded, batch)
        return predictions

    def measure(
        self, predictions: Predictions, batch: batch_lib.Batch
    ) -> dict[str, losses.Sums]:
        """Returns the sums of each head that has predictions."""
        sums = {}
        for name, predicted in predictions.items():
            head = self.objective.on[name]
            with _trying_head(name, type(head)):
                sums[name] = losses.Sums._make(head.measure(predicted, batch))
        return sums

    def encode_ranges(self, batch: items_lib.ItemBatch) -> tf.Tensor:
        return encode_ranges(self.encoder, self._vocab_size, self._normalize, batch)

    @functools.cached_property
    def encode_items(self) -> Callable[[items_lib.ItemBatch], tf.Tensor]:
        """Is `encode_ranges`, traced once for all who need it."""
        return tf.function(self.encode_ranges, autograph=False)

    def measure_matching(self, batch: items_lib.ItemBatch) -> dict[str, losses.Sums]:
        means = item_means(self.encode_ranges(batch), batch)
        if sketch := encoder.sketch_of(self.encoder):
            means *= sketch.function_weights()
        temperature = self.objective.of_ranges.temperature
        return {
            range_heads.MATCHING: range_heads.measure_matching(
                means, batch, temperature
            )
        }

    def measure_labels(self, batch: items_lib.ItemBatch) -> dict[str, losses.Sums]:
        means = item_means(self.encode_ranges(batch), batch)
        return {
            name: head.measure(
                head.predict(means, batch.sizes),
                batch.targets[:, i],
                batch.weights[:, i],
            )
            for i, (name, head) in enumerate(self.objective.labelled.items())
        }

    def _inputs(self, instructions: batch_lib.Instructions) -> encoder.Inputs:
        tokens = _readable(instructions.tokens, self.encoder, self._vocab_size)
        return tokens, instructions.features

    def _usage_codes(self, batch: batch_lib.Batch) -> tf.Tensor | None:
        if range_heads.USAGE not in self.objective.on:
            return None
        return self.encoder.usage_codes(*self._inputs(batch.unmasked().instructions))

    def _encode(self, batch: batch_lib.Batch) -> tuple[tf.Tensor, tf.Tensor]:
        masked, inputs = batch.instructions, self._inputs
        layout = layouts.Packed(
            masked.owners, masked.positions, tf.size(masked.repeats)
        )
        if isinstance(self.encoder, encoder.Encoder) and self.encoder.summary:
            unmasked = inputs(batch.unmasked().instructions)
            return self.encoder(*inputs(masked), layout=layout, unmasked=unmasked)
        return self.encoder(*inputs(masked), layout=layout)


def _readable(tokens: tf.Tensor, layer: keras.layers.Layer, size: int) -> tf.Tensor:
    if encoder.spells(layer):
        return tokens
    return tf.where(tokens < size, tokens, opcodes.UNKNOWN)


def encode_ranges(
    layer: keras.layers.Layer,
    vocab_size: int,
    normalize: normalization.FeatureGroup,
    batch: items_lib.ItemBatch,
) -> tf.Tensor:
    layout = layouts.Packed([batch.owners], batch.positions, batch.items.shape[0])
    tokens = _readable(batch.tokens, layer, vocab_size)
    return layer(tokens, normalize(batch.features), layout=layout)[1]


def item_means(encodings: tf.Tensor, batch: items_lib.ItemBatch) -> tf.Tensor:
    segments = batch.items.shape[0] + 1
    return tf.math.unsorted_segment_mean(encodings, batch.items, segments)[:-1]


def new_encoder(
    vocabulary: vocabulary_lib.Vocabulary, normalizer: normalization.Normalizer
) -> keras.layers.Layer:
    """Makes the encoder that gin names, and tries it on one column."""
    factory, width = ModelSettings().encoder, normalizer.instructions.width
    with checks.trying("model.encoder", factory, "a class such as @PooledEncoder"):
        layer = factory(
            vocabulary.opcodes.size, width, vocabulary.schema.max_instructions
        )
        if encoder.spells(layer):
            layer.learn_names(vocabulary.opcodes)
        if isinstance(layer, encoder.Encoder):
            layer.learn_features(normalizer.instructions)
        present = tf.ones([1, 1], tf.bool)
        vectors, encodings = layer(
            tf.fill([1], opcodes.UNKNOWN),
            tf.zeros([1, width]),
            layout=layouts.Padded(present),
        )
        tf.ensure_shape(vectors, [1, layer.width])
        tf.ensure_shape(encodings, [1, layer.encoding_size])
    return layer
