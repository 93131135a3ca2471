"""Which heads train the encoder, with their weights and their losses, as gin says."""

import contextlib
import copy
import dataclasses
import difflib
import re
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from typing import Any

import gin
import keras
import tensorflow as tf

from compiler_opt.base import checks, errors
from compiler_opt.model import encoder, label_heads, loss_functions, losses, range_heads
from compiler_opt.model import heads as heads_lib
from compiler_opt.schema import labels as labels_lib


@gin.configurable("model")
@dataclasses.dataclass(frozen=True)
class ModelSettings:
    encoder: Callable[[int, int, int], keras.layers.Layer] = encoder.configured
    heads: Mapping[str, Callable[[str], heads_lib.Head]] | None = None


@gin.configurable("loss_weights")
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


@gin.configurable("losses")
def _losses(**chosen: Any) -> dict[str, Any]:
    return chosen


@dataclasses.dataclass(frozen=True)
class Objective:
    """Heads by name, and their parts in the loss.

    Attributes:
        heads: A head that is off still has baselines. `reward` is here only if on.
        terms: Each one's weight.
        loss_names: The function that made each one's loss.
    """

    heads: Mapping[str, heads_lib.Head]
    terms: Mapping[str, losses.Term]
    loss_names: Mapping[str, Any]

    @property
    def on(self) -> dict[str, heads_lib.Head]:
        """The heads whose weight is above 0."""
        return {n: head for n, head in self.heads.items() if self.terms[n].weight}

    @property
    def labelled(self) -> dict[str, label_heads.LabelHead]:
        """The heads of the user's labels, which are always on."""
        kind = label_heads.LabelHead
        return {n: head for n, head in self.heads.items() if isinstance(head, kind)}

    @property
    def lists(self) -> list[str]:
        """The trace's further feature lists that the heads read."""
        return sorted({name for head in self.on.values() for name in head.lists})

    def without(self, names: Collection[str]) -> "Objective":
        """Returns it with these heads off, and with copies of all its heads."""
        terms = {
            name: term._replace(weight=0.0) if name in names else term
            for name, term in self.terms.items()
        }
        # Off, these would only have metrics that are null.
        optional = ("reward", *range_heads.NAMES)
        terms = {n: t for n, t in terms.items() if t.weight or n not in optional}
        heads = {name: copy.copy(self.heads[name]) for name in terms}
        return Objective(heads, terms, self.loss_names)


def configured(labels: Sequence[labels_lib.Label] = ()) -> Objective:
    """Returns the heads that gin describes, and one for each label. None is built."""
    further = range_heads.RangeHeads().weights()
    heads = {name: _new_head(name, new) for name, new in _factories().items()}
    heads |= {name: range_heads.HEADS[name](name) for name in further}
    of_labels = {x.head: label_heads.LabelHead(x, i) for i, x in enumerate(labels)}
    heads |= of_labels
    weights, chosen = _loss_weights(), _losses()
    for group, names in (("loss_weights", weights), ("losses", chosen)):
        for name in names.keys() - heads.keys():
            close = difflib.get_close_matches(name, heads, n=1)
            remedy = "Add it to model.heads."
            if close:
                remedy = f"Did you mean {group}.{close[0]}?"
            raise errors.UserError(f"{group}.{name} names no head. {remedy}")
    terms, loss_names = {}, {}
    for name, head in heads.items():
        check = checks.positive if name in of_labels else checks.number
        check(f"loss_weights.{name}", weight := (weights | further).get(name, 1.0))
        terms[name] = losses.Term(weight, head.predicts_values, name in of_labels)
        loss_names[name] = chosen.get(name, head.default_loss)
        head.loss = _new_loss(head, loss_names[name])
    if not any(term.weight for term in terms.values()):
        raise errors.UserError("all the loss_weights are 0. Set one above 0.")
    return Objective(heads, terms, loss_names).without(())


def with_head_names(labels: Sequence[labels_lib.Label]) -> tuple[labels_lib.Label, ...]:
    """Names each label's head, so that it differs from all the other heads."""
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
    with trying_head(name, factory):
        head = factory(name)
        if not isinstance(head, heads_lib.Head):
            raise TypeError("it is not a heads.Head")
    return head


@contextlib.contextmanager
def trying_head(name: str, kind: object) -> Iterator[None]:
    with (
        checks.trying(f"model.heads[{name!r}]", kind, "a class such as @ValueHead"),
        gin.config_scope(name),
    ):
        yield


def _new_loss(head: heads_lib.Head, factory: Any) -> loss_functions.Loss:
    name = f"losses.{head.name}"
    example = "@huber" if head.predicts_values else "@cross_entropy"
    checks.function(name, factory, 0, example)
    with checks.trying(name, factory, f"a loss for that head, such as {example}"):
        loss, predicted = factory(), tf.ones([2, 3])
        targets = predicted if head.predicts_values else tf.zeros([2], tf.int32)
        tf.ensure_shape(loss(predicted, targets), [2])
    return loss
