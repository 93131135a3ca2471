"""Parses and validates one record. docs/trace_format.md describes the format."""

import collections
import hashlib
from collections.abc import Mapping
from typing import NamedTuple

import numpy as np
import tensorflow as tf
from google.protobuf import message

from compiler_opt.schema import features, function, opcodes
from compiler_opt.trace import records

_DTYPES = {"int64_list": tf.int64, "float_list": tf.float32, "bytes_list": tf.string}
_NOT_STATE = (
    features.MASK,
    features.ACTION,
    features.REWARD,
    features.INSTRUCTION_COUNT,
)
_MOST_LISTS = 10_000
_MOST_STEPS = 1_000_000
_NO_KEYS = np.zeros(0, object)


class BadRecordError(Exception):
    """A record that breaks the format."""

    def __init__(self, cause: str, remedy: str = records.COLLECT_AGAIN) -> None:
        super().__init__(cause)
        self.cause = cause
        self.remedy = remedy


class _List(NamedTuple):
    """A feature list: all its values end to end, and how many each step has."""

    values: np.ndarray
    lengths: np.ndarray


def parse(payload: bytes) -> function.Function | None:
    """Returns the record's function, or None if it has no decisions."""
    try:
        example = tf.train.SequenceExample.FromString(payload)
    except message.DecodeError:
        raise BadRecordError("it is not a tf.train.SequenceExample") from None
    context = example.context.feature
    _check_version(context)
    lists = _read_lists(payload, example.feature_lists.feature_list)
    if not lists:
        return None
    if features.OPCODE not in lists:
        raise BadRecordError(
            f"it has no instructions (no {features.OPCODE} list), like the traces of "
            "stock ml-compiler-opt, whose LLVM does not log them",
            "Collect one that has the per-instruction use_def_* features with "
            "`compiler-opt generate_default_trace`, which reads the same corpus",
        )
    legal = _read_mask(lists)
    counts, instructions, stray = _read_instructions(lists, legal)
    state, unread = _read_state(lists, legal)
    return function.Function(
        legal=legal,
        actions=_read_actions(lists, legal),
        state=state,
        counts=counts,
        instructions=instructions,
        numbering=_read_numbering(context),
        project=_text(context, "project"),
        module=_text(context, "module"),
        name=_text(context, "function"),
        layout="compact" if features.INSTRUCTION_COUNT in lists else "dense",
        unread=unread,
        stray_instructions=stray,
        digest=hashlib.sha256(payload).digest()[:16],
    )


def _check_version(context: Mapping[str, tf.train.Feature]) -> None:
    if "format_version" in context:
        version = max(context["format_version"].int64_list.value, default=1)
        if version > features.FORMAT_VERSION:
            raise BadRecordError(
                f"it has format version {version}, and this release reads up to "
                f"{features.FORMAT_VERSION}",
                "Upgrade compiler-opt",
            )


def _read_lists(
    payload: bytes, feature_lists: Mapping[str, tf.train.FeatureList]
) -> dict[str, _List]:
    if len(feature_lists) > _MOST_LISTS:
        raise BadRecordError(f"it has over {_MOST_LISTS:,} feature lists")
    steps = {name: len(feature_lists[name].feature) for name in sorted(feature_lists)}
    if not any(steps.values()):
        return {}
    if max(steps.values()) > _MOST_STEPS:
        raise BadRecordError(f"it has over {_MOST_STEPS:,} steps")
    usual = collections.Counter(steps.values()).most_common(1)[0][0]
    for name, count in steps.items():
        if count != usual:
            raise BadRecordError(
                f"its feature lists are of unequal length: {name} has {count} steps, "
                f"and others have {usual}"
            )
    # Protobuf finds the names and types; TensorFlow reads values much faster.
    names = list(steps)
    try:
        parsed = tf.raw_ops.ParseSequenceExampleV2(
            serialized=payload,
            debug_name=_NO_KEYS,
            context_sparse_keys=_NO_KEYS,
            context_dense_keys=_NO_KEYS,
            context_ragged_keys=_NO_KEYS,
            context_dense_defaults=[],
            feature_list_sparse_keys=_NO_KEYS,
            feature_list_dense_keys=_NO_KEYS,
            feature_list_dense_missing_assumed_empty=np.zeros(0, bool),
            feature_list_ragged_keys=names,
            feature_list_ragged_value_types=[_dtype(feature_lists[n]) for n in names],
            feature_list_ragged_split_types=[tf.int64] * len(names),
        )
    except tf.errors.InvalidArgumentError:
        mixed = [n for n in names if len(_kinds(feature_lists[n])) > 1]
        cause = (
            f"{mixed[0]} mixes types" if mixed else "its feature lists are malformed"
        )
        raise BadRecordError(cause) from None
    lists: dict[str, _List] = {}
    for name, values, splits in zip(
        map(features.canonical_name, names),
        parsed.feature_list_ragged_values,
        parsed.feature_list_ragged_inner_splits,
        strict=True,
    ):
        if name in lists:
            raise BadRecordError(f"it has both {name} and lr_{name}")
        lists[name] = _List(values.numpy(), np.diff(splits.numpy()))
    return lists


def _kinds(feature_list: tf.train.FeatureList) -> set[str]:
    return {feature.WhichOneof("kind") for feature in feature_list.feature} - {None}


def _dtype(feature_list: tf.train.FeatureList) -> tf.DType:
    kinds = (feature.WhichOneof("kind") for feature in feature_list.feature)
    return _DTYPES[next(filter(None, kinds), "int64_list")]


