"""Reads what runs, evaluate_policy, compare and probe leave behind."""

import dataclasses
import functools
import json
import logging
import pathlib
from typing import Any

import numpy as np
from google.protobuf import message
from tensorboard.compat.proto import event_pb2, types_pb2

from compiler_opt.base import archives, errors, files, urls
from compiler_opt.formats import pretrained, results
from compiler_opt.runs import folders
from compiler_opt.schema import metric_tables, name_parts, opcodes
from compiler_opt.trace import records

# The newest checkpoints that are known to have the table under this name.
_CHECKPOINT_VERSION = 3
_EMBEDDING = "model/encoder/opcode_embedding"
_PARTS = "model/encoder/part_embedding"
_VOCABULARY_VERSION = 1

Json = dict[str, Any]
# Each tag's values by step.
Curves = dict[str, dict[int, float]]

_log = logging.getLogger(__name__)


@dataclasses.dataclass(frozen=True)
class Pretraining:
    """A run of train_semisupervised.

    Attributes:
        name: Its folder, as the user gave it.
        metrics: Those of its best epoch.
        measured_on: What they are of, in words.
        training: TensorBoard's curves; likewise `validation`.
        opcodes: The names of the `embeddings`, commonest first.
        embeddings: None if its encoder has no such table.
        findings: None if it has had no validation, or predates them.
        start: The same metrics of a warm start's weights, before the first step.
    """

    name: str
    metrics: Json
    measured_on: str
    training: Curves
    validation: Curves
    opcodes: tuple[str, ...]
    embeddings: np.ndarray | None
    findings: Json | None
    start: Json | None


@dataclasses.dataclass(frozen=True)
class Scored:
    """A run of train_policy, or a file from evaluate_policy.

    Attributes:
        name: As the user gave it.
        imitation: The validation metrics of its best epoch, if any.
        rounds: Each round's validation metrics.
        scores: With `functions`, if the policy has been in a compiler.
        measured_on: What those are of, in words.
    """

    name: str
    imitation: Json
    rounds: list[Json]
    scores: Json | None
    measured_on: str


@dataclasses.dataclass(frozen=True)
class Measured:
    """A file from compare, or a run of tune, whose `metrics` have a `history` too."""

    name: str
    metrics: Json


@dataclasses.dataclass(frozen=True)
class Probed:
    """A file from probe."""

    name: str
    results: Json


def run(text: str) -> Pretraining | Scored | Measured:
    """Takes a path, or the word for the bundled run."""
    root = files.local_path(pretrained.run(text))
    if (policy := folders.PolicyFolder(root)).holds_run():
        return _policy(policy)
    if (pretraining := folders.RunFolder(root)).holds_run():
        return _pretraining(pretraining, text)
    if (result := folders.TuningFolder(root).result).exists():
        return Measured(text, results.COMPARISON.read(result))
    raise errors.UserError(
        f"{root} holds no run. Give the --root_dir that train_semisupervised or "
        "train_policy was given, or that of a tune that has finished."
    )


def scores(path: pathlib.Path) -> Scored | Measured | Probed:
    """Takes the output of evaluate_policy, compare or probe."""
    stored = files.read_json(path, "Restore it from a copy, or make it again")
    if isinstance(stored, dict) and "same_output" in stored:
        return Measured(str(path), results.COMPARISON.read(path))
    if isinstance(stored, dict) and "tasks" in stored:
        return Probed(str(path), results.PROBE.read(path))
    return Scored(
        str(path),
        {},
        [],
        results.SCORES.read(path),
        "the code given to evaluate_policy",
    )


def _lines(folder: folders.TrainingFolder) -> list[Json]:
    text = files.read_text(folder.metrics) if folder.metrics.exists() else ""
    if not text.strip():
        raise errors.UserError(
            f"{folder.root} has nothing to report yet. Let the run finish an epoch."
        )
    try:
        lines = [json.loads(line) for line in text.splitlines() if line.strip()]
        return [line | {"eval": dict(line["eval"])} for line in lines]
    except (KeyError, TypeError, ValueError) as error:
        raise errors.UserError(
            f"{folder.metrics} is damaged. Restore it from a copy."
        ) from error


def _best(lines: list[Json]) -> Json:
    def better(best: Json, line: Json) -> Json:
        gains = not line["eval"] or metric_tables.gain(line["eval"], best["eval"]) > 0
        return line if gains else best

    return functools.reduce(better, lines)


def _pretraining(folder: folders.RunFolder, name: str) -> Pretraining:
    lines = _lines(folder)
    best = _best(lines)
    when = f"epoch {best['epoch']}"
    start = lines[0].get("start")
    if start and metric_tables.gain(best["eval"], start) <= 0:
        best, when = {"eval": start}, "its warm start, which no epoch beat"
    has_findings = folder.findings.exists()
    findings = results.FINDINGS.read(folder.findings) if has_findings else None
    with files.reading_json(
        folder.vocabulary / "vocabulary.json", _VOCABULARY_VERSION
    ) as stored:
        names = tuple(stored["opcodes"])
    split = "validation" if best["eval"] else "training"
    return Pretraining(
        name,
        best["eval"] or best["train"],
        f"{when}, on its {split} split",
        curves(folder.train_events),
        curves(folder.validation_events),
        names,
        _embeddings(folder, names),
        findings,
        start,
    )


def _embeddings(folder: folders.RunFolder, names: tuple[str, ...]) -> np.ndarray | None:
    path, remedy = folder.best_checkpoint, "Restore it from a copy"
    with archives.reading(path, _CHECKPOINT_VERSION, remedy) as arrays:
        if _EMBEDDING not in arrays:
            return None
        table = arrays[_EMBEDDING][opcodes.FIRST_OPCODE :]
        if _PARTS in arrays:
            table += arrays[_PARTS][name_parts.NameParts(names).rows(names)].sum(axis=1)
        return table


def _policy(folder: folders.PolicyFolder) -> Scored:
    lines = _lines(folder)
    epochs = [line for line in lines if "epoch" in line]
    kept = results.SCORES.read(folder.scores) if folder.scores.exists() else None
    where = "on the validation code that chose it"
    return Scored(
        str(folder.root),
        _best(epochs)["eval"] if epochs else {},
        [line["eval"] for line in lines if "round" in line],
        kept,
        f"round {kept.get('round')}, {where}" if kept else "",
    )


def curves(folder: urls.Path) -> Curves:
    """Returns the scalars in TensorBoard's event files."""
    found: Curves = {}
    for path in urls.children(folder):
        if not path.name.startswith("events.out.tfevents"):
            continue
        for payload in records.read(path):
            try:
                event = event_pb2.Event.FromString(payload)
            except (TypeError, message.DecodeError):  # Such as a record cut by a kill.
                _log.warning("%s is damaged; its curves stop short.", path)
                break
            _add(event, found)
    return found


def _add(event: event_pb2.Event, found: Curves) -> None:
    if event.HasField("session_log"):  # A resumed run takes these steps again.
        for tag, points in found.items():
            found[tag] = {s: value for s, value in points.items() if s < event.step}
    for value in event.summary.value:
        if value.tensor.dtype == types_pb2.DT_FLOAT:
            stored = value.tensor.float_val or np.frombuffer(
                value.tensor.tensor_content, "<f4"
            )
            found.setdefault(value.tag, {})[event.step] = float(stored[0])