def _first(wrong: np.ndarray) -> int | None:
    return int(wrong.argmax()) if wrong.any() else None


def _values(
    lists: Mapping[str, _List], name: str, per_step: int | np.ndarray, kinds: str = "if"
) -> np.ndarray:
    """Returns a list's values, which must be `per_step` a step and of numpy `kinds`."""
    values, lengths = lists[name]
    if values.dtype.kind not in kinds:
        expected = "int64" if kinds == "i" else "int64 or float"
        raise BadRecordError(f"{name} must hold {expected} values")
    if (step := _first(lengths != per_step)) is not None:
        raise BadRecordError(
            f"{name} has {lengths[step]} values at step {step}, where "
            f"{np.broadcast_to(per_step, lengths.shape)[step]} are expected"
        )
    return values


def _read_mask(lists: Mapping[str, _List]) -> np.ndarray:
    if features.MASK not in lists or not lists[features.MASK].lengths[0]:
        raise BadRecordError(f"it has no {features.MASK}, so no legal columns")
    columns = lists[features.MASK].lengths[0]
    return _values(lists, features.MASK, columns).reshape(-1, columns) > 0


def _read_actions(lists: Mapping[str, _List], legal: np.ndarray) -> np.ndarray:
    decisions, columns = legal.shape
    if features.ACTION not in lists:
        return np.full(decisions, features.NO_LABEL, np.int32)
    actions = _values(lists, features.ACTION, 1, kinds="i")
    out_of_range = (actions < features.NO_LABEL) | (actions >= columns)
    if (step := _first(out_of_range)) is not None:
        raise BadRecordError(
            f"{features.ACTION} is {actions[step]} at step {step}, out of range for "
            f"{columns} columns"
        )
    allowed = legal[np.arange(decisions), actions] | (actions == features.NO_LABEL)
    if (step := _first(~allowed)) is not None:
        raise BadRecordError(
            f"{features.ACTION} is {actions[step]} at step {step}, an illegal column "
            f"(its {features.MASK} is 0)"
        )
    return actions.astype(np.int32)


def _stored_counts(lists: Mapping[str, _List], columns: int) -> np.ndarray:
    """Returns how many values each column has in the record, padding included."""
    values, lengths = lists[features.OPCODE]
    if features.INSTRUCTION_COUNT in lists:
        counts = _values(lists, features.INSTRUCTION_COUNT, columns, kinds="i")
        if counts.min() < 0 or counts.max() > values.size:
            raise BadRecordError(
                f"{features.INSTRUCTION_COUNT} is negative, or larger than the number "
                f"of values in {features.OPCODE}"
            )
        return counts.reshape(-1, columns)
    if (step := _first(lengths % columns != 0)) is not None:
        raise BadRecordError(
            f"{features.OPCODE} has {lengths[step]} values at step {step}: no multiple "
            f"of {columns} columns, and there is no {features.INSTRUCTION_COUNT}"
        )
    return np.repeat(lengths // columns, columns).reshape(-1, columns)


def _read_instructions(
    lists: Mapping[str, _List], legal: np.ndarray
) -> tuple[np.ndarray, dict[str, np.ndarray], int]:
    stored = _stored_counts(lists, legal.shape[1])
    instructions = {
        name: _values(
            lists, name, stored.sum(axis=1), "i" if name == features.OPCODE else "if"
        )
        for name in filter(features.is_per_instruction, lists)
    }
    owners = np.repeat(np.arange(legal.size), stored.ravel())
    real = instructions[features.OPCODE] != features.PADDING_OPCODE
    kept = real & legal.ravel()[owners]
    if not kept.all():
        instructions = {name: values[kept] for name, values in instructions.items()}
    counts = np.bincount(owners[kept], minlength=legal.size).astype(np.int32)
    return counts.reshape(legal.shape), instructions, int(real.sum() - kept.sum())


def _read_state(
    lists: Mapping[str, _List], legal: np.ndarray
) -> tuple[dict[str, np.ndarray], tuple[str, ...]]:
    decisions, columns = legal.shape
    state, unread = {}, []
    for name, (_, lengths) in lists.items():
        if name in _NOT_STATE or features.is_per_instruction(name):
            continue
        if name in features.STATE:
            width = 1 if name == "progress" else columns
        else:
            width = 1 if lengths[0] == 1 else columns
        try:
            values = _values(lists, name, width).astype(np.float32)
        except BadRecordError:
            if name in features.STATE:
                raise
            unread.append(name)
        else:
            state[name] = values.reshape(decisions, -1).repeat(columns // width, axis=1)
    return state, tuple(unread)


def _texts(context: Mapping[str, tf.train.Feature], name: str) -> list[str]:
    values = context[name].bytes_list.value if name in context else []
    return [value.decode("utf-8", "backslashreplace") for value in values]


def _text(context: Mapping[str, tf.train.Feature], name: str) -> str:
    return "".join(_texts(context, name)[:1])


def _read_numbering(context: Mapping[str, tf.train.Feature]) -> opcodes.Numbering:
    numbers = context["opcode_ids"].int64_list.value if "opcode_ids" in context else []
    names = _texts(context, "opcode_names")
    if names and len(numbers) != len(names):
        raise BadRecordError(
            f"it has {len(numbers)} opcode_ids for {len(names)} opcode_names"
        )
    return opcodes.Numbering(
        target=_text(context, "target"),
        llvm_version=_text(context, "llvm_version"),
        names={n: name for n, name in zip(numbers, names, strict=False) if name},
    )
